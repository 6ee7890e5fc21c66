#!/usr/bin/env python3
"""How much a JSON schema slows decoding, in percent. Takes the flags of race.py.

    schema.py --server 'ours=build/reprise serve -m standin.gguf --port {port} --draft off --cache-ram 0'

Each round decodes as many tokens without the schema and with it, whose compilation counts too. Its values are short, so
the mask changes at most tokens. Turn drafts off, since JSON is easier to guess than random text. The cpu rows compare
the server's processor time, which with `--threads 1` holds on a busy machine too.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from race import Server, Tokens, main

FIELDS = {
    "name": {"type": "string", "maxLength": 24},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["author", "editor", "reader"]},
    "joined": {"type": "string", "format": "date"},
    "tags": {"type": "array", "items": {"type": "string", "pattern": "^[a-z]{2,12}$"}, "maxItems": 3},
}
PERSON = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
PEOPLE = {"type": "array", "items": PERSON, "minItems": 50}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "people", "schema": PEOPLE}}}


def wall_clock(_server: Server) -> float:
    return time.perf_counter()


def cpu_clock(server: Server) -> float:
    user, system = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return int(user) + int(system)


def slowdown(streams: int, count: int, clock: Callable[[Server], float]) -> Callable[[Server, Tokens], float]:
    def run(server: Server, tokens: Tokens) -> float:
        def timed(**options: Any) -> float:
            prompts = [tokens(4) for _ in range(streams)]
            began = clock(server)
            with ThreadPoolExecutor(streams) as pool:
                list(pool.map(lambda prompt: server.seconds(prompt, count, **options), prompts))
            return clock(server) - began

        server.seconds(tokens(4), 1, **FORMAT)  # the first schema waits for the vocabulary to be indexed
        first, plain, last = timed(**FORMAT), timed() + timed(), timed(**FORMAT)  # this order cancels drift
        return 100 * ((first + last) / plain - 1)

    return run


if __name__ == "__main__":
    workloads = {
        f"{name}-{streams}": ("%", slowdown(streams, count, clock))
        for name, clock in (("wall", wall_clock), ("cpu", cpu_clock))
        for streams, count in ((1, 96), (8, 48))
    }
    main(workloads, __doc__)
