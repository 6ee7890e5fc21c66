#!/usr/bin/env python3
"""Race Reprise against ik_llama.cpp and llama.cpp on the models of docs/performance.md, and print its table.

    table.py --ik IK/llama-server --llama LLAMA/llama-server --models FOLDER

Stand-ins that FOLDER lacks are written there. Run nothing else meanwhile.
"""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ceiling import ROOT, Costs, Machine
from race import WORKLOADS, race, sized, times_better
from standin import MIXES

BRIEF = ["prefill-512", "decode-1", "decode-8"]
LONG = ["prefill-13000", "deep-13000", "memory-13000"]
FULL = ["start", "prefill-40", "prefill-512", "decode-1", *LONG, "decode-3", "decode-8", "decode-16"]
PLANS = {
    "qwen35-0.8b-Q4_K_M": FULL,
    "qwen35-2b-Q4_K_M": FULL,
    "qwen35-0.8b-BF16": BRIEF,
    "rwkv7-0.4b-Q8_0": ["prefill-512", "decode-1", "decode-16"],
    "qwen35-0.8b-Q4_0": BRIEF,
    "qwen35-0.8b-Q8_0": BRIEF,
    "qwen35-0.8b-Q2_K": BRIEF,
    "qwen35-0.8b-Q3_K_M": BRIEF,
    "qwen35-0.8b-IQ3_S": BRIEF,
    "qwen35-4b-Q4_K_M": BRIEF,
    "qwen35moe-8-layers-Q4_K_M": BRIEF,
}
SERVERS = ["Reprise", "ik", "ik -rtr", "llama.cpp"]


@dataclass
class Row:
    workload: str
    unit: str
    figures: dict[str, float]

    def lead(self) -> float:
        ours, *peers = self.figures.values()
        return times_better(self.unit, ours, peers)

    def ceiling(self, costs: Costs, machine: Machine) -> float | None:
        kind, size = kind_and_size(self.workload)
        if kind == "prefill":
            return costs.prefill(machine)
        if kind == "deep":
            return costs.decode(machine, 1, size)
        return costs.decode(machine, size) if kind == "decode" else None


def kind_and_size(workload: str) -> tuple[str, int]:
    kind, _, size = workload.partition("-")
    return kind, int(size) if size.isdigit() else 0


def streams_of(workload: str) -> int:
    kind, size = kind_and_size(workload)
    return size if kind == "decode" else 1


def commands(args: argparse.Namespace, model: Path, workloads: list[str]) -> dict[str, str]:
    """Defaults, except that a peer gets just the slots and context that it needs, since idle ones slow it."""
    slots = streams_of(workloads[0])
    context = max(4096, 256 * slots, *(kind_and_size(name)[1] + 512 for name in workloads))
    shared = f"-m {model} --port {{port}}"
    peer = f"{shared} -t {args.threads} -np {slots} -c {context}"
    ours = f"{args.reprise} serve {shared} --threads {args.threads} --backend cpu --cpu-isa {args.isa}"
    lines = [ours, f"{args.ik} {peer}", f"{args.ik} {peer} -rtr", f"{args.llama} {peer}"]
    # ik has no RWKV, and aborts with 32 streams.
    with_ik = "rwkv" not in model.name and slots < 32
    return {name: line for name, line in zip(SERVERS, lines, strict=True) if with_ik or not name.startswith("ik")}


def heats(servers: dict[str, str], model: Path) -> list[dict[str, str]]:
    """The servers take turns if memory holds them all, and otherwise run one after another."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fit = len(servers) * model.stat().st_size < memory
    return [servers] if fit else [{name: command} for name, command in servers.items()]


def write_standin(model: Path, llama_quantize: Path) -> None:
    shape, _, kind = model.stem.rpartition("-")
    standin = [sys.executable, str(ROOT / "benchmarks/standin.py"), shape]
    if kind in MIXES:
        subprocess.run([*standin, model, "--type", kind], check=True)
        return
    with tempfile.NamedTemporaryFile(dir=model.parent) as source:
        subprocess.run([*standin, source.name, "--type", "F16"], check=True)
        subprocess.run([llama_quantize, source.name, model, kind], check=True, stdout=sys.stderr)


def measure(args: argparse.Namespace, model: Path, plan: list[str]) -> Iterator[Row]:
    for _, group in itertools.groupby(plan, streams_of):
        workloads = {name: WORKLOADS.get(name) or sized(name) for name in group}
        figures: dict[str, dict[str, float]] = {}
        for heat in heats(commands(args, model, list(workloads)), model):
            with contextlib.redirect_stdout(sys.stderr):
                for name, row in race(heat, workloads, args.rounds, args.seed).items():
                    figures.setdefault(name, {}).update(row)
        yield from (Row(name, unit, figures[name]) for name, (unit, _) in workloads.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ik", required=True)
    parser.add_argument("--llama", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--reprise", default=ROOT / "build/reprise")
    parser.add_argument("--only", nargs="+", default=list(PLANS), help="stand-ins, or other files in FOLDER less .gguf")
    parser.add_argument("--workloads", nargs="+", help="in place of each model's own")
    parser.add_argument("--isa", choices=["auto", "avx2"], default="auto", help="for avx2, name peers built to match")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    march = "haswell" if args.isa == "avx2" else "native"
    print(f"| Model | Work | {' | '.join(SERVERS)} | Lead | Of the ceiling |\n|---|---|{'--:|' * (len(SERVERS) + 2)}")
    for name in args.only:
        model = args.models / f"{name}.gguf"
        if not model.exists():
            write_standin(model, Path(args.llama).with_name("llama-quantize"))
        costs = Costs(model)
        machine = Machine.measure(march)  # for each model, as a shared machine's ceilings drift
        print(name, machine, file=sys.stderr)
        for row in measure(args, model, args.workloads or PLANS.get(name, BRIEF)):
            cells = [f"{row.figures[s]:,.{int(row.figures[s] < 100)}f}" if s in row.figures else "" for s in SERVERS]
            ceiling = row.ceiling(costs, machine)
            share = f"{row.figures['Reprise'] / ceiling:.0%}" if ceiling else ""
            line = [name, f"`{row.workload}`, {row.unit}", *cells, f"{row.lead():.2f}x", share]
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
