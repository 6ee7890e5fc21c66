"""Drafts change how long a reply takes, and nothing else."""

import itertools
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from models import make_tiny_model

from server import run_reprise, serve

CONTEXT = 400


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("mtp"), mtp=True)


def complete(server, body):
    """Returns what must not change, and the count of accepted drafts."""
    reply = server.post("/v1/completions", body)
    usage = reply["usage"]
    accepted = usage["completion_tokens_details"]["accepted_prediction_tokens"]
    return (reply["choices"], usage["completion_tokens"]), accepted


@pytest.fixture(scope="module")
def cases(model):
    """Requests, each with its answer from a server with no drafts and no cache."""
    rng = random.Random(1)
    prefix = rng.choices(range(70, 90), k=200)
    # Random weights are hard to guess. With a few tokens allowed some drafts are right, and with one, all.
    alphabets = [{}, {str(token): 100 for token in (70, 71, 72)}, {"70": 100}]
    samplers = [
        {"temperature": 0},
        {"temperature": 1, "top_k": 40, "top_p": 0.95},
        {"temperature": 0.7, "presence_penalty": 0.5, "frequency_penalty": 0.1, "repetition_penalty": 1.2},
    ]
    bodies = [
        {"prompt": prefix + rng.choices(range(70, 73), k=9), "logit_bias": bias, "max_tokens": length, "seed": i}
        | {"logprobs": 2, **sampler}
        for i, (bias, sampler, length) in enumerate(itertools.product(alphabets, samplers, [1, 2, 13, 60, 1000]))
    ]
    with serve(model, "--draft", "off", "--cache-ram", 0, "--context", CONTEXT) as server:
        for body in [body for body in bodies if body["max_tokens"] == 60]:
            text = complete(server, body)[0][0][0]["text"]
            bodies.append(body | {"stop": [text[-20:-8] or "x"]})
        results = [complete(server, body) for body in bodies]
    assert all(accepted == 0 for _, accepted in results)
    assert {choices[0]["finish_reason"] for (choices, _), _ in results} == {"stop", "length"}
    assert max(count for (_, count), _ in results) == CONTEXT - 209
    return bodies, [answer for answer, _ in results]


@pytest.mark.parametrize("cache", ["0", "64M"])
@pytest.mark.parametrize("mode", ["ngram", "mtp", "auto"])
def test_drafts_change_no_answer(model, cases, mode, cache):
    bodies, answers = cases
    with serve(model, "--draft", mode, "--cache-ram", cache, "--context", CONTEXT) as server:
        for streams in (1, 8):
            with ThreadPoolExecutor(streams) as pool:
                results = list(pool.map(lambda body: complete(server, body), bodies))
            assert [answer for answer, _ in results] == answers
            assert mode == "auto" or sum(accepted for _, accepted in results) > 100
        rounds = [(int(a), int(b)) for a, b in re.findall(r"drafts=(\d+)/(\d+)", server.log())]
    assert any(offered > 0 for _, offered in rounds)
    if mode == "ngram":
        assert any(0 == accepted < offered for accepted, offered in rounds)
        assert any(0 < accepted < offered for accepted, offered in rounds)
        assert any(0 < accepted == offered for accepted, offered in rounds)


def test_a_trained_model_repeats_a_class_with_the_same_tokens(trained_model):
    code = "class Stack:\n    def __init__(self):\n        self.items = []\n\n    def push(self, item):\n"
    code += "        self.items.append(item)\n\n    def pop(self):\n        return self.items.pop()\n"
    body = {"prompt": f"# stack.py\n{code}\n# stack_copy.py\nclass Stack:", "temperature": 0, "max_tokens": 40}
    results = {}
    for mode in ("off", "auto"):
        with serve(trained_model, "--draft", mode) as server:
            results[mode] = complete(server, body | {"logprobs": 1})
    assert results["auto"][0] == results["off"][0]
    assert results["auto"][1] >= 10


def test_mtp_drafts_need_a_head(tiny_model):
    result = run_reprise("serve", "-m", tiny_model, "--port", 0, "--draft", "mtp")
    assert result.returncode != 0
    assert "--draft mtp needs a model with an MTP head" in result.stderr
