#!/usr/bin/env python3
"""Time f16 and q8 pages on one CPU thread, by the server's CPU time, which other programs disturb little. For Linux.

Reads one prompt of random tokens, and then decodes after it from the cache. Decoding is the median of three rounds.
"""

import argparse
import os
import random
import shlex
import statistics
from pathlib import Path

from race import Server, random_tokens, started

DECODED = 64


def cpu_seconds(server: Server, prompt: list[int], count: int) -> float:
    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    before = ticks()
    server.seconds(prompt, count)
    return (ticks() - before) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--depth", type=int, default=4096)
    parser.add_argument("--reprise", default="build/reprise")
    options = parser.parse_args()
    prompt = random_tokens(random.Random(1), options.depth)
    serve = shlex.join([options.reprise, "serve", "-m", options.model, "--port", "{port}"])
    print(f"{'tok/s':6}{'prompt':>10}{'decode':>10}")
    for kv_type in "f16", "auto", "q8":
        with started(f"{serve} --backend cpu --threads 1 --draft off --kv-type {kv_type}") as server:
            reading = cpu_seconds(server, prompt, 1)
            decoding = statistics.median(cpu_seconds(server, prompt, DECODED) for _ in range(3))
        print(f"{kv_type:6}{options.depth / reading:10.0f}{DECODED / decoding:10.1f}", flush=True)


if __name__ == "__main__":
    main()
