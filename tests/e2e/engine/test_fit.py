"""Fitting a model to the machine, before it is loaded and before it is downloaded."""

import json
import os
import re
import shutil
import struct
from pathlib import Path

import pytest

from helpers.commands import inspect, output, placements, plan, refusal, run
from helpers.marks import needs_lavapipe, needs_linux
from helpers.memory import MIB, memory
from helpers.mock_hub import REPO, blobs, files_in, tree_entry
from helpers.models import make_tiny_model, read_weights, write_gguf, write_weights
from helpers.reference import make
from helpers.server import SANITIZED, SERIAL_LAVAPIPE, environment, serve

WIDE = {"hidden_size": 256, "intermediate_size": 4096}  # 50 MiB, nearly all of it weights
REQUEST = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.fixture(scope="module")
def wide_gguf(wide_model, tmp_path_factory):
    return write_gguf(wide_model, tmp_path_factory.mktemp("gguf") / "wide-F32.gguf")


def logged_plan(server):
    (line,) = (line for line in map(json.loads, server.log().splitlines()) if line["message"] == "plan")
    return line


def planned_bytes(side):
    return sum(size for part, size in side.items() if part != "limit")


def test_serve_prints_the_table_of_inspect_and_follows_it(tiny_model):
    flags = ["--backend", "cpu", "--ram", "200M", "--slots", 3, "--context", 1000, "--threads", 1]
    rows = plan(tiny_model, *flags)
    assert rows["placement"] == "all on the CPU"
    assert rows["requests"] == "up to 3 at once, as memory allows; at most 1000 tokens in one"
    with serve(tiny_model, *flags) as server:
        assert all(f"{label:15}{text}\n" in server.log() for label, text in rows.items())
        budget = server.metrics()["reprise:cache_budget_bytes"]
    assert rows["cache"] == f"up to {budget / MIB:.1f} MiB"


@pytest.mark.skipif(SANITIZED, reason="a sanitizer takes memory of its own")
@needs_linux
def test_the_process_takes_what_was_planned(trained_model):
    with serve(trained_model, "--backend", "cpu", "--ram", "440M", "--log-format", "json") as server:
        planned = logged_plan(server)
        assert 256 < planned["context"] < 2048, "memory, and not the model, should set the context"
        assert server.get("/v1/models")["data"][0]["max_model_len"] == planned["context"]
        server.post("/v1/completions", {"prompt": [7] * (planned["context"] - 1), "max_tokens": 1})
        assert server.metrics()["reprise:memory_bytes"] == planned["host"]["buffers"]
        peak = memory(server, "VmHWM")
    host = planned["host"]
    assert host["weights"] + host["buffers"] < peak < planned_bytes(host) <= 440 * MIB


def test_a_refusal_names_what_would_fit_and_that_fits(wide_model):
    line = refusal("serve", wide_model, "--port", 0, "--backend", "cpu", "--ram", "165M")
    assert plan(wide_model, "--backend", "cpu", "--ram", "165M") == {"cannot run": line.removeprefix("reprise: ")}
    remedies = line.split("would do: ")[1].split("; ")
    assert [remedy.split()[0] for remedy in remedies] == ["--quantize", "--ram"]
    for remedy in remedies:
        with serve(wide_model, "--backend", "cpu", *remedy.split(), env={"REPRISE_RAM": "165M"}) as server:
            assert server.post("/v1/completions", REQUEST)["usage"]["completion_tokens"] == 8


def test_a_short_context_comes_with_advice(tmp_path):
    model = make_tiny_model(tmp_path, max_position_embeddings=32768)
    assert "more context" not in plan(model, "--backend", "cpu")
    least = re.search(r"--ram (\d+)M", plan(model, "--backend", "cpu", "--ram", "1M")["cannot run"])[1]
    rows = plan(model, "--backend", "cpu", "--ram", f"{int(least) * 1024 - 1500}K")
    assert "32768" not in rows["requests"] and rows["more context"].endswith(f"--ram {least}M")


@pytest.mark.parametrize("flag", ["--vram", "--ram"])
def test_a_size_without_its_unit_is_refused(tiny_model, flag):
    result = run("inspect", tiny_model, flag, 12)
    assert result.returncode != 0 and f"{flag}: expected a size such as 512M" in result.stderr


def test_experts_that_do_not_fit_are_mapped(hub, tmp_path):
    model = make_tiny_model(tmp_path / "model", "qwen35moe", num_experts=64, moe_intermediate_size=256)
    with serve(model, "--backend", "cpu", "--log-format", "json") as server:
        expected = server.post("/v1/completions", REQUEST)["choices"]
        host = logged_plan(server)["host"]
    ram = host["workspace"] + host["weights"] * 3 // 4
    flags = ["--backend", "cpu", "--ram", ram, "--weights-dir", tmp_path / "copy", "--log-format", "json"]
    with serve(model, *flags) as server:
        assert server.post("/v1/completions", REQUEST)["choices"] == expected
        assert logged_plan(server)["disk"] == 4 * 64 * 3 * 256 * 64 * 4
    assert plan(model, *flags[:-2])["disk"].endswith(str(tmp_path / "copy"))

    # A folder that could not hold the copy is found out by the plan, and so before a download.
    hub.publish(files_in(model))
    unfit = {model / "config.json" / "copy": "Not a directory"}
    if Path("/dev/shm").is_dir():
        unfit[Path("/dev/shm/no/such/folder")] = "tmpfs"
    for folder, cause in unfit.items():
        flags = ["--backend", "cpu", "--ram", ram, "--weights-dir", folder]
        assert cause in plan(model, *flags)["cannot run"]
        assert cause in refusal("serve", REPO, "--port", 0, *flags, env=hub.env)
    assert hub.large_bytes < MIB


@needs_lavapipe
def test_less_vram_moves_experts_and_then_layers(tmp_path):
    model = make_tiny_model(tmp_path, "qwen35moe", num_experts=64)
    found = list(placements(model, env=environment(SERIAL_LAVAPIPE)))
    assert found[0] == "all on the GPU" and found[-1] == "4 of 4 layers on the CPU"
    assert found[2:6] == [f"the experts of {count} of 4 layers on the CPU" for count in (1, 2, 3, 4)]
    whole_layers = [int(re.match(r"(\d) of 4 layers", name)[1]) for name in found[6:]]
    assert whole_layers == sorted(whole_layers) and whole_layers[0] < 4
    line = refusal("serve", model, "--port", 0, "--vram", "1M", env=environment(SERIAL_LAVAPIPE))
    assert "--backend cpu" in line
    least = re.search(r"--vram (\w+)", line)[1]
    with serve(model, "--vram", least, "--log-format", "json", env=SERIAL_LAVAPIPE) as server:
        assert server.post("/v1/completions", REQUEST)["usage"]["completion_tokens"] == 8
        planned = logged_plan(server)
    assert planned["cpu_layers"] > 0 and planned_bytes(planned["gpu"]) <= planned["gpu"]["limit"]


def publish(hub, form, folder, tmp_path):
    """Returns the same model as a local path."""
    local = tmp_path / "local"
    if form in ("folder", "shards"):
        write_weights(shutil.copytree(folder, local), read_weights(folder), 3 if form == "shards" else 1)
        model = local
    else:
        local.mkdir()
        # A header that takes several requests, as one with a real vocabulary does.
        model = write_gguf(
            folder,
            local / "wide-F32.gguf",
            tensors_per_part=20 if form == "split" else 0,
            edit=lambda writer, _: writer.add_array("general.tags", ["tag"] * 30_000),
        )
    hub.publish(files_in(local))
    return model


@pytest.mark.parametrize("form", ["gguf", "split", "folder", "shards"])
def test_headers_are_enough_to_inspect_and_to_refuse(hub, wide_model, tmp_path, form):
    local = publish(hub, form, wide_model, tmp_path)
    flags = ["--backend", "cpu", "--ram", "300M"]
    remote = output("inspect", REPO, *flags, env=hub.env).splitlines()
    assert remote[1:] == output("inspect", local, *flags).splitlines()[1:]
    size = sum(len(content) for name, content in hub.revisions["main"].items() if name.endswith(("gguf", "tensors")))
    assert remote[0].startswith(f"to download    {size / MIB:.1f} MiB (")
    assert hub.large_bytes < 1.3 * MIB

    assert "does not fit" in refusal("serve", REPO, "--port", 0, "--ram", "140M", env=hub.env)
    assert "does not fit" in refusal("bench", REPO, "--ram", "140M", env=hub.env)
    assert hub.large_bytes < 4 * MIB
    assert sum(map(len, files_in(hub.cache).values())) < 0.1 * MIB


def test_a_model_that_fits_is_downloaded_and_served(hub, wide_gguf):
    hub.publish({wide_gguf.name: wide_gguf.read_bytes()})
    with serve(REPO, env=hub.env | {"HF_HUB_CACHE": str(hub.cache)}) as remote, serve(wide_gguf) as local:
        assert remote.post("/v1/completions", REQUEST)["choices"] == local.post("/v1/completions", REQUEST)["choices"]
    assert hub.large_bytes < wide_gguf.stat().st_size + 0.1 * MIB
    assert Path(inspect(REPO, env=hub.env | {"HF_HUB_OFFLINE": "1"})["path"]).name == wide_gguf.name


def test_a_refusal_offers_no_file_but_a_model(hub, wide_gguf):
    sizes = {"dflash-wide-Q8_0.gguf": 10 * MIB, "wide-imatrix.gguf": 9 * MIB, "unheard-of.gguf": MIB // 2}
    hub.publish({wide_gguf.name: wide_gguf.read_bytes()} | {name: bytes(size) for name, size in sizes.items()})
    line = refusal("serve", REPO + ":F32", "--port", 0, "--backend", "cpu", "--ram", "165M", env=hub.env)
    assert "a GGUF file at" in line and "-m " not in line


def test_a_refusal_names_the_largest_of_the_repositorys_files_that_fits(hub, wide_gguf):
    sizes = {"wide-BF16.gguf": 45, "wide-UD-Q6_K.gguf": 10, "wide-Q6_K.gguf": 9, "wide-Q2_K.gguf": 2, "mmproj.gguf": 11}
    hub.publish({wide_gguf.name: wide_gguf.read_bytes()} | {name: bytes(size * MIB) for name, size in sizes.items()})
    command = ["serve", REPO + ":F32", "--port", 0, "--backend", "cpu", "--ram", "165M"]
    assert f"-m {REPO}:UD-Q6_K (10.0 MiB)" in refusal(*command, env=hub.env)
    output("pull", REPO + ":F32", env=hub.env)
    assert f"-m {REPO}:UD-Q6_K (10.0 MiB)" in refusal(*command, env=hub.env | {"HF_HUB_OFFLINE": "1"})


def retyped(content):
    """With the embedding in TQ1_0."""
    at = content.index(b"token_embd.weight") + len(b"token_embd.weight") + 4 + 2 * 8
    return content[:at] + struct.pack("<I", 34) + content[at + 4 :]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (retyped, "TQ1_0"),
        (lambda content: content.replace(b"qwen35", b"mamba9", 1), "mamba9"),
        (lambda content: content[: 30 * MIB], "truncated"),
        (lambda content: b"<html>" + content, "not a GGUF file"),
    ],
)
def test_serve_downloads_nothing_that_cannot_run_but_pull_does(hub, wide_gguf, edit, cause):
    content = edit(wide_gguf.read_bytes())
    hub.publish({wide_gguf.name: content})
    line = refusal("serve", REPO, "--port", 0, env=hub.env)
    assert cause in line and REPO in line and str(hub.cache) not in line
    assert hub.large_bytes < 0.1 * MIB and blobs(hub) == []
    assert Path(output("pull", REPO, env=hub.env)).stat().st_size == len(content)


def test_parts_that_together_overfill_the_disk_are_refused(hub, wide_model, tmp_path):
    publish(hub, "split", wide_model, tmp_path)
    size = shutil.disk_usage(tmp_path).free * 3 // 4
    hub.list_entry = lambda name, content: tree_entry(name, content) | {"size": size}
    assert "HF_HUB_CACHE" in refusal("serve", REPO, "--port", 0, env=hub.env)
    assert hub.large_bytes < 1.3 * MIB and blobs(hub) == []


@pytest.mark.parametrize("server", ["ignores ranges", "drops connections"])
def test_headers_come_from_a_poor_server_too(hub, wide_model, tmp_path, server):
    local = publish(hub, "gguf", wide_model, tmp_path)
    if server == "ignores ranges":
        hub.honours_ranges = False
    else:
        hub.send_large = lambda body: body[:200_000]
    assert inspect(REPO, env=hub.env)["parameters"] == inspect(local)["parameters"]
    assert blobs(hub) == []


def test_rope_factors_are_fetched_with_the_header(hub, tmp_path):
    model = write_gguf(make("llama3-tied", tmp_path / "model"), tmp_path / "llama-F32.gguf")
    hub.publish({model.name: model.read_bytes()})
    assert inspect(REPO, env=hub.env)["architecture"] == "llama"
    assert hub.large_bytes < model.stat().st_size / 4


@pytest.mark.skipif(any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dri", "/dev/dxg"])), reason="there is a GPU")
def test_a_machine_without_a_gpu_is_told_so_once(tiny_model):
    with serve(tiny_model, "--backend", "auto") as server:
        assert re.findall(r".*(?:GPU|CUDA|Vulkan).*", server.log()) == re.findall(r".* device .*", server.log())
        assert server.log().count("(no GPU was found)") == 1
    assert "CUDA" in refusal("serve", tiny_model, "--port", 0, "--backend", "cuda")
