"""The server's log-probabilities against transformers in f32."""

import functools
import json
import random

import numpy as np
import pytest
import torch
import transformers
from commands import loaded_matrix
from models import edit_json, gguf_name, make_multimodal, make_tiny_model, write_gguf
from transformers.convert_slow_tokenizer import bytes_to_unicode

from server import serve

PROMPT_LENGTHS = [1, 5, 70, 650]
STEPS = 6
TOP = 5

BOUND = 0.01  # what is left is the rounding of keys and values to 16 bits

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
MODELS = {
    "qwen35-1-tied": ("qwen35", {"linear_num_value_heads": 2, "tie_word_embeddings": True}),
    "qwen35-2-width-96": ("qwen35", {"hidden_size": 96, "dtype": torch.bfloat16, "mtp": True}),
    "qwen35-3-width-160": ("qwen35", {"hidden_size": 160, "linear_num_value_heads": 6, "intermediate_size": 224}),
    "qwen35-uneven": ("qwen35", {"linear_key_head_dim": 16, "linear_value_head_dim": 48, "intermediate_size": 112}),
    "qwen3": ("qwen3", {"head_dim": 48, "num_key_value_heads": 1, "dtype": torch.float16}),
    "qwen3-tied": ("qwen3", {"hidden_size": 160, "tie_word_embeddings": True}),
    "llama": ("llama", {"hidden_size": 96, "num_attention_heads": 6, "head_dim": 16}),
    "llama3-tied": ("llama", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0}}),
}


class Reference:
    def __init__(self, folder):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model.requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
        self.ids = {api_name(bytes(map(byte_of.get, text))): i for text, i in self.tokenizer.get_vocab().items()}

    def compare(self, server, prompt, steps=STEPS):
        """The server's greedy tokens, the reference's log-probabilities at each, and the server's errors."""
        request = {"prompt": prompt, "max_tokens": steps, "temperature": 0, "logprobs": TOP, "ignore_eos": True}
        reply = server.post("/v1/completions", request)["choices"][0]["logprobs"]
        tokens = [self.ids[name] for name in reply["tokens"]]
        assert len(tokens) == steps
        expected = self.model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=steps).logits[0].log_softmax(-1)
        errors = []
        for top, row in zip(reply["top_logprobs"], expected, strict=True):
            errors += [logprob - row[self.ids[name]] for name, logprob in top.items()]
            errors += list(torch.tensor(sorted(top.values(), reverse=True)) - row.topk(TOP).values)  # none is left out
        return tokens, expected, np.abs(errors)

    def errors(self, model, *flags):
        rng = random.Random(0)
        prompts = [rng.choices(range(len(self.ids)), k=length) for length in PROMPT_LENGTHS]
        with serve(model, *flags) as server:
            return np.concatenate([self.compare(server, prompt)[2] for prompt in prompts])


def api_name(spelling):
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def round_activations(block_size, _module, inputs):
    blocks = inputs[0].unflatten(-1, (-1, block_size))
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scales).round() * scales).flatten(-2)


def make(name, folder, **options):
    # Without padding, every token has a name of its own.
    architecture, settings = MODELS[name]
    return make_tiny_model(folder, architecture, vocab_size=375, **settings | options)


@pytest.mark.parametrize("name", MODELS)
def test_folder_and_gguf(name, tmp_path):
    reference = Reference(make(name, tmp_path))
    assert reference.errors(tmp_path).max() < BOUND
    assert reference.errors(write_gguf(tmp_path, tmp_path / "model.gguf")).max() < BOUND


def test_shards_split_gguf_and_multimodal_names(tmp_path):
    reference = Reference(make("qwen35-2-width-96", tmp_path, shards=3))
    assert reference.errors(tmp_path).max() < BOUND
    assert reference.errors(write_gguf(tmp_path, tmp_path / "m.gguf", "BF16", tensors_per_part=25)).max() < BOUND
    make_multimodal(tmp_path)
    assert reference.errors(tmp_path).max() < BOUND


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
            module.register_forward_pre_hook(functools.partial(round_activations, 256 if kind.endswith("K") else 32))
    assert reference.errors(tmp_path, "--quantize", quantize).mean() < 0.06


def test_trained_model(trained_model):
    reference = Reference(trained_model)
    questions = ["What is the capital of France?", "Count on: " + ", ".join(map(str, range(40)))]
    with serve(trained_model) as server:
        for question in questions:
            chat = [{"role": "user", "content": question}]
            prompt = reference.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            tokens, expected, errors = reference.compare(server, prompt, steps=16)
            assert tokens == expected.argmax(-1).tolist()
            assert errors.max() < 2 * BOUND
