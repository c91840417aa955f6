"""From what a user calls a model to an open file, a tokenizer or a model that runs."""

import os
from pathlib import Path

from llmviz.engine import Model
from llmviz.errors import LlmvizError
from llmviz.formats import ModelFile, read_model_file
from llmviz.models import fetching
from llmviz.models.hub import home, hub_file
from llmviz.models.ollama import ollama_file, ollama_models
from llmviz.tokenizer import Tokenizer
from llmviz.tokenizer.reading import read_tokenizer

Source = str | os.PathLike[str] | None


def default_source() -> str:
    """The model that is used when none is named."""
    return os.environ.get("LLMVIZ_MODEL", "").strip() or "smollm2"


def find(source: Source = None, *, download: bool = True) -> Path:
    """The path of a model's file, fetching it first if need be. See `load` for the sources."""
    source = default_source() if source is None else source
    if isinstance(source, os.PathLike):
        return Path(source)
    if not isinstance(source, str) or not source.strip():
        raise LlmvizError("Name a model: smollm2, gpt2, a path, ollama:NAME or hf:OWNER/REPO/FILE.")
    if known := fetching.parse_name(source):
        return fetching.known_file(*known, download)
    scheme, colon, rest = source.partition(":")
    if colon and scheme.lower() == "ollama":
        return ollama_file(rest)
    if colon and scheme.lower() == "hf":
        return hub_file(rest, download)
    if not os.path.exists(os.path.expanduser(source)):
        raise LlmvizError(
            f"There is no file at {source}. A model is a path, smollm2, gpt2, ollama:NAME or "
            "hf:OWNER/REPO/FILE.gguf. `llmviz list` shows those on this computer."
        )
    return Path(source)


def open_file(
    source: Source = None, *, tokenizer: Source = None, download: bool = True
) -> ModelFile:
    """A model's metadata and tensors, whether or not llmviz can run it."""
    return read_model_file(find(source, download=download), tokenizer=tokenizer)


def load(
    source: Source = None, *, tokenizer: Source = None, weights: str = "auto", download: bool = True
) -> Model:
    """Open a model, ready to run.

    `source` is "smollm2" (the default, unless `LLMVIZ_MODEL` is set), "gpt2", either of those
    with a type as in "smollm2:f16" or "smollm2:original", a path, "ollama:llama3.1:8b", or
    "hf:owner/repo/file.gguf". `tokenizer` is the tokenizer file of a llama2.c checkpoint.

    `weights` is how products are computed: "float32" decodes each matrix once and keeps it,
    "tiles" decodes a few rows at a time, and "numpy" picks between those by the model's size.
    "compiled" multiplies straight from the stored blocks, and "auto" takes that if it can.
    """
    return Model(open_file(source, tokenizer=tokenizer, download=download), weights)


def load_tokenizer(
    source: Source = None, *, tokenizer: Source = None, download: bool = True
) -> Tokenizer:
    """A model's tokenizer alone. No weights are read, and none of a known model's are fetched."""
    source = default_source() if source is None else source
    if isinstance(source, str) and (known := fetching.parse_name(source)):
        any_form = sorted(home().glob(f"{known[0]}-*.gguf"))
        source = any_form[0] if any_form else f"{known[0]}:tokenizer"
    return read_tokenizer(open_file(source, tokenizer=tokenizer, download=download))


def local_models() -> list[str]:
    """Every model on this computer that has a name: fetched ones, then Ollama's."""
    names = []
    for name in fetching.KNOWN:
        for recipe in fetching.RECIPES:
            if fetching.known_path(name, recipe).exists():
                usual = recipe == fetching.DEFAULT_RECIPE
                names.append(name if usual else f"{name}:{recipe.lower()}")
    hub = home() / "hub"
    names += [f"hf:{path.relative_to(hub).as_posix()}" for path in sorted(hub.rglob("*.gguf"))]
    return names + ollama_models()
