"""The requests that soak.py sends, and the form in which it compares replies."""

import json
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
WORDS = ["the", "a", "state", "log", "replay", "token", "cache", "turn", "é", "水", "🙂", "<|im_end|>", "\n"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
# These differ between two runs of one request.
VOLATILE = {"id", "call_id", "item_id", "created", "created_at", "completed_at", "sequence_number", "usage", "timings"}
HEARTBEATS = {"ping", "response.in_progress"}

Body = dict[str, Any]


class Request(NamedTuple):
    path: str
    body: Body


def conversation(rng: random.Random) -> list[Body]:
    """One of a few that begin alike, cut after a question and sometimes edited there."""
    script = random.Random(rng.randrange(6))
    roles = ["user", "assistant"] * 4
    turns = [{"role": role, "content": " ".join(script.choices(WORDS, k=script.randint(2, 12)))} for role in roles]
    turns = turns[: rng.choice([1, 3, 5, 7])]
    turns[-1]["content"] += rng.choice(["", "", " Why?"])
    return turns


def kinds(rng: random.Random) -> Iterator[Request]:
    def chat(**fields: Any) -> Request:
        return Request(CHAT, {"messages": conversation(rng), "max_tokens": length} | fields)

    def response(**fields: Any) -> Request:
        return Request(RESPONSES, {"input": conversation(rng), "max_output_tokens": length} | fields)

    def message(**fields: Any) -> Request:
        return Request(MESSAGES, {"messages": conversation(rng), "max_tokens": length} | fields)

    length = rng.randint(16, 48)
    tokens = rng.choices(range(256), k=rng.randint(1, 200))
    function = {"name": "forecast", "parameters": SCHEMA}
    output_format = {"name": "trip", "schema": SCHEMA}
    direct = {"chat_template_kwargs": {"enable_thinking": False}}

    yield Request(COMPLETIONS, {"prompt": tokens, "max_tokens": length, "logprobs": 2})
    yield Request(COMPLETIONS, {"prompt": [tokens[:9], tokens[:30]], "max_tokens": 2, "echo": True, "logprobs": 1})
    yield Request(COMPLETIONS, {"prompt": "a b " * 20, "max_tokens": length, "logit_bias": {"7": 100}})  # drafts
    yield chat(logprobs=True, top_logprobs=2)
    yield chat(stop=["e", "th"], presence_penalty=1)
    yield chat(n=3, max_tokens=12)
    yield chat(response_format={"type": "json_schema", "json_schema": output_format}, **direct)
    yield chat(tools=[{"type": "function", "function": function}], tool_choice="required", max_tokens=128, **direct)
    yield response(instructions="Be brief.")
    yield response(text={"format": {"type": "json_schema"} | output_format}, tools=[{"type": "function"} | function])
    yield message(system="Be brief.")
    yield message(tools=[{"name": "forecast", "input_schema": SCHEMA}], tool_choice={"type": "any"}, max_tokens=128)


def seeded_requests(rounds: int) -> list[Request]:
    rng = random.Random(0)
    samplings: list[Body] = [{}, {"temperature": 0}, {"top_k": 20}, {"top_p": 0.8}]
    return [
        Request(path, body | rng.choice(samplings) | {"seed": rng.randrange(1000), "stream": turn % 2 == 0})
        for turn in range(rounds)
        for path, body in kinds(rng)
    ]


def bad_requests() -> list[tuple[str, bytes, int]]:
    """Each with the status that it must get."""
    hello = {"messages": [{"role": "user", "content": "hi"}]}
    broken_schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"$ref": "#/nowhere"}}}
    invalid: list[tuple[str, Body]] = [
        (CHAT, hello | {"top_p": 2}),
        (CHAT, hello | {"n": 100_000}),
        (CHAT, hello | {"response_format": broken_schema}),
        (CHAT, {"messages": [{"role": "user", "content": "many words " * 200_000}]}),
        (COMPLETIONS, {"prompt": [-1]}),
        (RESPONSES, {"input": 7}),
        (MESSAGES, {"messages": [{"role": "nobody"}]}),
    ]
    return [(path, json.dumps(body).encode(), 400) for path, body in invalid] + [
        (CHAT, b'{"messages": [', 400),
        (CHAT, b"[" * 10_000, 400),
        (COMPLETIONS, b'{"prompt": "\xff"}', 400),
        ("/v1/nothing", b"{}", 404),
        ("/v1/models", b"{}", 405),
    ]


def comparable(reply: bytes, streamed: bool) -> list[Any]:
    """A reply's events, or the reply as one, without what may differ, and with each choice's events together."""

    def read(text: bytes) -> Any:
        return json.loads(text, object_hook=lambda item: {k: v for k, v in item.items() if k not in VOLATILE})

    if not streamed:
        return [read(reply)]
    lines = [line.removeprefix(b"data: ") for line in reply.split(b"\n") if line.startswith(b"data: {")]
    events = [event for event in map(read, lines) if event.get("type") not in HEARTBEATS]
    return sorted(events, key=lambda event: [choice["index"] for choice in event.get("choices", [])])
