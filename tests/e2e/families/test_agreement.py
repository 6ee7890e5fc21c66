"""The server's log-probabilities against transformers in f32, the `rwkv` package, and llama.cpp."""

import contextlib
import functools
import itertools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from helpers.commands import loaded_matrix
from helpers.gpus import for_matrix_units, marks_for, serve_on
from helpers.marks import needs_lavapipe
from helpers.models import (
    edit_json,
    gguf_name,
    make_multimodal,
    read_weights,
    unstack_experts,
    write_gguf,
    write_weights,
)
from helpers.reference import (
    BOUND,
    MODELS,
    PROMPT_LENGTHS,
    TOP,
    UNROUNDED,
    WHOLE_BLOCKS,
    Reference,
    cpu_rounding,
    make,
    round_activations,
    token_ids,
)
from helpers.server import DIRECT, eventually, serve
from helpers.weight_types import ERRORS, READ_ONLY


@pytest.mark.parametrize("name", MODELS)
def test_folder_and_gguf(name, tmp_path):
    reference = Reference(make(name, tmp_path))
    flags = [UNROUNDED] if MODELS[name][1].get("dtype") == torch.bfloat16 else []
    assert reference.errors(tmp_path, *flags).max() < BOUND
    if name != "rwkv4":  # which GGUF lacks
        assert reference.errors(write_gguf(tmp_path, tmp_path / "model.gguf")).max() < BOUND


@needs_lavapipe
@pytest.mark.parametrize("device", ["vulkan"], indirect=True)
@pytest.mark.parametrize("name", ["qwen35-uneven", "qwen35-1-tied", "qwen35moe-many", "llama3-tied", "rwkv7", "rwkv4"])
def test_folder_on_a_gpu(name, device, tmp_path):
    largest_heads = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    reference = Reference(make(name, tmp_path, **largest_heads if "1-tied" in name else {}))
    assert reference.errors(tmp_path).max() < BOUND


@pytest.mark.parametrize(
    ("name", "gpu", "exact"),
    [
        pytest.param(*case, marks=marks_for(case[1]))
        for case in [
            *((name, "vulkan", False) for name in ("qwen35-1-tied", "llama3-tied", "rwkv7", "rwkv4")),
            ("qwen35-1-tied", "sm_90", False),
            ("qwen35-1-tied", "sm_80", False),
            ("rwkv7", "sm_90", False),
            ("qwen35moe", "sm_80", True),
        ]
    ],
)
def test_folder_on_matrix_units(name, gpu, exact, tmp_path):
    """The MoE has --exact, since the rounding of matrix units could tip a choice of experts."""
    family = MODELS[name][0]
    shapes = for_matrix_units(family) if "rwkv" in family else {}
    if "tied" in name:
        shapes = {"hidden_size": 128, "head_dim": 64}  # which the matrix units take
    reference, rng = Reference(make(name, tmp_path, **shapes)), random.Random(0)
    with serve_on(gpu, tmp_path, *["--exact"] * exact, attends="rwkv" not in family) as server:
        for length in 1, 5, 140:
            errors = reference.compare(server, rng.choices(range(len(reference.ids)), k=length))[2]
            assert errors.max() < (BOUND if exact else 3 * BOUND)  # matrix units round operands to 16 bits
        server.process.terminate()
        assert server.process.wait(60) == 0
        mma, wgmma = map(int, re.search(r"Emulated (\d+) mma and (\d+) wgmma", server.log()).groups())
    assert (mma > 0, wgmma > 0) == (not exact and gpu != "vulkan", not exact and gpu == "sm_90")


@contextlib.contextmanager
def llama_cpp(path):
    """Yields a function from a prompt to llama.cpp's likeliest next tokens, with their log-probabilities."""

    def next_tokens(prompt):
        body = {"prompt": prompt, "n_predict": 1, "n_probs": TOP, "cache_prompt": False, "logit_bias": [[70, 100]]}
        with DIRECT.open(url + "/completion", json.dumps(body).encode(), timeout=60) as response:
            return {x["id"]: x["logprob"] for x in json.load(response)["completion_probabilities"][0]["top_logprobs"]}

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"(?s)model loaded.*listening on (http://\S+)", log.read_text())

    log = path.with_suffix(".log")
    flags = ["--port", "0", "-c", "1024", "-np", "1", "-t", "1", "-fa", "off", "--no-warmup"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [Path(sys.prefix, "bin/llama-server"), "-m", path, *flags], stdout=output, stderr=output
        )
    try:
        url = eventually(address)[1]
        yield next_tokens
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("name", "fused"),
    [("qwen35moe", False), ("qwen35moe", True), ("qwen3next", False), ("qwen3next", True), ("rwkv7", False)],
)
def test_gguf_against_llama_cpp(name, fused, tmp_path):
    path = write_gguf(make(name, tmp_path, mtp=False), tmp_path / "model.gguf", fused=fused)
    ids, rng = token_ids(transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)), random.Random(0)
    with serve(path) as server, llama_cpp(path) as next_tokens:
        for length in PROMPT_LENGTHS:
            prompt = rng.choices(range(370), k=length)
            reply = server.post(
                "/v1/completions", {"prompt": prompt, "max_tokens": 1, "logprobs": 20, "ignore_eos": True}
            )
            ours = {ids[text]: logprob for text, logprob in reply["choices"][0]["logprobs"]["top_logprobs"][0].items()}
            errors = [abs(ours[token] - logprob) for token, logprob in next_tokens(prompt).items()]
            assert len(errors) == TOP and max(errors) < BOUND


@pytest.mark.parametrize("name", ["qwen35moe", "qwen3next"])
def test_experts_may_be_stored_one_by_one(name, tmp_path):
    unstack_experts(make(name, tmp_path), shards=3)
    reference = Reference(tmp_path)
    assert reference.errors(tmp_path).max() < BOUND
    if name == "qwen35moe":
        make_multimodal(tmp_path)
        assert reference.errors(tmp_path).max() < BOUND


def test_rwkv7_with_the_token_shifts_in_one_tensor(tmp_path):
    reference, weights = Reference(make("rwkv7", tmp_path, dtype=torch.bfloat16)), read_weights(tmp_path)
    for layer in [name.removesuffix("r") for name in weights if name.endswith("x_r")]:
        weights[layer + "x"] = torch.stack([weights.pop(layer + c).flatten() for c in "rwkvag"])
    write_weights(tmp_path, weights)
    assert reference.errors(tmp_path, UNROUNDED).max() < BOUND


def test_shards_split_gguf_and_multimodal_names(tmp_path):
    reference = Reference(make("qwen35-2-width-96", tmp_path, shards=3))
    assert reference.errors(tmp_path, UNROUNDED).max() < BOUND
    assert (
        reference.errors(write_gguf(tmp_path, tmp_path / "m.gguf", "BF16", tensors_per_part=25), UNROUNDED).max()
        < BOUND
    )
    make_multimodal(tmp_path)
    assert reference.errors(tmp_path, UNROUNDED).max() < BOUND


@pytest.mark.parametrize("name", ["llama3-tied", "llama-linear", "qwen35-1-tied"])
def test_config_as_transformers_4_wrote_it(name, tmp_path):
    reference = Reference(make(name, tmp_path))
    rope = json.loads((tmp_path / "config.json").read_text())["rope_parameters"]
    top_level = {key: rope.pop(key, None) for key in ("rope_theta", "partial_rotary_factor")}
    if name == "llama-linear":
        rope["type"] = rope.pop("rope_type")
    edit_json(tmp_path / "config.json", rope_parameters=None, layer_types=None, rope_scaling=rope, **top_level)
    assert reference.errors(tmp_path).max() < BOUND


@pytest.mark.parametrize(
    ("quantize", "width"), [("Q8_0", 160), ("Q4_0", 96), ("Q4_1", 96), ("Q5_K_M", 160), ("Q4_K_M", 256), ("Q5_K", 256)]
)
def test_quantize(quantize, width, tmp_path):
    """The reference gets the quantised weights, and rounds activations to 8 bits over the same blocks.

    That rounding alone moves these models' log-probabilities by over 0.1, and a value near a tie may go either way.
    """
    reference = Reference(make("qwen35-2-width-96", tmp_path, hidden_size=width, intermediate_size=256))
    for name, module in reference.model.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            kind, values = loaded_matrix(
                tmp_path, gguf_name(f"{name}.weight", "qwen35", 4), module.weight.shape, quantize
            )
            module.weight.copy_(torch.tensor(values))
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(functools.partial(round_activations, *cpu_rounding(kind)))
    assert reference.errors(tmp_path, "--quantize", quantize).mean() < 0.06


def random_blocks(rng, kind, weight):
    """The gguf package cannot write most types. So of arbitrary blocks, those are drawn whose values are as large."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if block_values == 1:
        return gguf.quantize(weight, kind)
    pool = rng.integers(0, 256, (8000, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.square(gguf.dequantize(pool, kind)).mean(-1)) / weight.std()
    return rng.choice(pool[abs(sizes - 1) < 0.5], weight.size // block_values).reshape(*weight.shape[:-1], -1)


@pytest.mark.parametrize(
    ("device", "rounding"),
    [("cpu", cpu_rounding), pytest.param("vulkan", lambda _: (32, 127), marks=needs_lavapipe)],
    ids=["cpu", "vulkan"],
    indirect=["device"],
)
def test_a_file_may_mix_every_type(tmp_path, monkeypatch, device, rounding):
    """The reference rounds activations, as in test_quantize. Every expert is used, so no choice hangs on that."""
    weights = read_weights(make("qwen3next", tmp_path, mtp=False, num_experts=3, num_experts_per_tok=3, **WHOLE_BLOCKS))
    rng, kinds, blocks = np.random.default_rng(0), itertools.cycle([*READ_ONLY, *ERRORS]), {}
    for name in [name for name in weights if re.search("proj|embed|lm_head", name)]:
        kind = gguf.GGMLQuantizationType[next(kinds)]
        data = random_blocks(rng, kind, weights[name].numpy())
        blocks[gguf_name(name, "qwen3next", 4)] = kind, data
        weights[name] = torch.tensor(gguf.dequantize(data, kind))
    write_weights(tmp_path, weights)
    path = write_gguf(tmp_path, tmp_path / "model.gguf", fused=True, blocks=blocks)
    assert len({tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}) == len(READ_ONLY) + len(ERRORS)

    reference, roundings, linear = Reference(tmp_path), {}, torch.nn.functional.linear
    reference.model.set_experts_implementation("eager")
    for name, weight in reference.model.named_parameters():
        if (stored := blocks.get(gguf_name(name, "qwen3next", 4))) and gguf.GGML_QUANT_SIZES[stored[0]][0] > 1:
            roundings[weight.untyped_storage().data_ptr()] = rounding(stored[0].name)

    def rounding_linear(x, weight, bias=None):
        found = roundings.get(weight.untyped_storage().data_ptr())
        return linear(round_activations(*found, None, [x]) if found else x, weight, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", rounding_linear)
    errors = reference.errors(path, UNROUNDED)
    assert errors.mean() < 0.06


def test_trained_model(trained_model):
    """Its weights are BF16. By default it must be nearer to f32 than transformers is in that type."""
    reference = Reference(trained_model)
    as_published = transformers.AutoModelForCausalLM.from_pretrained(trained_model, dtype=torch.bfloat16)
    questions = ["What is the capital of France?", "Count on: " + ", ".join(map(str, range(40)))]
    with serve(trained_model, UNROUNDED) as unrounded, serve(trained_model) as server:
        for question in questions:
            chat = [{"role": "user", "content": question}]
            prompt = reference.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            tokens, expected, errors = reference.compare(unrounded, prompt, steps=16)
            assert tokens == expected.argmax(-1).tolist()
            assert errors.max() < 2 * BOUND

            by_default, _, errors = reference.compare(server, prompt, steps=16)
            theirs = as_published(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=16).logits[0].detach()
            their_errors = (theirs.float().log_softmax(-1) - expected).gather(-1, expected.topk(TOP).indices).abs()
            assert by_default == tokens and errors.mean() < their_errors.mean()
