"""The models that the course knows by name: fetched once from their makers, then converted here."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from llmviz.errors import LlmvizError, UnavailableError
from llmviz.formats import RECIPES, quantize_file, read_model_file
from llmviz.models.converting import TOKENIZER_FILES, WEIGHTS_FILE, convert
from llmviz.models.hub import download, home


@dataclass(frozen=True)
class Known:
    title: str
    repo: str
    revision: str
    licence: str
    split: str  # its pre-tokenizer
    original: str  # the type that its makers published
    megabytes: int  # to download


KNOWN = {
    "smollm2": Known(
        title="SmolLM2-135M-Instruct",
        repo="HuggingFaceTB/SmolLM2-135M-Instruct",
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
        licence="apache-2.0",
        split="smollm",
        original="BF16",
        megabytes=269,
    ),
    "gpt2": Known(
        title="GPT-2",
        repo="openai-community/gpt2",
        revision="607a30d783dfa663caf39e06633721c8d4cfcd7e",
        licence="mit",
        split="gpt-2",
        original="F32",
        megabytes=548,
    ),
}
DEFAULT_RECIPE = "Q8_0"
TOKENIZER_ONLY = "TOKENIZER"


def parse_name(source: str) -> tuple[str, str] | None:
    """`smollm2:f16` as ("smollm2", "F16"), or None if `source` is not one of these models."""
    name, _, variant = source.lower().partition(":")
    if name not in KNOWN:
        return None
    variant = KNOWN[name].original if variant == "original" else variant.upper() or DEFAULT_RECIPE
    if variant not in (*RECIPES, TOKENIZER_ONLY):
        choices = ", ".join(["original", "tokenizer", *RECIPES]).lower()
        raise LlmvizError(f"{source!r} is not a form of {name}. After the colon, use: {choices}.")
    return name, variant


def known_path(name: str, variant: str) -> Path:
    """Where that file is, or will be."""
    return home() / f"{name}-{variant.lower()}.gguf"


@contextmanager
def _sole_writer() -> Iterator[None]:
    """Wait for any other fetch, then clear away what a killed one may have left."""
    from filelock import FileLock

    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".fetch.lock"):
            for leftover in home().glob(".unfinished-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield
    except OSError as error:
        raise UnavailableError(
            f"Cannot write models to {home()}: {error.strerror}. Set LLMVIZ_HOME to a folder that "
            "you can write to."
        ) from None


def _make(name: str, variant: str) -> Path:
    known, path = KNOWN[name], known_path(name, variant)
    if path.exists():
        return path
    if variant not in (known.original, TOKENIZER_ONLY):
        original = read_model_file(_make(name, known.original))
        return quantize_file(original, path, variant, progress=True)

    recipe = None if variant == TOKENIZER_ONLY else variant
    what = f"{known.title} ({known.megabytes} MB)" if recipe else f"{known.title}'s tokenizer"
    print(f"Fetching {what} into {home()}", file=sys.stderr)
    folder = home() / f".download-{name}"  # kept after a failure, so that a retry can resume
    for file in (*TOKENIZER_FILES, WEIGHTS_FILE) if recipe else TOKENIZER_FILES:
        download(known.repo, file, folder, known.revision)
    about = {
        "general.name": known.title,
        "general.license": known.licence,
        "general.source.repo_url": f"https://huggingface.co/{known.repo}",
    }
    try:
        convert(folder, path, about, known.split, recipe)
    except (LlmvizError, OSError):
        raise
    except Exception as error:  # the files are pinned, so they were damaged on the way
        shutil.rmtree(folder)
        raise UnavailableError(f"The download of {known.title} was damaged ({error}).") from None
    shutil.rmtree(folder, ignore_errors=True)
    return path


def known_file(name: str, variant: str, may_download: bool) -> Path:
    """The GGUF of a known model, fetched and converted if it is not here yet."""
    known, path = KNOWN[name], known_path(name, variant)
    if path.exists():
        return path
    usual = variant in (DEFAULT_RECIPE, known.original, TOKENIZER_ONLY)
    command = "llmviz fetch"
    if name != "smollm2" and variant != TOKENIZER_ONLY or not usual:
        command += f" {name}" if usual else f" {name}:{variant.lower()}"
    what = f"{known.title}'s tokenizer" if variant == TOKENIZER_ONLY else known.title
    convertible = variant != TOKENIZER_ONLY and known_path(name, known.original).exists()
    if not may_download and not convertible:
        raise UnavailableError(f"{what} is not on this computer. Run `{command}` to get it.")
    with _sole_writer():
        try:
            return _make(name, variant)
        except UnavailableError as error:
            raise UnavailableError(
                f"{what} is not on this computer yet. {error} Once you are online, run "
                f"`{command}`. Or set LLMVIZ_HOME to a folder that has it."
            ) from None
