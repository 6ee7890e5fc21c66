import contextlib
import functools
from pathlib import Path

import pytest

from server import serve


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a Qwen3.5 model with random weights."""
    from models import make_tiny_model  # imports PyTorch, which most tests can do without

    folder = tmp_path_factory.mktemp("tiny")
    make_tiny_model(folder, architecture="qwen35")
    return folder


@pytest.fixture(scope="session")
def trained_model():
    """The folder of a small chat model, downloaded once."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="session")
def tiny_server(tiny_model):
    with serve(tiny_model, "--alias", "test/tiny", "--context", 1024) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_model(tiny_model, tmp_path_factory):
    """Gives the scripted server whose template has a form of tool calls: xml, json, rwkv or plain (none)."""
    from scripted import scripted

    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda form: stack.enter_context(scripted(tiny_model, tmp_path_factory.mktemp(form), form))
        )


@pytest.fixture
def model(scripted_model):
    """The scripted server that writes calls as Qwen3.5 does."""
    return scripted_model("xml")
