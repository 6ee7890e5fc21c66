#!/usr/bin/env python3
"""Time the parsing, templating and tokenising of an agent's long conversation, at 100,000 tokens and ten times that.

Usage: conversation.py 'build/reprise serve -m MODEL --port {port}'

The text is this repository's source, as tool results. Requests go to count_tokens, which does all but run the model.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from race import Server, started

ROOT = Path(__file__).parents[1]
RESULT_CHARACTERS, TOOLS, RUNS = 1200, 20, 5


def steps() -> Iterator[list[dict[str, Any]]]:
    text = "".join(path.read_text() for part in ("server", "engine") for path in sorted((ROOT / part).rglob("*.cpp")))
    for start in cycle(range(0, len(text), RESULT_CHARACTERS)):
        thought = {"type": "thinking", "thinking": "I should read the next part before I change anything."}
        call = {"type": "tool_use", "id": str(start), "name": "tool_0", "input": {"path": "a.cpp", "offset": start}}
        result = {"type": "tool_result", "tool_use_id": str(start), "content": text[start : start + RESULT_CHARACTERS]}
        yield [{"role": "assistant", "content": [thought, call]}, {"role": "user", "content": [result]}]


def conversation(count: int) -> dict[str, Any]:
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "offset": {"type": "integer"}}}
    tools = [{"name": f"tool_{i}", "description": "Reads a file. " * 20, "input_schema": schema} for i in range(TOOLS)]
    history = [message for step in islice(steps(), count) for message in step]
    return {"tools": tools, "messages": [{"role": "user", "content": "Review the code."}, *history]}


def cpu_seconds(server: Server) -> float:
    process_clock = ~server.pid << 3 | 2  # what clock_getcpuclockid gives on Linux
    return time.clock_gettime(process_clock)


def count_tokens(server: Server, body: dict[str, Any]) -> tuple[float, int]:
    start = cpu_seconds(server)
    with server.post(body, "/v1/messages/count_tokens") as reply:
        tokens: int = json.load(reply)["input_tokens"]
    return cpu_seconds(server) - start, tokens


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    with started(sys.argv[1]) as server:
        per_step = count_tokens(server, conversation(200))[1] / 200
        for wanted in 100_000, 1_000_000:
            body = conversation(round(wanted / per_step))
            seconds, tokens = sorted(count_tokens(server, body) for _ in range(RUNS))[RUNS // 2]
            print(f"{tokens} tokens in {len(body['messages'])} messages: {1000 * seconds:.0f} ms of the server's CPU")
