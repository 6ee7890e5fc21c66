#!/usr/bin/env python3
"""Compare Reprise's and llama.cpp's KL divergence from an F32 model, on the same quantised files.

    accuracy.py --llama LLAMA_CPP_BIN_FOLDER --text prose.txt model-f32.gguf

llama-perplexity records the F32 model's distributions and reports its own divergence from them.
Reprise's is computed from the same record, by the same rule. Needs numpy, and `./run test` for the probe.

With --kv, each program's 8-bit keys and values are compared with its own f16 ones, by that rule, in 4,096 tokens.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PROBE = Path(__file__).parents[1] / "build" / "probe_logprobs"
FLOOR = -16  # the record holds nothing lower


def output_of(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ).stdout


def read_record(path: Path) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """The chunks of tokens, and the log-probabilities over each chunk's second half."""
    length, vocab, chunks = map(int, np.fromfile(path, np.int32, 3, offset=8))
    tokens = np.fromfile(path, np.int32, chunks * length, offset=20)
    row = np.dtype([("scale", "f4"), ("lowest", "f4"), ("levels", "u2", vocab + vocab % 2)])
    rows = np.fromfile(path, row, offset=20 + tokens.nbytes)
    return tokens.reshape(chunks, length), rows["levels"][:, :vocab] * rows["scale"][:, None] + rows["lowest"][:, None]


def our_logprobs(model: Path, tokens: NDArray[np.int32], kv_type: str = "auto") -> NDArray[np.float32]:
    lines = "\n".join(" ".join(map(str, chunk)) for chunk in tokens)
    raw = subprocess.run([PROBE, model, kv_type], input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(raw, np.float32).reshape(len(tokens) * (tokens.shape[1] // 2 - 1), -1)


def divergence(truth: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    rows = zip(truth, other, strict=True)
    return float(np.mean([np.sum(np.exp(p) * (p - q), where=p > FLOOR, dtype=np.float64) for p, q in rows]))


class Peer:
    """llama-perplexity, with its record of the model's distributions under the flags that it is made with."""

    def __init__(self, args: argparse.Namespace, record: Path, length: int, *flags: str) -> None:
        self.command = (args.llama / "llama-perplexity", "-c", str(length), "-b", "512", "--kl-divergence-base", record)
        chunks = str(args.chunks or 4096 // length)
        output_of(*self.command, "-m", args.model, "-f", args.text, "--chunks", chunks, *flags)
        self.tokens, self.truth = read_record(record)

    def divergence(self, model: Path, *flags: str) -> float:
        # Its last lines are sometimes lost at exit, so read the running mean from the table of chunks.
        report = output_of(*self.command, "-m", model, "--kl-divergence", *flags)
        return float(re.findall(rf"^ *{len(self.tokens)} +(?:\S+ ± +\S+ +){{2}}(\S+) ±", report, re.MULTILINE)[0])


def print_row(name: str, ours: float, theirs: float) -> None:
    print(f"{name:8}{ours:12.6f}{theirs:12.6f}{ours / theirs:8.2f}", flush=True)


def compare_weights(args: argparse.Namespace, folder: Path) -> None:
    peer = Peer(args, folder / "record", 512, "-ctk", "f32", "-ctv", "f32", "-fa", "off")
    quantized = folder / "model.gguf"
    for kind in args.types:
        output_of(args.llama / "llama-quantize", args.model, quantized, kind)
        print_row(kind, divergence(peer.truth, our_logprobs(quantized, peer.tokens)), peer.divergence(quantized))


def compare_kv(args: argparse.Namespace, folder: Path) -> None:
    peer = Peer(args, folder / "record", 4096, "-fa", "on")
    ours = divergence(our_logprobs(args.model, peer.tokens, "f16"), our_logprobs(args.model, peer.tokens, "q8"))
    print_row("q8 KV", ours, peer.divergence(args.model, "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", type=int, help="8 of 512 tokens by default, or with --kv one of 4,096")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"])
    parser.add_argument("--kv", action="store_true", help="compare KV types, on a text of 8,192 tokens or more")
    args = parser.parse_args()
    print(f"{'':8}{'Reprise':>12}{'llama.cpp':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        (compare_kv if args.kv else compare_weights)(args, Path(folder))


if __name__ == "__main__":
    main()
