#!/usr/bin/env python3
"""Race servers where drafts win and where they cannot, with a trained chat model. Takes the flags of race.py.

Rewriting starts each reply with the file's first line, so that even a small model keeps to the task. Each round takes
another module of Python's library, so that no server has seen the text before. Prose is sampled, since greedy text
loops and flatters drafts.
"""

import importlib
import inspect
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from race import Server, Tokens, main

MODULES = ["bisect", "queue", "shlex", "netrc", "fnmatch", "sched", "glob", "graphlib", "filecmp", "linecache"]
TOPICS = ["a lighthouse keeper", "the history of tea", "why leaves change colour", "a journey by night train"]
FILE_CHARACTERS, REWRITE_TOKENS = 2000, 320

unseen_modules: dict[Server, Iterator[str]] = defaultdict(lambda: itertools.cycle(MODULES))


def chat(request: str) -> str:
    return f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"


def rewrite(server: Server, _tokens: Tokens) -> float:
    """Tokens a second from the first token to the last."""
    source = inspect.getsource(importlib.import_module(next(unseen_modules[server])))[:FILE_CHARACTERS]
    request = f"```python\n{source}\n```\nWrite this file again, and mend any spelling mistakes in its comments."
    prompt = chat(request) + "```python\n" + source.splitlines(keepends=True)[0]
    body = {"prompt": prompt, "max_tokens": REWRITE_TOKENS, "temperature": 0, "ignore_eos": True, "stream": True}
    with server.post(body) as reply:
        times = [time.perf_counter() for line in reply if line.startswith(b"data: {")]
    return (REWRITE_TOKENS - 1) / (times[-1] - times[0])


def prose(streams: int, count: int) -> Callable[[Server, Tokens], float]:
    def run(server: Server, tokens: Tokens) -> float:
        def write(seed: int) -> int:
            prompt = chat(f"Write a long story about {TOPICS[seed % len(TOPICS)]}.")
            return int(server.complete(prompt, count, temperature=0.8, seed=seed)["usage"]["completion_tokens"])

        start = time.perf_counter()
        with ThreadPoolExecutor(streams) as pool:
            return sum(pool.map(write, tokens(streams))) / (time.perf_counter() - start)

    return run


if __name__ == "__main__":
    workloads = {"rewrite": rewrite, "prose-1": prose(1, 256), "prose-8": prose(8, 128), "prose-32": prose(32, 96)}
    main({name: ("tok/s", run) for name, run in workloads.items()}, __doc__)
