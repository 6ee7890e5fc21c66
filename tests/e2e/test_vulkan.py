"""The promises again on lavapipe, which is Vulkan on the CPU.

It is slow, so these are short. With TEST_DEVICE=vulkan, any other test runs there too.
"""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import test_agreement
import test_cache
import test_draft_head
import test_drafts
from models import make_tiny_model
from test_serving import seeded_request

from server import serve

QUANTIZED = ("--quantize", "Q4_0")
LARGEST = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}


@pytest.fixture(scope="module", autouse=True)
def on_lavapipe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_DEVICE", "vulkan")
        patch.setenv("LP_NUM_THREADS", "0")  # tiny launches take longer to hand out than to run
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("mtp"), mtp=True)


@pytest.fixture(scope="module")
def cold(model):
    with serve(model, *QUANTIZED, "--cache-ram", 0, "--draft", "off") as server:
        assert "llvmpipe" in server.log()
        yield server


@pytest.mark.parametrize(("name", "options"), [("qwen35-uneven", {}), ("qwen35-1-tied", LARGEST), ("llama3-tied", {})])
def test_agreement_with_transformers(name, options, tmp_path):
    reference = test_agreement.Reference(test_agreement.make(name, tmp_path, **options))
    assert reference.errors(tmp_path).max() < test_agreement.BOUND


def test_the_draft_head(tmp_path):
    test_draft_head.test_drafts_are_those_of_the_equations(tmp_path, "folder")


@pytest.fixture(scope="module")
def cases(cold):
    """Requests, each with its answer when alone. With few tokens allowed some drafts are right, and with one, all."""
    alphabets = [{}, {str(token): 100 for token in (70, 71, 72)}, {"70": 100}]
    bodies = [seeded_request(i) | {"max_tokens": 30, "logit_bias": alphabets[i % 3]} for i in range(8)]
    return bodies, [test_drafts.complete(cold, body)[0] for body in bodies]


@pytest.mark.parametrize("mode", ["off", "ngram", "mtp"])
def test_crowds_and_drafts_change_no_answer(model, cases, mode):
    bodies, answers = cases
    with serve(model, *QUANTIZED, "--draft", mode) as server, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda body: test_drafts.complete(server, body), bodies))
        assert test_drafts.complete(server, bodies[1])[0] == answers[1]
    assert [answer for answer, _ in results] == answers
    assert mode == "off" or sum(accepted for _, accepted in results) > 10


def test_cold_cached_and_restarted_runs_agree(model, cold, tmp_path):
    def complete(server, prompt):
        return test_cache.complete(server, prompt, max_tokens=6)

    base = test_cache.tokens(random.Random(1), 300)
    cuts = [150, 291, 300]
    edits = [[*base[:cut], 300 + i, 11] for i, cut in enumerate(cuts)]
    answers = [complete(cold, edit)[0] for edit in edits]
    flags = (*QUANTIZED, "--cache-dir", tmp_path / "cache")
    with serve(model, *flags) as server:
        complete(server, base)
        for cut, edit, answer in zip(cuts, edits, answers, strict=True):
            warm, cached = complete(server, edit)
            assert warm == answer
            assert cached == cut if cut >= 300 - 16 else cut - 128 < cached <= cut
    with serve(model, *flags) as server:
        for edit, answer in zip(edits, answers, strict=True):
            restarted, cached = complete(server, edit)
            assert restarted == answer
            assert cached >= len(edit) - 32
