"""Lavapipe and the CPU together, with --vram forcing each kind of split. test_promises.py has splits too."""

import re

import pytest

from helpers.commands import placements
from helpers.gpus import for_matrix_units, serve_on
from helpers.marks import needs_lavapipe
from helpers.reference import BOUND, Reference, make
from helpers.server import SERIAL_LAVAPIPE, environment, serve

pytestmark = needs_lavapipe

STREAMED = "A long step has streamed weights"
PROMPT = list(range(100, 300))
# At this width lavapipe has no matrix units, which could tip a choice of experts.
NARROW_LAVAPIPE = SERIAL_LAVAPIPE | {"LP_NATIVE_VECTOR_WIDTH": "128"}
KINDS = (r"the experts of .* CPU", r"[2-4] of 5 layers .* CPU")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # Streaming takes room on the device, so it pays only with the experts of several layers on the host.
    layers = ["linear_attention", *["full_attention", "linear_attention"] * 2]
    shape = {"num_hidden_layers": 5, "layer_types": layers, "max_position_embeddings": 16384}
    shape |= {"num_experts": 16, "hidden_size": 128, "moe_intermediate_size": 128} | for_matrix_units("qwen35moe")
    return make("qwen35moe", tmp_path_factory.mktemp("split"), **shape)


def streaming_placements(model, device, *flags):
    found = placements(model, *flags, env=environment(device))
    for kind in KINDS:
        placement = next(filter(re.compile(kind + "; long prompts on the GPU").fullmatch, found))
        yield placement, found[placement]


def test_each_kind_of_split_agrees_with_the_reference(model):
    expected = Reference(model)
    for placement, vram in streaming_placements(model, NARROW_LAVAPIPE, "--threads", 1):
        with serve(model, "--vram", vram, "--threads", 1, env=NARROW_LAVAPIPE) as server:
            assert placement in server.log()
            assert expected.compare(server, PROMPT)[2].max() < BOUND
            assert STREAMED in server.log()


def test_a_prompt_that_streams_weights_has_the_answer_of_one_that_came_in_short_turns(model):
    def answer(server, tokens, salt, length):
        request = {"prompt": tokens, "max_tokens": length, "seed": 1, "logprobs": 5, "ignore_eos": True}
        return server.post("/v1/completions", request | {"cache_salt": salt})["choices"]

    flags = ["--quantize", "q8_0", "--threads", 1]
    for placement, vram in streaming_placements(model, SERIAL_LAVAPIPE, *flags):
        attends = not placement.startswith("4 of")  # the last layer is recurrent
        with serve_on("vulkan", model, "--vram", vram, *flags, attends=attends) as server:
            for end in range(25, len(PROMPT), 25):
                answer(server, PROMPT[:end], "turns", 1)
            in_turns = answer(server, PROMPT, "turns", 8)
            assert STREAMED not in server.log()
            assert answer(server, PROMPT, "at once", 8) == in_turns
            assert STREAMED in server.log() and "stay on the CPU" not in server.log()


@pytest.mark.parametrize("name", ["llama3-tied", "rwkv7", "rwkv4"])
def test_the_other_families_agree_with_their_first_layer_on_the_cpu(name, tmp_path):
    expected = Reference(make(name, tmp_path))
    found = placements(tmp_path, "--exact", env=environment(SERIAL_LAVAPIPE))
    (vram,) = [vram for placement, vram in found.items() if placement.startswith("1 of ")]
    with serve(tmp_path, "--vram", vram, "--exact", env=SERIAL_LAVAPIPE) as server:
        assert expected.compare(server, list(range(100, 170)))[2].max() < BOUND
