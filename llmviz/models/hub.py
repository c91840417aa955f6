"""Downloads from the Hugging Face hub. Nothing else in llmviz touches the network."""

import os
import re
from pathlib import Path

import platformdirs

from llmviz.errors import LlmvizError, UnavailableError
from llmviz.formats.reading import shard_names

PROBE_SECONDS = 3


def home() -> Path:
    """The folder of models: `LLMVIZ_HOME`, or the usual place for a program's data."""
    chosen = os.environ.get("LLMVIZ_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("llmviz", False)


def download(repo: str, name: str, folder: Path, revision: str | None = None) -> Path:
    """Download one file of a repository into `folder`, with a progress bar."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the library is imported
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    try:
        # Offline, a download would retry for half a minute. This gives up at once.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(repo, name, revision=revision), timeout=PROBE_SECONDS
        )
        return Path(hub.hf_hub_download(repo, name, revision=revision, local_dir=folder))
    except HfHubHTTPError as error:
        raise UnavailableError(
            f"The hub did not give {name} from {repo} (HTTP {error.response.status_code}). Check "
            "the name; for a gated model, accept its terms and set HF_TOKEN."
        ) from None
    except Exception as error:  # the hub's client has many kinds, and they change between versions
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise LlmvizError(f"Cannot save {name} in {folder}: {error.strerror}.") from None
        raise UnavailableError(
            f"Cannot download {name} from {repo}: the hub is out of reach ({type(error).__name__})."
        ) from None


def hub_file(source: str, may_download: bool) -> Path:
    """The local copy of `owner/repo/file.gguf`, with its sibling shards, downloaded only once."""
    parts = source.split("/")
    if len(parts) < 3 or not all(re.fullmatch(r"\w[^\\:\0]*", part) for part in parts):
        raise LlmvizError(f"'hf:{source}' names no file. Write it as hf:owner/repo/file.gguf.")
    repo, name = "/".join(parts[:2]), "/".join(parts[2:])
    folder = home() / "hub" / repo
    for shard in shard_names(name):
        if not (folder / shard).is_file():
            if not may_download:
                raise UnavailableError(f"{shard} is not here yet. Run `llmviz fetch hf:{source}`.")
            download(repo, shard, folder)
    return folder / name
