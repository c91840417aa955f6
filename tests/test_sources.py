"""Fetching and converting, against a hub on loopback, and Ollama's store."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import llmviz
from llmviz import LlmvizError, UnavailableError
from llmviz.engine import rope, rope_frequencies
from llmviz.formats import read_model_file
from llmviz.models import converting, open_file
from tests.support.browser import free_port
from tests.support.hub import llama_checkpoint, local_hub

FILES, WEIGHTS = llama_checkpoint()


def start(url, home, *arguments):
    env = os.environ | {"HF_ENDPOINT": url, "LLMVIZ_HOME": str(home), "HF_TOKEN": ""}
    command = [sys.executable, "-m", "llmviz", *arguments]
    return subprocess.Popen(command, env=env, text=True, stdout=-1, stderr=-1, errors="replace")


def finish(process):
    out, error = process.communicate()
    return process.returncode, out, error


def test_first_use_fetches_and_later_use_asks_for_nothing(tmp_path):
    with local_hub(FILES) as hub:
        assert finish(start(hub.url, tmp_path, "run", "-p", "Hi", "-n", "2"))[0] == 0
        hub.requests.clear()
        for arguments in (["run", "-p", "Hi", "-n", "2"], ["fetch", "--type", "f16"], ["doctor"]):
            assert finish(start(hub.url, tmp_path, *arguments))[0] == 0
        assert hub.requests == []
    for kind in ("BF16", "Q8_0", "F16"):
        file = read_model_file(tmp_path / f"smollm2-{kind.lower()}.gguf")
        assert {tensor.kind for tensor in file.tensors.values()} == {"F32", kind}


def test_a_killed_fetch_and_two_at_once(tmp_path):
    with local_hub(FILES) as hub:
        hub.flowing.clear()
        killed = start(hub.url, tmp_path, "fetch", "smollm2")
        assert hub.halfway.wait(120)
        killed.kill()
        finish(killed)
        assert not list(tmp_path.glob("*.gguf"))
        hub.flowing.set()
        hub.requests.clear()
        both = [start(hub.url, tmp_path, "fetch", "smollm2") for _ in range(2)]
        assert [finish(process)[0] for process in both] == [0, 0]
        assert hub.requests.count(("GET", "model.safetensors")) == 1
    assert np.isfinite(llmviz.load(tmp_path / "smollm2-q8_0.gguf").logits([1])).all()
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


@pytest.fixture
def checkpoint(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def test_an_interrupted_conversion_leaves_nothing(checkpoint, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(converting, "quantize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        converting.convert(checkpoint, checkpoint / "m.gguf", {}, "smollm", "BF16")
    assert {path.name for path in checkpoint.iterdir()} == set(FILES)


def test_conversion_keeps_the_scores_of_the_checkpoint(checkpoint):
    """A checkpoint pairs halves and a GGUF neighbours; with 8 and 2 heads a slip would show."""
    model = llmviz.load(converting.convert(checkpoint, checkpoint / "m.gguf", {}, "smollm", "BF16"))
    trace, angles = model.trace(range(6)), np.outer(range(6), rope_frequencies(8, 100))

    def turned(role):
        matrix = WEIGHTS[f"model.layers.0.self_attn.{role}_proj.weight"].astype(np.float32)
        return rope((trace["attn_norm-0"] @ matrix.T).reshape(6, -1, 8), angles, "halves")

    expected = np.einsum("thd,shd->ths", turned("q"), turned("k").repeat(4, axis=1))
    assert np.allclose(trace["kq-0"], expected, atol=1e-4)


def test_real_gpt2_is_converted_whole(real_gpt2):
    model = llmviz.load(real_gpt2)
    assert (len(model.tensors), model.config.parameters) == (148, 124_439_808)
    assert "".join(model.generate("One, two, three, four,", 1, temperature=0)) == " five"


def test_offline_the_message_says_what_to_do(tmp_path):
    closed = f"http://127.0.0.1:{free_port()}"
    status, _, error = finish(start(closed, tmp_path, "run", "-p", "Hi"))
    assert status == 1 and "`llmviz fetch`" in error and "Traceback" not in error


def test_gpt2s_tokenizer_comes_without_its_weights():
    file = open_file("gpt2:tokenizer")
    assert not file.tensors and llmviz.load_tokenizer(file.path).encode("Hello") == [15496]


def test_nothing_is_downloaded_when_told_not_to(offline):
    with pytest.raises(UnavailableError, match="`llmviz fetch gpt2`"):
        llmviz.load("gpt2", download=False)
    assert not offline.exists()


def test_a_file_on_the_hub(tiny_model, tmp_path):
    with local_hub({"sub/m.gguf": tiny_model("qwen2").read_bytes()}) as hub:
        run = ["run", "-p", "Hi", "-n", "2", "-m"]
        status, _, error = finish(start(hub.url, tmp_path, *run, "hf:me/repo/other.gguf"))
        assert status == 1 and "404" in error
        assert finish(start(hub.url, tmp_path, *run, "hf:me/repo/sub/m.gguf"))[0] == 0
        hub.requests.clear()
        assert finish(start(hub.url, tmp_path, *run, "hf:me/repo/sub/m.gguf"))[0] == 0
        assert hub.requests == []
        assert "hf:me/repo/sub/m.gguf" in finish(start(hub.url, tmp_path, "list"))[1]


@pytest.mark.parametrize("source", ["hf:me/repo", "hf:me/repo/../../x", "smollm2:q9", ""])
def test_a_malformed_name(source, offline):
    with pytest.raises(LlmvizError, match="Write it as|After the colon|Name a model"):
        llmviz.load(source)


@pytest.fixture
def store(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / "sha256-ab12").write_bytes(tiny_model("llama31").read_bytes())

    def add(name, digest="sha256:ab12"):
        layers = [{"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:00"}]
        layers += [{"mediaType": "application/vnd.ollama.image.model", "digest": digest}]
        path = tmp_path / "manifests" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"layers": layers}))

    add("registry.ollama.ai/library/llama3.1/8b")
    add("registry.ollama.ai/me/mine/latest")
    add("hf.co/you/Model-GGUF/Q4_K_M")
    add("registry.ollama.ai/library/lost/latest", "sha256:ff")
    add("registry.ollama.ai/library/odd/latest", "sha256:../x")
    return tmp_path


def test_ollama_models_are_read_in_place(store, command):
    for name in ("llama3.1:8b", "library/Llama3.1:8B", "me/mine", "hf.co/you/Model-GGUF:Q4_K_M"):
        assert llmviz.load(f"ollama:{name}").file.path == store / "blobs" / "sha256-ab12"
    assert {"ollama:llama3.1:8b", "ollama:me/mine:latest"} <= set(command("list")[1].split())


@pytest.mark.parametrize(
    "name, message",
    [("llama3.1", "or use: .*llama3.1:8b"), ("lost", "is missing"), ("odd", "cannot be read")],
)
def test_ollama_faults(store, name, message):
    with pytest.raises(LlmvizError, match=message):
        llmviz.load(f"ollama:{name}")
