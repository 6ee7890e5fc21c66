"""Starts servers on GPUs that are software, and checks which kernels served their requests."""

import contextlib
import re

from helpers.marks import needs_emulator, needs_lavapipe
from helpers.server import REPRISE, SERIAL_LAVAPIPE, serve

SOFTWARE_GPUS = {
    "vulkan": SERIAL_LAVAPIPE,
    "sm_80": {"REPRISE_BACKEND": "cuda", "REPRISE_DEVICE": "0"},
    "sm_90": {"REPRISE_BACKEND": "cuda", "REPRISE_DEVICE": "1"},
}
PORTABLE = r"matmul_\w+|experts_(floats_)?(one|many)\w*|attend(_q8)?"


def marks_for(device):
    return [needs_lavapipe if device == "vulkan" else needs_emulator] if device in SOFTWARE_GPUS else []


def for_matrix_units(family):
    """Settings of a tiny model with which matrix units take all of its products and its attention."""
    if family == "rwkv7":
        return {"ranks": {"w": 64, "a": 32, "v": 32, "g": 64}}
    if family == "rwkv4":
        return {"intermediate_size": 128}
    return {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1}


def kernels_of_requests(server, pattern):
    """On these devices a step is recorded when it first runs. What the self-check ran comes before this line."""
    log = server.log().partition("Serving ")[2]
    names = {name for line in re.findall(r"(?m)^Recorded (.*)", log) for name in line.split()}
    return set(filter(re.compile(pattern).fullmatch, names))


@contextlib.contextmanager
def serve_on(device, model, *flags, attends):
    """Unless `flags` has --exact, matrix units must run every product, and attention if the GPU `attends`."""
    program = REPRISE.with_name("probe_emulated_server")
    with serve(model, *flags, env=SOFTWARE_GPUS[device], program=program) as server:
        on_units = "--exact" not in flags
        assert (" with matrix units" if on_units else " with portable kernels") in server.log(), server.log()
        yield server
        assert bool(kernels_of_requests(server, PORTABLE)) != on_units, kernels_of_requests(server, PORTABLE)
        assert bool(kernels_of_requests(server, r"\w+_matmul\w*")) == on_units
        if attends:
            assert bool(kernels_of_requests(server, r"\w+_attend\w*")) == on_units
