"""Reading a learner's text file."""

import io
from os import PathLike
from pathlib import Path

from llmviz.errors import LlmvizError

MAX_TEXT_BYTES = 10_000_000


def decode_text(data: bytes, encoding: str = "utf-8", name: str = "The file") -> str:
    """A file's bytes as text, with no byte-order mark and with every line ending in `\\n`."""
    if len(data) > MAX_TEXT_BYTES:
        raise LlmvizError(f"{name} is over {MAX_TEXT_BYTES // 10**6} MB. Use a part of it.")
    wrong_encoding = LlmvizError(
        f"{name} is not {encoding} text. Save it as UTF-8, or name its encoding, such as cp1252 or "
        "utf-16, in the figure's Encoding box, with --encoding, or with encoding= in Python."
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise wrong_encoding from None
    except (LookupError, ValueError):
        raise LlmvizError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    if "\0" in text:  # valid UTF-8, but no text holds it
        raise wrong_encoding
    return text.removeprefix("\ufeff")


def read_text(path: str | PathLike[str], encoding: str = "utf-8") -> str:
    """The text of the file at `path`; see `decode_text`."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise LlmvizError(f"Cannot read {path}: {error.strerror}.") from None
    return decode_text(data, encoding, str(path))
