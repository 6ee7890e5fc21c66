"""Where conversations resume, and what a cache folder holds. test_promises.py shows that no answer changes."""

import hashlib
import json
import os
import random
import shutil
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.models import edit_json, make_tiny_model, write_gguf
from helpers.reuse import complete, tokens, wait_for_file
from helpers.server import TEMPLATES, eventually, serve


@pytest.fixture(scope="module", params=["qwen35", "llama", "rwkv7"])
def model(request, tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def cold(model):
    with serve(model, "--cache-ram", 0, "--draft", "off", "--threads", 1) as server:
        yield server


def test_a_conversation_resumes_at_its_messages(model, cold):
    def chat(server, messages, **options):
        body = {"messages": messages, "max_tokens": 30, "seed": 1, "logprobs": True, "ignore_eos": True} | options
        reply = server.post("/v1/chat/completions", body)
        return reply["choices"][0], reply["usage"]

    def cached(usage):
        return usage["prompt_tokens_details"]["cached_tokens"]

    system = {"role": "system", "content": "Tell the user a story. " * 30}
    messages = [system]
    with serve(model) as server:
        last_prompt = 0
        for turn in range(4):
            messages.append({"role": "user", "content": f"What is the capital of France, part {turn}? " * 5})
            choice, usage = chat(server, messages)
            assert choice == chat(cold, messages)[0]
            assert cached(usage) >= last_prompt - 1
            last_prompt = usage["prompt_tokens"]
            messages.append({"role": "assistant", "content": choice["message"]["content"]})

        other = [system, {"role": "user", "content": "Hello"}]
        usage = chat(server, other)[1]
        assert cached(usage) >= usage["prompt_tokens"] - 24
        assert cached(chat(server, other, cache_salt="another tenant")[1]) == 0
        server.wait_for_log(r"prompt=\d+ matched=[1-9]\d* restored=\d+ replayed=\d+")
        assert "France" not in server.log()


def test_an_edit_reads_little_again_and_old_grids_make_way(tiny_model):
    rng = random.Random(11)
    prompts = [tokens(rng, 1900) for _ in range(6)]
    with serve(tiny_model, "--cache-ram", 0) as uncached, serve(tiny_model, "--cache-ram", "16M") as server:

        def read_again(prompt, kept):
            edited = prompt[:kept] + [token for token in tokens(rng, 8) if token != prompt[kept]]
            answer, cached = complete(server, edited, max_tokens=4)
            assert answer == complete(uncached, edited, max_tokens=4)[0]
            return kept - cached

        for prompt, kept in zip(prompts, (200, 500, 800, 1100, 1400, 1700), strict=True):
            complete(server, prompt, max_tokens=1)
            assert read_again(prompt, kept) <= max(127, (len(prompt) - kept) // 8)
        assert complete(server, prompts[0], max_tokens=1)[1] == len(prompts[0]) - 1
        assert read_again(prompts[0], 1500) > 128


LATER_SYSTEM_MESSAGES = {
    "kept": "",
    "refused": "{% if messages[1:] | selectattr('role', 'eq', 'system') | list %}{{ raise_exception('') }}{% endif %}",
    "dropped": "{% set messages = messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list %}",
    "moved": "{% set messages = messages | selectattr('role', 'eq', 'system') | list"
    " + messages | rejectattr('role', 'eq', 'system') | list %}",
}


@pytest.mark.parametrize("fate", LATER_SYSTEM_MESSAGES)
def test_appending_never_changes_earlier_tokens(tiny_model, tmp_path, fate):
    template = tmp_path / "template.jinja"
    template.write_text(LATER_SYSTEM_MESSAGES[fate] + (TEMPLATES / "thinking.jinja").read_text())
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Look around."}]
    with serve(tiny_model, "--chat-template", template) as server:

        def count(messages):
            usage = server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"]
            return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]

        before, _ = count(messages)
        for turn in range(3):
            call = {"id": f"c{turn}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
            messages += [
                {"role": "assistant", "reasoning_content": "Let me think. " * 9, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": "A fox. " * 9},
                {"role": "system", "content": f"You have {9 - turn} calls left."},
            ]
            length, cached = count(messages)
            assert cached >= before
            assert count(messages[:-1])[0] < length
            before = length


def test_entries_follow_the_contents_of_the_weights(tiny_model, tmp_path):
    prompt = tokens(random.Random(4), 100)

    def is_warm(model, *flags):
        with serve(model, "--cache-dir", tmp_path / "cache", *flags) as server:
            return complete(server, prompt, max_tokens=1)[1] > 0

    def change_one_bit(path):
        before = path.stat()
        content = bytearray(path.read_bytes())
        content[-1000] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    gguf = write_gguf(tiny_model, tmp_path / "model.gguf")
    assert not is_warm(tiny_model) and not is_warm(gguf)
    # New paths, inodes and times, as on a new volume or after another download.
    folder = shutil.copytree(tiny_model, tmp_path / "copy", copy_function=shutil.copyfile)
    gguf = shutil.copyfile(gguf, tmp_path / "copy.gguf")
    assert is_warm(folder) and is_warm(gguf)

    assert not is_warm(folder, "--quantize", "Q8_0")
    assert is_warm(folder, "--quantize", "q8_0")
    change_one_bit(gguf)
    change_one_bit(folder / "model.safetensors")
    assert not is_warm(folder) and not is_warm(gguf)
    edit_json(folder / "config.json", rms_norm_eps=1e-5)
    assert not is_warm(folder)


def test_each_kv_type_has_its_own_entries_and_nearly_the_same_answer(tiny_model, tmp_path):
    prompt = tokens(random.Random(6), 200)

    def run(*flags):
        with serve(tiny_model, "--cache-dir", tmp_path, *flags) as server:
            answer, cached = complete(server, prompt, max_tokens=1, temperature=0)
        return answer["token_logprobs"][0], cached

    f16, q8 = run(), run("--kv-type", "q8")
    assert f16[1] == q8[1] == 0
    assert 0 < abs(f16[0] - q8[0]) < 0.05
    assert run("--kv-type", "f16") == (f16[0], 184) and run("--kv-type", "q8") == (q8[0], 184)
    small, large = sorted({path.stat().st_size - 56 for path in tmp_path.glob("*.page")})
    assert small / large == (32 + 4) / (2 * 32)  # for heads of 32


def test_entries_have_the_documented_digest(tiny_model, tmp_path):
    prompt = tokens(random.Random(5), 100)
    with serve(tiny_model, "--cache-dir", tmp_path) as server:
        complete(server, prompt, max_tokens=1, cache_salt="a tenant")
    digest = hashlib.sha256(b"a tenant").digest()[:16]
    for ids in prompt[:64], prompt[64:84]:
        digest = hashlib.sha256(digest + struct.pack(f"<{len(ids)}i", *ids)).digest()[:16]
    assert wait_for_file(tmp_path, "*-84.state").read_bytes()[24:40] == digest


def test_damaged_and_foreign_entries_are_skipped(tiny_model, tmp_path):
    prompt = tokens(random.Random(3), 500)
    flags = ("--cache-dir", tmp_path / "cache")
    with serve(tiny_model, *flags) as server:
        answer, _ = complete(server, prompt, max_tokens=4)

    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        state = wait_for_file(tmp_path / "cache", "*-484.state")
        state.write_bytes(damage(state.read_bytes()))
        with serve(tiny_model, *flags) as server:
            assert complete(server, prompt, max_tokens=4) == (answer, 0)
            assert server.log().count("Skipped") == 1

    with serve(make_tiny_model(tmp_path / "other", seed=1), *flags) as server:
        assert complete(server, prompt)[1] == 0
        assert server.log().count("other weights") == 1
    with serve(tiny_model, *flags) as server:
        assert complete(server, prompt, max_tokens=4) == (answer, 484)


def test_a_conversation_larger_than_the_cache_reaches_a_folder_that_vanished(model, cold, tmp_path):
    prompt = tokens(random.Random(7), 600)
    flags = ("--cache-dir", tmp_path / "cache", "--cache-ram", "4K")
    with serve(model, *flags) as server:
        shutil.rmtree(tmp_path / "cache")
        complete(server, prompt)
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700
    with serve(model, *flags) as server:
        answer, cached = complete(server, prompt)
    assert answer == complete(cold, prompt)[0] and cached >= 600 - 32


@pytest.mark.parametrize("same_model", [True, False])
def test_two_servers_share_a_folder(tiny_model, tmp_path, same_model):
    models = [tiny_model, tiny_model if same_model else make_tiny_model(tmp_path / "other", seed=1)]
    folder = tmp_path / "cache"
    rng = random.Random(8)
    with serve(tiny_model, "--cache-dir", folder) as server:
        complete(server, tokens(rng, 200), max_tokens=1)
    limit = 30 * sum(path.stat().st_size for path in folder.iterdir()) // 1024 * 1024
    flags = ("--cache-dir", folder, "--cache-dir-size", f"{limit // 1024}K", "--threads", 1)

    def fill(server, prompts):
        for prompt in prompts:
            complete(server, prompt, max_tokens=1)

    last = [tokens(rng, 300), tokens(rng, 310)]
    with serve(models[0], *flags) as first, serve(models[1], *flags) as second, ThreadPoolExecutor() as pool:
        list(pool.map(fill, (first, second), [[tokens(rng, 200) for _ in range(40)] for _ in range(2)]))
        answers = [
            complete(server, prompt, max_tokens=1)[0] for server, prompt in zip((first, second), last, strict=True)
        ]
        assert "Cannot write" not in first.log() + second.log()
    assert limit / 2 < sum(path.stat().st_size for path in folder.iterdir()) <= limit
    for model, prompt, answer in zip(models, last, answers, strict=True):
        with serve(model, *flags) as server:
            assert complete(server, prompt, max_tokens=1) == (answer, len(prompt) - 16)


def test_a_server_finds_what_another_writes(tiny_model, tmp_path):
    prompt = tokens(random.Random(9), 100)
    with serve(tiny_model, "--cache-dir", tmp_path) as reader:
        with serve(tiny_model, "--cache-dir", tmp_path) as writer:
            answers = [complete(writer, prompt, max_tokens=1, cache_salt=str(i))[0] for i in range(100)]
        # A miss would be cached, so each look is for another tenant.
        salts = iter(range(100))

        def look():
            time.sleep(0.5)
            answer, cached = complete(reader, prompt, max_tokens=1, cache_salt=str(next(salts)))
            assert answer == answers[0]
            return cached

        assert eventually(look) == 84


def test_a_damaged_copy_of_the_experts_changes_no_answer(tmp_path):
    model = make_tiny_model(tmp_path / "model", "qwen35moe", num_experts=64, moe_intermediate_size=256)
    prompt = tokens(random.Random(10), 40)
    flags = ["--backend", "cpu", "--cache-ram", 0, "--log-format", "json"]
    with serve(model, *flags) as server:
        expected = complete(server, prompt)
        host = next(line["host"] for line in map(json.loads, server.log().splitlines()) if "host" in line)
    flags += ["--ram", host["workspace"] + host["weights"] * 3 // 4, "--weights-dir", tmp_path / "copy"]

    def damage():
        for path in (tmp_path / "copy").glob("*/*.F32"):
            with path.open("r+b") as file:
                file.seek(1 << 16)
                file.write(bytes(path.stat().st_size - (1 << 17)))

    with serve(model, *flags):
        damage()
    with serve(model, *flags) as server:
        assert complete(server, prompt) == expected
        assert "Mended" in server.log() and "Writing" not in server.log()
        for path in (tmp_path / "copy").glob("*/*.F32"):
            os.truncate(path, 1000)
        assert complete(server, prompt) == expected

        os.truncate(model / "model.safetensors", 1000)
        damage()
        status, error = server.refusal("/v1/completions", {"prompt": prompt})
        assert status == 500 and "the model's file has changed" in error["message"]
