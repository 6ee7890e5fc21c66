#!/usr/bin/env python3
"""Compare Reprise's and llama.cpp's KL divergence from an F32 model, on the same quantised files.

    accuracy.py --llama LLAMA_CPP_BIN_FOLDER --text prose.txt model-f32.gguf

llama-perplexity records the F32 model's distributions and reports its own divergence from them.
Reprise's is computed from the same record, by the same rule. Needs numpy, and `./run test` for the probe.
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


def our_divergence(model: Path, tokens: NDArray[np.int32], truth: NDArray[np.float32]) -> float:
    lines = "\n".join(" ".join(map(str, chunk)) for chunk in tokens)
    raw = subprocess.run([PROBE, model], input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout
    ours = np.frombuffer(raw, np.float32).reshape(truth.shape)
    return float(np.sum(np.exp(truth) * (truth - ours), where=truth > FLOOR, dtype=np.float64) / len(truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", default="8", help="of 512 tokens")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        record, quantized = Path(folder, "record"), Path(folder, "model.gguf")
        perplexity = (args.llama / "llama-perplexity", "-c", "512", "-b", "512", "--kl-divergence-base", record)
        output_of(
            *perplexity,
            "-m",
            args.model,
            "-f",
            args.text,
            "--chunks",
            args.chunks,
            "-ctk",
            "f32",
            "-ctv",
            "f32",
            "-fa",
            "off",
        )
        tokens, truth = read_record(record)
        print(f"{'':8}{'Reprise':>12}{'llama.cpp':>12}{'ratio':>8}")
        for kind in args.types:
            output_of(args.llama / "llama-quantize", args.model, quantized, kind)
            # Its last lines are sometimes lost at exit, so read the running mean from the table of chunks.
            report = output_of(*perplexity, "-m", quantized, "--kl-divergence")
            theirs = float(re.findall(rf"^ *{len(tokens)} +(?:\S+ ± +\S+ +){{2}}(\S+) ±", report, re.MULTILINE)[0])
            ours = our_divergence(quantized, tokens, truth)
            print(f"{kind:8}{ours:12.6f}{theirs:12.6f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
