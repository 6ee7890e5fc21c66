"""Sound inputs for the targets in tests/fuzz/, each in the form that its source describes.

`python fuzz_seeds.py NAME FOLDER` writes those of one target.
"""

import json
import struct
import sys
import tempfile
from pathlib import Path

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def tiny_folders():
    from models import make_tiny_model  # imports PyTorch, which the other targets can do without

    rope = LLAMA3_ROPE | {"original_max_position_embeddings": 64}
    for architecture, settings in {
        "qwen35": HYBRID | {"mtp": True},
        "qwen3": {"num_hidden_layers": 1, "tie_word_embeddings": True},
        "llama": {"num_hidden_layers": 1, "rope_parameters": rope},
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            yield make_tiny_model(folder, architecture, **SMALL | settings)


def gguf():
    from gguf import GGUFReader
    from models import write_gguf

    def rope_first(_, tensors):
        """RoPE's factors may not be zeros, so they go in the little data that is kept."""
        tensors.update({name: tensors.pop(name) for name in list(tensors) if name != "rope_freqs.weight"})

    for folder, weight_type in zip(tiny_folders(), ["Q8_0", "Q4_0", "BF16"], strict=True):
        path = write_gguf(folder, folder / "model.gguf", weight_type, edit=rope_first)
        yield path.read_bytes()[: GGUFReader(path).data_offset + 64] + b"..."


def safetensors():
    for number, folder in enumerate(tiny_folders()):
        config, tokenizer, chat = (
            json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
        )
        chat["chat_template"] = [{"name": "default", "template": "{{ messages }}"}]
        generation = {"eos_token_id": [1, 2], "temperature": 0.5, "top_k": 20}
        index = {"weight_map": {"any": "shard"}} if number == 1 else None
        parts = [config, tokenizer, chat, generation, index]
        texts = [
            json.dumps(part, separators=(",", ":"), ensure_ascii=False).encode() if part else b"" for part in parts
        ]
        weights = (folder / "model.safetensors").read_bytes()
        header = weights[8 : 8 + struct.unpack_from("<Q", weights)[0]]
        yield b" " * (number == 2) + b"\n==\n".join([*texts, header])


def jinja():
    folder = Path(__file__).parent / "templates"
    yield from (folder / "cases.txt").read_bytes().splitlines()
    yield (folder / "thinking.jinja").read_bytes()


def cache_file():
    """Format 1, as docs/cache.md gives it."""
    from xxhash import xxh3_64_intdigest

    for pool, position, payload in [("state", 7, b"x"), ("page", 256, bytes(range(250)))]:
        identity, digest = 0xABC, (2**64 - 1, 5)
        name = f"{identity:016x}-{digest[0]:016x}-{digest[1]:016x}-{position}.{pool}\n"
        fields = (1, position, identity, *digest, len(payload), xxh3_64_intdigest(payload))
        yield name.encode() + b"REPRISE\n" + struct.pack("<IIQQQQQ", *fields) + payload


MAKERS = {maker.__name__: maker for maker in (gguf, safetensors, jinja, cache_file)}


def write_seeds(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(MAKERS[name]()):
        (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
