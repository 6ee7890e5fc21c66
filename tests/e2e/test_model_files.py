"""What Reprise reads from sound model files."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from commands import inspect, loaded_matrix, probe, refusal
from models import (
    CHAT_TEMPLATE,
    edit_json,
    gguf_tensors,
    make_multimodal,
    make_tiny_model,
    read_weights,
    write_gguf,
    write_weights,
)


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def description(model):
    return {label: text for label, text in inspect(model).items() if label != "path"}


def test_every_form_of_a_model_is_described_alike(folder, tmp_path):
    expected = description(folder)
    assert expected["layers"] == "4 (3 recurrent, 1 attention)"
    assert expected["parameters"] == str(sum(w.numel() for w in read_weights(folder).values()))
    assert expected["stop tokens"] == '370 "<|endoftext|>", 372 "<|im_end|>"'

    assert description(write_gguf(folder, tmp_path / "whole.gguf")) == expected
    write_gguf(folder, tmp_path / "split.gguf", tensors_per_part=20)
    assert [description(part) for part in tmp_path.glob("split-*")] == [expected] * 3
    make_multimodal(folder)
    write_weights(folder, read_weights(folder), shards=3)
    assert description(folder) == expected


@pytest.mark.parametrize("prefix", ["mtp.", "model.mtp."])
def test_a_folders_tensors_take_their_gguf_names_and_meaning(tmp_path, prefix):
    folder = make_tiny_model(tmp_path, mtp=True, dtype=torch.bfloat16, linear_num_value_heads=2)
    expected = gguf_tensors(folder, transformers.AutoConfig.from_pretrained(folder), "qwen35")
    assert inspect(write_gguf(folder, tmp_path / "model.gguf"))["MTP head"] == "yes"
    write_weights(folder, {name.replace("mtp.", prefix): w for name, w in read_weights(folder).items()})
    assert inspect(folder)["MTP head"] == "yes"
    for name, values in expected.items():
        loaded = np.frombuffer(probe("vector", folder, name, values.size).stdout, np.float32)
        np.testing.assert_allclose(loaded, values.flatten(), rtol=1e-6, err_msg=name)


def test_a_stored_head_is_dropped_only_if_it_is_the_tied_embedding(folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert "tied" not in inspect(folder)["parameters"]
    weights = read_weights(folder)
    write_weights(folder, weights | {"lm_head.weight": weights["model.embed_tokens.weight"].clone()})
    assert "tied" in inspect(folder)["parameters"]


@pytest.mark.parametrize(
    ("quantize", "width", "body", "head"),
    [
        ("q8_0", 256, "Q8_0", "Q8_0"),
        ("bf16", 256, "BF16", "BF16"),
        ("Q4_K", 256, "Q4_K", "Q4_K"),
        ("q4_k_m", 256, "Q4_K", "Q6_K"),
        ("Q5_K_M", 256, "Q5_K", "Q6_K"),
        ("Q4_K_M", 96, "Q5_0", "Q8_0"),
        ("Q5_K_M", 96, "Q5_1", "Q8_0"),
        ("Q4_0", 80, "F32", "F32"),
    ],
)
def test_quantize_chooses_types_that_fit_the_rows(tmp_path, quantize, width, body, head):
    folder = make_tiny_model(tmp_path, "llama", hidden_size=width, tie_word_embeddings=True)
    weights = read_weights(folder)
    for name, stored, expected in [
        ("blk.1.ffn_up.weight", weights["model.layers.1.mlp.up_proj.weight"].numpy(), body),
        ("token_embd.weight", weights["model.embed_tokens.weight"].numpy(), head),
    ]:
        kind, values = loaded_matrix(folder, name, stored.shape, quantize)
        assert kind == expected
        assert np.linalg.norm(values - stored) < 0.08 * np.linalg.norm(stored)


def test_quantize_refuses_unknown_types_and_gguf_files(folder, tmp_path):
    assert re.search("'Q3_K' is not one of .*Q8_0", refusal("inspect", "-m", folder, "--quantize", "Q3_K"))
    path = write_gguf(folder, tmp_path / "model.gguf")
    assert "--quantize is for safetensors" in refusal("inspect", "-m", path, "--quantize", "Q8_0")


def test_reading_a_matrix_keeps_none_of_it_in_memory(tmp_path):
    folder = make_tiny_model(tmp_path, "llama", vocab_size=1 << 16, hidden_size=256, tie_word_embeddings=True)

    def peak_mib(name, rows):
        return int(re.search(rb"VmHWM:\s*(\d+)", probe("matrix", folder, name, rows, 256, "").stderr)[1]) / 1024

    assert peak_mib("token_embd.weight", 1 << 16) < peak_mib("blk.0.ffn_up.weight", 128) + 8  # of 64


def test_a_wrong_shape_names_the_tensor_and_both_shapes(folder):
    message = probe("matrix", folder, "blk.0.ffn_up.weight", 128, 32, "", check=False).stderr.decode()
    assert re.search(r"model.layers.0.mlp.up_proj.weight has shape \[128, 64\].*\[128, 32\]", message)


def test_the_chat_template_is_found_wherever_it_is_kept(folder, tmp_path):
    def chat(model):
        return probe("template", model).stdout.decode().split("\n", 2)

    assert chat(folder) == chat(write_gguf(folder, tmp_path / "model.gguf")) == ["", "<|im_end|>", CHAT_TEMPLATE]
    edit_json(folder / "tokenizer_config.json", chat_template="old", bos_token={"content": "<|im_start|>"})
    assert chat(folder) == ["<|im_start|>", "<|im_end|>", CHAT_TEMPLATE]
    (folder / "chat_template.jinja").unlink()
    assert chat(folder)[2] == "old"
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    assert chat(folder)[2] == "plain"
    (folder / "tokenizer_config.json").unlink()
    assert chat(folder) == ["", "", ""]


def test_sampling_defaults_and_stop_tokens_come_from_the_files(folder, tmp_path):
    expected = "temperature 0.6, top_k 20, top_p 0.95, min_p 0, repetition_penalty 1.1"
    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": -3, "repetition_penalty": 1.1}
    (folder / "generation_config.json").write_text(json.dumps(settings | {"eos_token_id": [7, 372, 10**12]}))
    rows = inspect(folder)
    assert rows["sampling"] == expected
    assert [stop.split()[0] for stop in rows["stop tokens"].split(", ")] == ["7", "370", "372"]

    def recommend(writer, _):
        for key, value in {"temp": 0.6, "top_p": 0.95, "penalty_repeat": 1.1}.items():
            writer.add_float32(f"general.sampling.{key}", value)
        writer.add_int32("general.sampling.top_k", 20)

    assert inspect(write_gguf(folder, tmp_path / "model.gguf", edit=recommend))["sampling"] == expected


def test_a_gguf_file_may_choose_its_alignment(folder, tmp_path):
    path = write_gguf(folder, tmp_path / "model.gguf", "Q4_0", edit=lambda writer, _: writer.add_custom_alignment(4096))
    stored = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == "output.weight")
    _, values = loaded_matrix(path, stored.name, (384, 64))
    np.testing.assert_array_equal(values, gguf.dequantize(stored.data, stored.tensor_type))
