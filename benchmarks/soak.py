#!/usr/bin/env python3
"""Soak a server of its own, on loopback, with clients that finish, leave, stall and send bad requests.

    standin.py qwen35-tiny tiny.gguf --type Q8_0
    soak.py tiny.gguf --minutes 30

It exits with 1 unless every completed reply equals its solo run, every status is the expected one or 429, /health
always answers within 100 ms, memory is flat, nothing is left running, and SIGTERM ends the server with 0.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from soak_requests import COMPLETIONS, Request, bad_requests, comparable, seeded_requests

ROOT = Path(__file__).parents[1]
KEYS = ["first", "second", "third"]
BURST_SECONDS = 20  # this often, all waiting clients send at once and overflow the queue
HEALTH_SECONDS = 0.1
MEMORY_GROWTH = 1.05  # from the second quarter of the run to the last


class Server(NamedTuple):
    port: int
    pid: int

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    @contextlib.contextmanager
    def ask(self, path: str, body: bytes | None = None, key: str = KEYS[0]) -> Iterator[http.client.HTTPResponse]:
        with self.connect() as connection:
            connection.request("POST" if body else "GET", path, body, {"X-Api-Key": key})
            with connection.getresponse() as response:
                yield response

    def status(self) -> Any:
        with self.ask("/status") as response:
            return json.load(response)

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * 4096 / 2**20

    def threads(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/task").iterdir()))


@contextlib.contextmanager
def started(program: Path, model: str, log: Path, flags: str) -> Iterator[Server]:
    template = ROOT / "tests/e2e/templates/thinking.jinja"  # stand-ins' own has no tools
    command = [str(program), "serve", "-m", model, "--chat-template", str(template), *flags.split()]
    command += ["--port", "0", "--threads", "1", "--context", "4096", "--api-key", "\n".join(KEYS)]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            while not (address := re.search(r"Serving .*:(\d+)\n", log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield Server(int(address[1]), process.pid)
            process.terminate()
            if process.wait(60) != 0:
                sys.exit(f"FAILED: the server exited with {process.returncode}")
        finally:
            process.kill()


def run_alone(server: Server, request: Request) -> list[Any]:
    with server.ask(request.path, json.dumps(request.body).encode()) as response:
        reply = response.read()
    events = comparable(reply, request.body["stream"] and response.status == 200)
    if response.status != 200 or any(event.get("error") for event in events):
        sys.exit(f"FAILED: {request} got {reply!r}")
    return events


class Crowd:
    """Each way to behave returns a word for how it went, which begins with FAILED if that was wrong."""

    def __init__(self, server: Server, solo: list[tuple[Request, list[Any]]], pause: float, end: float) -> None:
        self.server, self.solo, self.pause, self.end = server, solo, pause, end
        self.bad = bad_requests()
        self.outcomes: Counter[str] = Counter()
        self.lock = threading.Lock()

    def complete(self, rng: random.Random, stall: float = 0) -> str:
        request, expected = rng.choice(self.solo)
        body = request.body | {"cache_salt": rng.choice(["", "", "", str(rng.random())])}
        with self.server.ask(request.path, json.dumps(body).encode(), rng.choice(KEYS)) as response:
            time.sleep(stall)
            reply = response.read()
        if response.status != 200:
            return "overloaded" if response.status == 429 else f"FAILED: status {response.status}, {reply!r}"
        same = comparable(reply, request.body["stream"]) == expected
        return "equal" if same else f"FAILED: differs from its solo run, {request}"

    def read_late(self, rng: random.Random) -> str:
        return self.complete(rng, stall=rng.uniform(1, 20))

    def leave(self, rng: random.Random) -> str:
        request = rng.choice(self.solo)[0]
        endless = Request(COMPLETIONS, {"prompt": "Go", "max_tokens": 4000, "ignore_eos": True, "stream": True})
        path, body = rng.choice([request, request, endless])
        with self.server.connect() as connection:
            connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {rng.choice(KEYS)}"})
            time.sleep(rng.uniform(0, 0.05))
        return "left"

    def stall(self, rng: random.Random) -> str:
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nX-Api-Key: {KEYS[0]}\r\nContent-Length: 900000\r\n\r\n".encode()
        with socket.create_connection(("127.0.0.1", self.server.port), timeout=120) as connection:
            connection.sendall(rng.choice([b"", head[:30], head, head + b" " * 500_000]))
            time.sleep(rng.uniform(1, 15))
        return "stalled"

    def send_bad(self, rng: random.Random) -> str:
        path, body, status = rng.choice(self.bad)
        with self.server.ask(path, body) as response:
            reply = response.read()
        if response.status == 429:
            return "overloaded"
        return "refused" if response.status == status else f"FAILED: status {response.status} for {status}, {reply!r}"

    def scrape(self, rng: random.Random) -> str:
        path = rng.choice(["/metrics", "/status", "/v1/models"])
        with self.server.ask(path) as response:
            return "scraped" if response.status == 200 and response.read() else f"FAILED: {path} {response.status}"

    def client(self, number: int) -> None:
        rng = random.Random(number)
        ways = {self.complete: 60, self.read_late: 5, self.leave: 15, self.stall: 5, self.send_bad: 10, self.scrape: 5}
        while time.monotonic() < self.end:
            time.sleep(min(rng.expovariate(1 / self.pause), BURST_SECONDS - time.monotonic() % BURST_SECONDS))
            way = rng.choices(list(ways), list(ways.values()))[0]
            try:
                outcome = way(rng)
            except (OSError, ValueError, http.client.HTTPException) as error:
                outcome = f"FAILED: {way.__name__}, {error!r}"
            with self.lock:
                self.outcomes[outcome] += 1


def watch(server: Server, end: float) -> tuple[list[float], list[float]]:
    """The seconds that each /health took, and the memory at that time. It has a process to itself."""
    delays, memory = [], []
    while (start := time.monotonic()) < end:
        with server.ask("/health") as response:
            delays.append(time.monotonic() - start if response.status == 200 else float("inf"))
        memory.append(server.resident_mib())
        time.sleep(0.2)
    return delays, memory


def soak(server: Server, solo: list[tuple[Request, list[Any]]], options: argparse.Namespace) -> bool:
    threads = server.threads()
    crowd = Crowd(server, solo, options.pause, time.monotonic() + 60 * options.minutes)
    with ProcessPoolExecutor(1) as watcher:
        watching = watcher.submit(watch, server, crowd.end)
        with ThreadPoolExecutor(options.clients) as clients:
            list(clients.map(crowd.client, range(options.clients)))
        delays, memory = watching.result()
    time.sleep(3)
    extra_threads = server.threads() - threads
    status = server.status()
    left = [status["slots"]["busy"], status["queue"]["waiting"], status["memory"]["running_bytes"], extra_threads]
    quarter = len(memory) // 4
    mib = [round(statistics.median(memory[i * quarter : (i + 1) * quarter]), 1) for i in range(4)]
    median, worst = 1000 * statistics.median(delays), 1000 * max(delays)

    for outcome, count in crowd.outcomes.most_common():
        print(f"{count:8} {outcome[:400]}")
    print(f"engine: {status['totals']}")
    verdicts = {
        "replies and statuses": not any(outcome.startswith("FAILED") for outcome in crowd.outcomes),
        f"/health, {len(delays)} times: median {median:.1f} ms, worst {worst:.1f} ms": max(delays) < HEALTH_SECONDS,
        f"median MiB in each quarter: {mib}, peak {max(memory):.1f}": mib[3] <= mib[1] * MEMORY_GROWTH,
        f"slots, queue, bytes and threads left in use: {left}": not any(count > 0 for count in left),
    }
    for claim, holds in verdicts.items():
        print("ok    " if holds else "FAILED", claim)
    return all(verdicts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--pause", type=float, default=8, help="mean seconds between a client's requests (default: 8)")
    parser.add_argument("--program", type=Path, default=ROOT / "build/reprise")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        with started(options.program, options.model, log, "--slots 1 --cache-ram 0 --draft off") as server:
            solo = [(request, run_alone(server, request)) for request in seeded_requests(8)]
        # Small enough that the queue, the cache and the folder all overflow.
        flags = f"--slots 8 --queue 16 --cache-ram 128M --cache-dir {folder}/cache --cache-dir-size 64M"
        with started(options.program, options.model, log, flags + " --cache-dir-rate 8M") as server:
            try:
                passed = soak(server, solo, options)
            finally:
                print(*re.findall(r".* (?:warning|error|critical)\b.*\n", log.read_text())[:20], sep="", end="")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
