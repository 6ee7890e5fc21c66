"""Tiny models of many shapes, and their log-probabilities in transformers or the `rwkv` package."""

import json
import os
import random

import gguf
import numpy as np
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from helpers import rwkv7
from helpers.models import make_tiny_model, read_weights
from helpers.server import serve

PROMPT_LENGTHS = [1, 5, 70, 650]
STEPS = 6
TOP = 5

BOUND = 0.01  # what is left is the rounding of keys and values to 16 bits
UNROUNDED = "--exact"  # BOUND needs it where a CPU rounds the activations of BF16 weights

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
# Settings with which a MoE's rows are whole blocks of every type.
WHOLE_BLOCKS = {
    "hidden_size": 256,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 256,
    "head_dim": 64,
    "linear_num_value_heads": 8,
}
MODELS = {
    "qwen35-1-tied": ("qwen35", {"linear_num_value_heads": 2, "tie_word_embeddings": True}),
    "qwen35-2-width-96": ("qwen35", {"hidden_size": 96, "dtype": torch.bfloat16, "mtp": True}),
    "qwen35-3-width-160": ("qwen35", {"hidden_size": 160, "linear_num_value_heads": 6, "intermediate_size": 224}),
    "qwen35-uneven": ("qwen35", {"linear_key_head_dim": 16, "linear_value_head_dim": 48, "intermediate_size": 112}),
    "qwen35moe": ("qwen35moe", {"linear_num_value_heads": 6, "mtp": True}),
    "qwen35moe-many": ("qwen35moe", {"num_experts": 40, "num_experts_per_tok": 10, "moe_intermediate_size": 64}),
    "qwen3next": ("qwen3next", {"linear_num_value_heads": 6, "mtp": True}),
    "qwen3next-uneven": ("qwen3next", {"linear_key_head_dim": 16, "linear_value_head_dim": 48, "hidden_size": 96}),
    "rwkv7": ("rwkv7", {}),
    "rwkv4": ("rwkv4", {"hidden_size": 96, "intermediate_size": 112}),
    "qwen3": ("qwen3", {"head_dim": 48, "num_key_value_heads": 1, "dtype": torch.float16}),
    "qwen3-tied": ("qwen3", {"hidden_size": 160, "tie_word_embeddings": True}),
    "llama": ("llama", {"hidden_size": 96, "num_attention_heads": 6, "head_dim": 16}),
    "llama3-tied": ("llama", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0}}),
}


class Reference:
    def __init__(self, folder):
        if json.loads((folder / "config.json").read_text())["model_type"] == "rwkv7":
            every = rwkv7.reference(read_weights(folder), folder / "original")
            self.logits = lambda tokens, last: every(tokens)[-last:]
        else:
            self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
            self.model.requires_grad_(False)
            self.logits = lambda tokens, last: self.model(torch.tensor([tokens]), logits_to_keep=last).logits[0]
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self.ids = token_ids(self.tokenizer)

    def compare(self, server, prompt, steps=STEPS):
        """The server's greedy tokens, the reference's log-probabilities at each, and the server's errors."""
        request = {"prompt": prompt, "max_tokens": steps, "temperature": 0, "logprobs": TOP, "ignore_eos": True}
        reply = server.post("/v1/completions", request)["choices"][0]["logprobs"]
        tokens = [self.ids[name] for name in reply["tokens"]]
        assert len(tokens) == steps
        expected = self.logits(prompt + tokens[:-1], steps).log_softmax(-1)
        errors = []
        for top, row in zip(reply["top_logprobs"], expected, strict=True):
            errors += [logprob - row[self.ids[name]] for name, logprob in top.items()]
            errors += list(torch.tensor(sorted(top.values(), reverse=True)) - row.topk(TOP).values)  # none is left out
        return tokens, expected, np.abs(errors)

    def errors(self, model, *flags):
        rng = random.Random(0)
        prompts = [rng.choices(range(len(self.ids)), k=length) for length in PROMPT_LENGTHS]
        if os.environ.get("TEST_DEVICE") == "vulkan":
            flags = (*flags, "--exact")  # which BOUND needs
        with serve(model, *flags) as server:
            return np.concatenate([self.compare(server, prompt)[2] for prompt in prompts])


def token_ids(tokenizer):
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    return {api_name(bytes(map(byte_of.get, text))): i for text, i in tokenizer.get_vocab().items()}


def api_name(spelling):
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def cpu_rounding(kind):
    """The block and the largest code of the CPU's activations, for a quantised type."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0], 120 if kind in ("Q4_0", "Q4_1", "Q4_K") else 127


def round_activations(block_size, limit, _module, inputs):
    blocks = inputs[0].unflatten(-1, (-1, block_size))
    scales = blocks.abs().amax(-1, keepdim=True) / limit
    return ((blocks / scales).round() * scales).flatten(-2)


def make(name, folder, **options):
    # Without padding, every token has a name of its own.
    architecture, settings = MODELS[name]
    return make_tiny_model(folder, architecture, **{"vocab_size": 375} | settings | options)
