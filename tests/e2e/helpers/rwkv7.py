"""RWKV-7, which transformers lacks: its tensors in each spelling, and the `rwkv` package as its reference."""

import ast
import importlib.resources
import os
import re

import gguf
import tokenizers
import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

WORLD_VOCABULARY = importlib.resources.files("rwkv") / "rwkv_vocab_v20230424.txt"
CONFIG = {
    "model_type": "rwkv7",
    "hidden_size": 128,
    "head_dim": 64,
    "num_hidden_layers": 3,
    "vocab_size": 384,
    "hidden_ratio": 2,
    "max_position_embeddings": 2048,
    "norm_eps": 1e-5,
}
RANKS = {"w": 48, "a": 32, "v": 16, "g": 64}

# A pattern for the name in a folder, and the names in the authors' checkpoints and in GGUF.
NAMES = [
    ("embeddings", "emb", "token_embd"),
    ("lm_head", "head", "output"),
    ("norm", "ln_out", "output_norm"),
    ("pre_norm", "ln0", "token_embd_norm"),
    ("attn_norm", "ln1", "attn_norm"),
    ("ffn_norm", "ln2", "attn_norm_2"),
    ("attn.g_norm", "att.ln_x", "time_mix_ln"),
    ("attn.r_proj", "att.receptance", "time_mix_receptance"),
    ("attn.k_proj", "att.key", "time_mix_key"),
    ("attn.v_proj", "att.value", "time_mix_value"),
    ("attn.o_proj", "att.output", "time_mix_output"),
    ("attn.x_(.)", r"att.x_\1", r"time_mix_lerp_\1.weight"),
    ("attn.(._.)$", r"att.\1", r"time_mix_\1.weight"),
    ("attn.(.)_lora.lora.2.bias", r"att.\g<1>0", r"time_mix_\g<1>0.weight"),
    ("attn.(.)_lora.lora.0.weight", r"att.\g<1>1", r"time_mix_\g<1>1.weight"),
    ("attn.(.)_lora.lora.2.weight", r"att.\g<1>2", r"time_mix_\g<1>2.weight"),
    ("ffn.x_k", "ffn.x_k", "channel_mix_lerp_k.weight"),
    ("ffn.(key|value)", r"ffn.\1", r"channel_mix_\1"),
]


def shapes(config):
    """As flash-linear-attention names them."""
    width, inner = config["hidden_size"], config["hidden_size"] * config["hidden_ratio"]
    ranks = config.get("ranks", RANKS)
    norms = ["model.norm", "model.layers.0.pre_norm"]
    result = dict.fromkeys(["model.embeddings.weight", "lm_head.weight"], (config["vocab_size"], width))
    for i in range(config["num_hidden_layers"]):
        layer = {f"attn.x_{c}": (1, 1, width) for c in "rwkvag"}
        layer |= {f"attn.{c}_proj.weight": (width, width) for c in "rkvo"}
        layer |= dict.fromkeys(["attn.k_k", "attn.k_a", "ffn.x_k"], (width,))
        layer |= {"ffn.key.weight": (inner, width), "ffn.value.weight": (width, inner)}
        layer["attn.r_k"] = (width // config["head_dim"], config["head_dim"])
        for c in "wavg" if i else "wag":
            lora = f"attn.{c}_lora.lora."
            layer |= {lora + "0.weight": (ranks[c], width), lora + "2.weight": (width, ranks[c])}
            layer |= {} if c == "g" else {lora + "2.bias": (width,)}
        result |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
        norms += [f"model.layers.{i}.{name}" for name in ("attn_norm", "ffn_norm", "attn.g_norm")]
    return result | {f"{norm}.{part}": (width,) for norm in norms for part in ("weight", "bias")}


def other_names(name):
    """A tensor's names in the authors' checkpoints and in GGUF."""
    layer, rest = re.fullmatch(r"(?:model\.)?(?:layers\.(\d+)\.)?(.*)", name).groups()
    pattern, original, converted = next(row for row in NAMES if re.match(row[0], rest))
    return (
        (f"blocks.{layer}." if layer else "") + re.sub(pattern, original, rest),
        (f"blk.{layer}." if layer and pattern != "pre_norm" else "") + re.sub(pattern, converted, rest),
    )


def original_weights(weights):
    """As the authors' checkpoints hold them."""
    return {other_names(name)[0]: (w.T if "lora" in name and w.ndim == 2 else w) for name, w in weights.items()}


def organisation_weights(weights):
    """As the RWKV organisation's folders hold them, with the first layer's unused value residual."""
    original = original_weights(weights)
    original |= {f"blocks.0.att.v{i}": torch.zeros_like(original[f"blocks.0.att.a{i}"]) for i in range(3)}
    return {
        ("" if name == "head.weight" else "rwkv7.") + name: (
            w.reshape(1, 1, -1) if w.ndim == 1 and "ln" not in name else w.contiguous()
        )
        for name, w in original.items()
    }


def world_as_wordpiece(tokens, size):
    """The tokenizer of those folders. `tokens` gives the bytes of each id."""
    letters = bytes_to_unicode()
    spellings = {i: f"\ue000{i}\ue001" for i in range(size)} | {0: "<|endoftext|>"}
    spellings |= {i: "".join(map(letters.get, token)) for i, token in tokens.items()}
    vocab = {spelling: i for i, spelling in spellings.items()}
    options = {"unk_token": spellings[0], "continuing_subword_prefix": "", "max_input_chars_per_word": 2**31 - 1}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, **options))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.add_special_tokens([spellings[0]])
    return tokenizer


def reference(weights, path):
    """Returns a function from tokens to the logits after each."""
    os.environ.update(RWKV_V7_ON="1", RWKV_JIT_ON="0")
    from rwkv.model import RWKV  # reads those as it is imported

    torch.save(original_weights(weights), f"{path}.pth")
    model = RWKV(str(path), "cpu fp32")
    return lambda tokens: model.forward_seq(tokens, model.generate_zero_state(), full_output=True)[0]


def add_dimensions(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(1 << 20)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["hidden_size"] * config["hidden_ratio"])
    writer.add_head_count(0)
    writer.add_layer_norm_eps(config["norm_eps"])
    writer.add_wkv_head_size(config["head_dim"])
    for key, rank in zip(("decay", "iclr", "value_residual_mix", "gate"), RANKS.values(), strict=True):
        writer.add_uint32(f"rwkv7.attention.{key}_lora_rank", rank)


def gguf_tensors(weights, layers):
    tensors = {other_names(name)[1]: (w.flatten() if name.endswith("r_k") else w) for name, w in weights.items()}
    for i in range(layers):
        shares = [tensors.pop(f"blk.{i}.time_mix_lerp_{c}.weight") for c in "rwkvag"]
        tensors[f"blk.{i}.time_mix_lerp_fused.weight"] = torch.stack(shares)
    tensors |= {f"blk.0.time_mix_v{i}.weight": tensors[f"blk.0.time_mix_a{i}.weight"] for i in range(3)}
    return {name: w.float().numpy() for name, w in tensors.items()}


def add_world_tokenizer(writer, size):
    lines = WORLD_VOCABULARY.read_text("utf-8").removesuffix("\n").split("\n")
    literals = [ast.literal_eval(line[line.index(" ") + 1 : line.rindex(" ")]) for line in lines]
    escaped = [repr(text if isinstance(text, bytes) else text.encode())[2:-1] for text in literals]
    padding = [f"[PAD{i}]" for i in range(1 + len(escaped), size)]
    kinds = [gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * len(escaped) + [gguf.TokenType.UNUSED] * len(padding)
    writer.add_tokenizer_model("rwkv")
    writer.add_token_list(["<s>", *escaped, *padding])
    writer.add_token_types(list(map(int, kinds)))
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_eot_token_id(261)
