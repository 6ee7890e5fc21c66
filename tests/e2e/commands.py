"""Runs Reprise's short-lived commands, and the weights probe."""

import subprocess

import gguf
import numpy as np

from server import REPRISE, environment


def run(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 60, "env": environment()} | options
    return subprocess.run([REPRISE, *map(str, arguments)], **options)


def output(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def refusal(*arguments, **options):
    """The single line with which a command must fail."""
    result = run(*arguments, **options)
    assert result.returncode == 1, (result.returncode, result.stdout, result.stderr)
    (line,) = result.stderr.splitlines()
    return line


def inspect(model, *flags, **options):
    """The rows of `reprise inspect`, by their labels."""
    lines = output("inspect", "-m", model, *flags, **options).splitlines()
    return {line[:15].strip(): line[15:] for line in lines}


def probe(*arguments, stdin=b"", check=True):
    command = [REPRISE.with_name("probe_weights"), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=60)
    assert not check or result.returncode == 0, result.stderr
    return result


def loaded_matrix(model, name, shape, quantize=""):
    """A matrix's type, and its values as the gguf package decodes them."""
    result = probe("matrix", model, name, *shape, quantize)
    kind = gguf.GGMLQuantizationType[result.stderr.decode().split()[0]]
    return kind.name, gguf.dequantize(np.frombuffer(result.stdout, np.uint8).reshape(shape[0], -1), kind)
