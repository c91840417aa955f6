"""A folder of models to hand round on a USB stick or a shared drive, with their checksums."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from llmviz.errors import LlmvizError
from llmviz.formats.reading import shard_names
from llmviz.models.hub import home
from llmviz.models.sources import find
from llmviz.text import read_text

CHECKSUMS = "SHA256SUMS"  # in the form that `sha256sum --check` reads
WHOLE_COURSE = ("smollm2", "smollm2:original", "gpt2:tokenizer")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_checksums(folder: Path) -> dict[str, str]:
    """Each file's path within the folder, and its hash."""
    found = {}
    for number, line in enumerate(read_text(folder / CHECKSUMS).splitlines(), 1):
        if entry := re.fullmatch(r"([0-9a-fA-F]{64}) [ *](.+)", line.strip()):
            found[entry[2]] = entry[1].lower()
        elif line.strip():
            raise LlmvizError(f"Line {number} of {folder / CHECKSUMS} is damaged. Copy it again.")
    return found


def _files_of(source: str) -> list[Path]:
    path = find(source).resolve()
    if not path.is_relative_to(home().resolve()):
        raise LlmvizError(
            f"{source} was not fetched by llmviz. Copy {path} by hand, and name it in LLMVIZ_MODEL."
        )
    return [path.with_name(name) for name in shard_names(path.name)]


def write_pack(folder: Path, extra: Iterable[str] = ()) -> None:
    """Put what the course needs in `folder`, fetching it if need be. Whole files are left alone."""
    files = [path for source in (*WHOLE_COURSE, *extra) for path in _files_of(source)]
    listed = _read_checksums(folder) if (folder / CHECKSUMS).exists() else {}
    sums = {name: digest for name, digest in listed.items() if (folder / name).exists()}
    try:
        for path in files:
            name = path.relative_to(home().resolve()).as_posix()
            target, sums[name] = folder / name, _digest(path)
            if not target.exists() or _digest(target) != sums[name]:
                target.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copyfile(path, target.with_suffix(".unfinished"))).replace(target)
        lines = "".join(f"{digest}  {name}\n" for name, digest in sorted(sums.items()))
        (folder / CHECKSUMS).write_bytes(lines.encode())
    except OSError as error:
        raise LlmvizError(f"Cannot write the models to {folder}: {error.strerror}.") from None


def verify_pack(folder: Path) -> list[Path]:
    """The folder's models, once each is known to match its checksum."""
    if not (folder / CHECKSUMS).is_file() or not (sums := _read_checksums(folder)):
        raise LlmvizError(f"{folder} has no checksums. `llmviz pack` makes a folder that has.")
    for name, digest in sums.items():
        try:
            problem = "" if _digest(folder / name) == digest else "it does not match its checksum"
        except OSError as error:
            problem = str(error.strerror).lower()
        if problem:
            raise LlmvizError(f"Cannot trust {folder / name}: {problem}. Copy or pack it again.")
    return [folder / name for name in sums]
