"""The promises again on lavapipe, which is Vulkan on the CPU. It is slow, so these are a choice of the other tests."""

import pytest
import test_agreement
import test_cache
import test_draft_head
import test_drafts
import test_serving
from models import make_tiny_model

from server import serve


@pytest.fixture(scope="module", autouse=True)
def on_lavapipe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_DEVICE", "vulkan")
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("mtp"), mtp=True)


@pytest.fixture(scope="module")
def cold(model):
    with serve(model, "--cache-ram", 0, "--draft", "off") as server:
        assert "llvmpipe" in server.log()
        yield server


@pytest.mark.parametrize("name", ["qwen35-uneven", "llama3-tied"])
def test_agreement_with_transformers(name, tmp_path):
    test_agreement.test_folder_and_gguf(name, tmp_path)


def test_the_same_answer(model):
    test_serving.test_a_seeded_request_is_the_same_alone_and_in_a_crowd(model, ["--quantize", "Q4_0"])


def test_the_cache(model, cold, tmp_path):
    test_cache.test_cold_cached_and_restarted_runs_agree(model, cold, tmp_path)


def test_drafts_change_no_answer(model):
    cases = test_drafts.answered_requests(model, [2, 60])
    for mode in ("ngram", "mtp"):
        test_drafts.test_drafts_change_no_answer(model, cases, mode, "64M")


def test_the_draft_head(tmp_path):
    test_draft_head.test_drafts_are_those_of_the_equations(tmp_path, "folder")
