"""Models that Ollama has pulled, read where they lie."""

import json
import os
import re
from pathlib import Path

from llmviz.errors import LlmvizError

_HOST, _NAMESPACE, _TAG = "registry.ollama.ai", "library", "latest"
_MODEL_LAYER = "application/vnd.ollama.image.model"
_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")
_MAX_MANIFEST_BYTES = 1_000_000


def _stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    return (
        [Path(chosen).expanduser()] if chosen else [Path.home() / ".ollama/models", _SERVICE_STORE]
    )


def _short(name: str) -> str:
    """A name without the host and namespace that go without saying."""
    return name.removeprefix(f"{_HOST}/").removeprefix(f"{_NAMESPACE}/")


def _manifests() -> dict[str, Path]:
    """Each model's name, and its file at manifests/HOST/NAMESPACE/MODEL/TAG."""
    found: dict[str, Path] = {}
    for store in filter(os.path.isdir, _stores()):
        for path in sorted(store.glob("manifests/*/*/*/[!.]*")):
            found.setdefault(_short("/".join(path.parts[-4:-1])) + f":{path.name}", path)
    return found


def ollama_models() -> list[str]:
    """The models in the local Ollama store, as names that `llmviz.load` takes."""
    return [f"ollama:{name}" for name in _manifests()]


def ollama_file(name: str) -> Path:
    """The GGUF behind a name such as `llama3.1:8b`."""
    wanted = _short(name.lower()) + ("" if ":" in name.rpartition("/")[2] else f":{_TAG}")
    manifests = _manifests()
    manifest = next((path for known, path in manifests.items() if known.lower() == wanted), None)
    pull = f"Run `ollama pull {name}`"
    if manifest is None:
        if manifests:
            raise LlmvizError(f"Ollama has no {name!r}. {pull}, or use: {', '.join(manifests)}.")
        places = " or ".join(map(str, _stores()))
        raise LlmvizError(
            f"No Ollama models can be read in {places}. {pull}, or set OLLAMA_MODELS."
        )
    try:
        with manifest.open("rb") as file:
            layers = json.loads(file.read(_MAX_MANIFEST_BYTES))["layers"]
        digests = [layer["digest"] for layer in layers or [] if layer["mediaType"] == _MODEL_LAYER]
        if not digests:
            raise LlmvizError(f"Ollama keeps no weights for {name!r} here. Use a local model.")
        if not re.fullmatch(r"sha256:[0-9a-fA-F]+", digests[0]):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise LlmvizError(f"Ollama's manifest {manifest} cannot be read. {pull} again.") from None
    blob = manifest.parents[4] / "blobs" / digests[0].replace(":", "-")
    if not blob.is_file():
        raise LlmvizError(f"Ollama's file for {name!r}, {blob}, is missing. {pull} again.")
    return blob
