"""Crowds, threads, the cache, restarts and drafts change no answer: every op, on the CPU, Vulkan and CUDA."""

import contextlib
import functools
import itertools
import os
import random
import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.commands import placements
from helpers.gpus import SOFTWARE_GPUS, for_matrix_units, marks_for, serve_on
from helpers.models import FAMILIES, HYBRIDS, make_tiny_model
from helpers.reuse import answer_and_accepted, complete, tokens, wait_for_file
from helpers.server import SERIAL_LAVAPIPE, environment, eventually, serve

PLAIN = ("--cache-ram", 0, "--draft", "off", "--threads", 1)
# Random weights are hard to guess. With a few tokens allowed some drafts are right, and with one, all.
ALPHABETS = [{}, {str(token): 100 for token in (70, 71, 72)}, {"70": 100}]
SAMPLERS = [
    {"temperature": 0},
    {"temperature": 1, "top_k": 40, "top_p": 0.95},
    {"temperature": 0.7, "presence_penalty": 0.5, "frequency_penalty": 0.1, "repetition_penalty": 1.2},
]
# qwen3next has the very ops of qwen35moe, and qwen3 those of llama with the norms of qwen35's attention.
DISTINCT = [family for family in FAMILIES if family not in ("qwen3", "qwen3next")]
SETTINGS = [(family, "cpu") for family in DISTINCT]
SETTINGS += [("qwen35moe", "cpu", "q8"), ("llama", "cpu", "q8")]
SETTINGS += [("qwen35", "cpu", "Q4_0"), ("qwen35", "cpu", "BF16")]  # with q16 pages, and with bf16 inputs
# Software GPUs are slow. Each API has a dense model, a MoE and an RWKV, and some of each with and without Q4_0.
SETTINGS += [
    ("qwen35moe", "vulkan", "Q4_0"),
    ("qwen35moe", "vulkan", "Q4_0", "q8", "exact"),
    ("llama", "vulkan", "q8"),
    ("rwkv4", "vulkan", "Q4_0"),
    ("rwkv7", "vulkan"),
    ("llama", "sm_90"),
    ("qwen35moe", "sm_80", "Q4_0", "q8"),
    ("rwkv7", "sm_90", "Q4_0"),
]
GPUS = os.environ.get("TEST_GPUS", "").split()  # such as "cuda vulkan", for real devices
SETTINGS += [(family, f"real-{backend}") for family in FAMILIES for backend in GPUS]
SETTINGS += [("qwen35moe", f"real-{backend}", "q8") for backend in GPUS]
# With two whole layers on the host, each side has states and, with the draft head, pages.
SPLIT_SHAPE = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_experts": 32,
    "max_position_embeddings": 16384,  # so that the least --vram still leaves room for a cache
}
SPLITS = {
    "experts": "the experts of 3 of 3 layers on the CPU",
    "layers": "2 of 3 layers and the experts of the others on the CPU",
}


class Setting:
    """A family on a device. A software GPU is slow, so it gets fewer layers and shorter work."""

    def __init__(self, folder, family, device, *options):
        self.family, self.device, self.on_cpu = family, device, device == "cpu"
        self.flags = [*["--kv-type", "q8"] * ("q8" in options), *["--exact"] * ("exact" in options)]
        self.quantize = next((kind for kind in ("Q4_0", "BF16") if kind in options), None)
        self.attends = not family.startswith("rwkv")
        self.grid = 1024 if device.startswith("real-") else 128  # between checkpoints, as docs/cache.md says
        shape = {} if self.on_cpu or "exact" in options else for_matrix_units(family)
        if device in SOFTWARE_GPUS:
            shape["num_hidden_layers"] = 2
            if family in HYBRIDS:
                shape["layer_types"] = ["linear_attention", "full_attention"]
        self.model = make_tiny_model(folder, family, mtp=family in HYBRIDS, **shape)

    def size(self, usual, on_software_gpu):
        return on_software_gpu if self.device in SOFTWARE_GPUS else usual

    def serve(self, *flags):
        return self.serve_as(self.quantize, *flags)

    def serve_as(self, quantize, *flags):
        flags = (*self.flags, *(["--quantize", quantize] if quantize else []), *flags)
        if self.on_cpu:
            return serve(self.model, *flags)
        if self.device in SOFTWARE_GPUS:
            return serve_on(self.device, self.model, *flags, attends=self.attends)
        return serve_on_real_gpu(self.model, "--backend", self.device.removeprefix("real-"), *flags)


@contextlib.contextmanager
def serve_on_real_gpu(model, *flags):
    with serve(model, *flags) as server:
        assert " with matrix units" in server.log() or "it has no matrix units" in server.log(), server.log()
        yield server


@functools.cache
def vram_for(model, placement, flags):
    found = placements(model, *flags, env=environment(SERIAL_LAVAPIPE))
    return next(vram for name, vram in found.items() if name.split(";")[0] == placement)  # streaming changes no answer


class Split(Setting):
    """A MoE on lavapipe and the CPU together."""

    def __init__(self, kind, folder):
        self.family, self.device, self.on_cpu, self.grid = "qwen35moe", "vulkan", False, 128
        self.model = make_tiny_model(folder, self.family, mtp=True, **SPLIT_SHAPE, **for_matrix_units(self.family))
        self.placement = SPLITS[kind]
        self.kv_type = "q8" if kind == "layers" else "f16"
        self.attends = kind == "experts"  # or else only the draft head does, on the GPU

    def serve(self, *flags):
        """The promise holds for one placement, and other flags move the --vram that gives it."""
        flags = ("--quantize", "Q4_0", "--kv-type", self.kv_type, *flags)
        vram = vram_for(self.model, self.placement, flags)
        return serve_on(self.device, self.model, *flags, "--vram", vram, attends=self.attends)


def over(settings, wanted=lambda *_: True):
    """Tests share a setting's model and cold server if it has the same place in their lists, so none is left out."""

    def case(setting):
        device = "vulkan" if setting[0] == "split" else setting[1]
        unwanted = pytest.mark.skipif(not wanted(*setting), reason="other settings cover it")
        return pytest.param(setting, id="-".join(setting), marks=[unwanted, *marks_for(device)])

    return pytest.mark.parametrize("setting", list(map(case, settings)), indirect=True, scope="module")


in_each_setting = over(SETTINGS)
in_each_setting_and_split = over(SETTINGS + [("split", kind) for kind in SPLITS])


@pytest.fixture(scope="module")
def setting(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("-".join(request.param))
    if request.param[0] == "split":
        return Split(request.param[1], folder)
    return Setting(folder, *request.param)


@pytest.fixture(scope="module")
def cold(setting):
    with setting.serve(*PLAIN) as server:
        assert (setting.device == "vulkan") == ("(llvmpipe" in server.log())
        yield server


def in_a_crowd(function, items, streams):
    with ThreadPoolExecutor(streams) as pool:
        return list(pool.map(function, items))


def seeded_request(seed, length):
    rng = random.Random(seed)
    sampling = [{}, {"temperature": 0}, {"top_k": 20}, {"top_p": 0.8, "presence_penalty": 1}][seed % 4]
    prompt = rng.choices(range(300), k=rng.randint(1, 4 * length))
    return {"prompt": prompt, "seed": seed, "max_tokens": length, "ignore_eos": True, "logprobs": 3} | sampling


@in_each_setting
def test_a_seeded_request_is_the_same_alone_and_in_a_crowd(setting):
    def reply(seed):
        return server.post("/v1/completions", seeded_request(seed, setting.size(48, 12)))["choices"]

    seeds = range(setting.size(16, 6))
    # A software GPU takes the weights that its other tests lack.
    runs = setting.size([(None, 2), ("Q8_0", 3), ("Q4_0", 1)], [(None if setting.quantize else "Q4_0", 2)])
    for quantize, threads in runs:
        with setting.serve_as(quantize, *PLAIN) as server:
            alone = list(map(reply, seeds))
        with setting.serve_as(quantize, "--threads", threads) as server:
            assert in_a_crowd(reply, seeds, len(seeds)) == alone
            assert reply(0) == alone[0]


@in_each_setting_and_split
def test_cold_cached_and_restarted_runs_agree(setting, cold, tmp_path):
    def answer(server, prompt):
        return complete(server, prompt, max_tokens=setting.size(24, 6))

    rng = random.Random(1)
    length = setting.size(900, 300)
    base = tokens(rng, length)
    cuts = [*rng.sample(range(1, length - 20), setting.size(8, 1)), length - 16, length - 9, length]
    edits = [base[:cut] + [300 + i] + tokens(rng, rng.randrange(40)) for i, cut in enumerate(cuts)]
    expected = [answer(cold, edit) for edit in edits]
    assert all(cached == 0 for _, cached in expected)

    folder = tmp_path / "cache"
    with setting.serve("--cache-dir", folder) as server:
        answer(server, base)
        for cut, edit, (right, _) in zip(cuts, edits, expected, strict=True):
            warm, cached = answer(server, edit)
            assert warm == right
            assert cached == cut if cut >= length - 16 else cut - setting.grid < cached <= cut
        # Entries are written in order, so this one shows that the others are there.
        last = setting.size(1024, 384)
        complete(server, tokens(rng, last + 16), max_tokens=1)
        wait_for_file(folder, f"*-{last}.state" if setting.family.startswith("rwkv") else f"*-{last - 64}.page")
        server.process.kill()
        server.process.wait()

    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    with setting.serve("--cache-dir", folder) as server:
        for edit, (right, _) in zip(edits, expected, strict=True):
            restarted, cached = answer(server, edit)
            assert restarted == right
            assert cached >= len(edit) - 32
        for cut in rng.sample(range(1, length), setting.size(4, 1)):
            edit = base[:cut] + [320]
            assert answer(server, edit)[0] == answer(cold, edit)[0]


@over(SETTINGS, lambda *setting: setting in [("qwen35moe", "vulkan", "Q4_0"), ("qwen35", "cpu", "Q4_0")])
def test_a_folder_of_another_arithmetic_opens_and_fills_again(setting, cold, tmp_path):
    """These flags change the entries' identity, as a release with other kernels does."""
    prompt = tokens(random.Random(4), 100)
    right, _ = complete(cold, prompt, max_tokens=4)
    with setting.serve("--cache-dir", tmp_path, "--kv-type=f16" if setting.on_cpu else "--exact") as server:
        assert complete(server, prompt, max_tokens=4)[0] != right
    for cached in 0, 84:
        with setting.serve("--cache-dir", tmp_path) as server:
            assert "other weights or arithmetic" in server.log()
            assert complete(server, prompt, max_tokens=4) == (right, cached)


@over(SETTINGS, lambda family, *_: family in ("qwen35moe", "llama"))  # they have every kind of buffer
def test_conversations_come_back_from_host_memory(setting, cold):
    rng = random.Random(3)
    prompts = [tokens(rng, setting.size(1500, 200)) for _ in range(2)]
    # The cache has room for a few states, and for the pages of neither conversation.
    with setting.serve("--cache-ram", setting.size("256K", "64K"), "--cache-host", "64M") as server:
        for prompt in prompts:
            complete(server, prompt, max_tokens=1)
            eventually(lambda: server.get("/status")["memory"]["running_bytes"] == 0)
        for prompt in prompts:
            answer, cached = complete(server, [*prompt, 300], max_tokens=4)
            assert answer == complete(cold, [*prompt, 300], max_tokens=4)[0]
            assert cached >= len(prompt) - 32


@in_each_setting
def test_a_crowd_with_a_common_prefix_gets_the_answers_that_each_would_alone(setting, cold):
    rng = random.Random(2)
    length, count, options = setting.size((480, 24, {}), (140, 4, {"max_tokens": 4}))
    system = tokens(rng, length)
    cuts = rng.choices([length, length, length * 5 // 8], k=count)
    prompts = [system[:cut] + tokens(rng, rng.randrange(1, length // 5)) for cut in cuts]
    expected = [complete(cold, prompt, **options)[0] for prompt in prompts]
    for cache in setting.size(["64M", "200K"], ["200K"]):
        with setting.serve("--cache-ram", cache, "--slots", 8) as server:
            results = in_a_crowd(lambda prompt: complete(server, prompt, **options), prompts, count)
        assert [answer for answer, _ in results] == expected
        if cache == "64M":
            assert sum(cached >= 256 for _, cached in results) == count - 1


@over(SETTINGS, lambda family, device, *_: family in ("qwen35moe", "llama") and device != "cpu")
def test_a_crowd_that_drafts_past_the_first_segment_of_attention_gets_the_same_answers(setting, cold):
    """On matrix units that segment ends at 256, and steps with so few rows give the next to another workgroup."""
    rng = random.Random(5)
    prefix = rng.choices(range(70, 73), k=244)
    bodies = [
        {"prompt": prefix + rng.choices(range(70, 73), k=more), "logit_bias": bias, "seed": more}
        | {"max_tokens": 12, "logprobs": 2}
        for more, bias in [(6, ALPHABETS[2]), (9, ALPHABETS[1]), (20, ALPHABETS[2])]
    ]
    answers = [answer_and_accepted(cold, body)[0] for body in bodies]
    with setting.serve("--draft", "ngram") as server:
        complete(server, prefix, max_tokens=1)  # so that the replies start together
        results = in_a_crowd(lambda body: answer_and_accepted(server, body), bodies, len(bodies))
    assert [answer for answer, _ in results] == answers
    assert results[0][1] > 0 and results[2][1] > 0


@in_each_setting_and_split
def test_drafts_change_no_answer(setting):
    rng = random.Random(1)
    prefix = rng.choices(range(70, 90), k=setting.size(200, 50))
    room = setting.size(100, 24)
    context = ("--context", len(prefix) + 9 + room)
    lengths = setting.size([1, 2, 13, 60, 1000], [1000])
    bodies = [
        {"prompt": prefix + rng.choices(range(70, 73), k=9), "logit_bias": bias, "max_tokens": length, "seed": i}
        | {"logprobs": 2, **sampler}
        for i, (bias, sampler, length) in enumerate(itertools.product(ALPHABETS, SAMPLERS, lengths))
    ]
    # The reply starts to repeat this prompt and then departs from it, so no draft is right.
    bodies.append({"prompt": [*range(40, 80), *range(40, 70)], "logit_bias": ALPHABETS[2], "max_tokens": 3, "seed": 0})
    with setting.serve(*PLAIN, *context) as server:
        for body in [body for body in bodies if body["max_tokens"] == 60] or bodies[4:5]:
            text = answer_and_accepted(server, body)[0][0][0]["text"]
            bodies.append(body | {"stop": [text[-20:-8] or "x"]})
        answers, accepted = zip(*[answer_and_accepted(server, body) for body in bodies], strict=True)
    assert not any(accepted)
    assert {choices[0]["finish_reason"] for choices, _ in answers} == {"stop", "length"}
    assert max(count for _, count in answers) == room

    modes = ["ngram", "mtp"] if setting.family in HYBRIDS else ["ngram"]
    runs = [(mode, "64M") for mode in modes]
    if setting.on_cpu and setting.family == "qwen35":  # the rest differ only in the scheduler
        runs = itertools.product([*modes, "auto"], ["0", "64M"])
    for mode, cache in runs:
        with setting.serve("--draft", mode, "--cache-ram", cache, *context) as server:
            for streams in setting.size([1, 8], [8]):
                results = in_a_crowd(lambda body: answer_and_accepted(server, body), bodies, streams)
                assert tuple(answer for answer, _ in results) == answers
                assert mode == "auto" or sum(accepted for _, accepted in results) > setting.size(100, 10)
            rounds = [(int(a), int(b)) for a, b in re.findall(r"drafts=(\d+)/(\d+)", server.log())]
        assert any(offered > 0 for _, offered in rounds)
        if mode == "ngram" and setting.on_cpu:
            assert any(0 == accepted < offered for accepted, offered in rounds)
            assert any(0 < accepted < offered for accepted, offered in rounds)
            assert any(0 < accepted == offered for accepted, offered in rounds)
