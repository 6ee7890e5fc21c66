"""The real server over a backend that says what it is told to, and readers that check each API's replies."""

import contextlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import anthropic.types
import pydantic
import tokenizers
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from server import REPRISE, serve

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
AGENT = (Path(__file__).parent / "templates" / "agent.jinja").read_text()
TEMPLATES = {"xml": AGENT, "json": "{% set form = 'json' %}" + AGENT, "rwkv": "rwkv-world", "plain": None}

WRITE = {
    "name": "write",
    "description": "Writes a file.",
    "parameters": {
        "type": "object",
        "properties": {"path": {"type": "string"}, "text": {"type": "string"}, "mode": {"type": "integer"}},
        "required": ["path"],
    },
}
WEATHER = {
    "name": "weather",
    "description": "Gives the weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
CALLS = [
    ("write", {"path": "12", "text": "    if x:\n        return '😀\"'\n", "mode": 7}),
    ("weather", {"city": "Oslo"}),
]


def tools_for(path, *functions):
    functions = functions or (WRITE, WEATHER)
    if path == MESSAGES:
        return [{"input_schema" if key == "parameters" else key: value for key, value in f.items()} for f in functions]
    return [{"type": "function"} | ({"function": f} if path == CHAT else f) for f in functions]


class Scripted:
    def __init__(self, server, folder, form):
        self.server, self.folder, self.form = server, folder, form
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.say("")

    def ids(self, text):
        return self.tokenizer.encode(text).ids

    def say(self, text, *, otherwise=(), fail=False):
        """Sets the next replies. Where a grammar forbids a token, the first allowed of `otherwise` comes, or any."""
        end = self.ids("<|im_end|>")
        others = [token for other in otherwise for token in self.ids(other)] + end + list(range(384))
        lines = [self.ids(text) + ([-1] if fail else end), others]
        (self.folder / "script").write_text("\n".join(" ".join(map(str, line)) for line in lines))

    def spell(self, calls):
        """As this model writes them."""
        return "\n".join(self.spell_call(name, arguments) for name, arguments in calls)

    def spell_call(self, name, arguments):
        body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        if self.form == "xml":
            values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
            parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
            body = f"<function={name}>\n{parameters}</function>"
        return f"```json\n{body}\n```" if self.form == "rwkv" else f"<tool_call>\n{body}\n</tool_call>"

    def thought(self, text):
        """The start of a reply that reasons, given that the request asks for that."""
        return {
            "xml": f"{text}\n</think>\n\n",
            "json": f"<think>\n{text}\n</think>\n\n",
            "rwkv": f">{text}\n</think>\n",
        }[self.form]

    def prompt(self):
        """The text of the latest one."""
        ids = list(map(int, (self.folder / "prompt").read_text().split()))
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def events(self, path, body):
        with self.server.open(path, body | {"stream": True}) as response:
            assert response.status == 200, response.read()
            return list(read_events(response))

    def ask(self, path, body):
        """Asks for the reply whole and streamed, which must be valid and must agree."""
        read_whole, read_stream = READERS[path]
        whole = read_whole(self.server.post(path, body))
        assert read_stream(self.events(path, body)) == whole
        return whole


@contextlib.contextmanager
def scripted(model, folder, form, template=None):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    spec = json.loads((folder / "tokenizer.json").read_text())
    if form == "rwkv":  # whose tags are ordinary text
        spec["added_tokens"] = [token for token in spec["added_tokens"] if token["special"]]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "</parameter>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    if template := template or TEMPLATES[form]:
        (folder / "chat_template.jinja").write_text(template)
    program = REPRISE.with_name("probe_scripted_server")
    with serve(folder, "--context", 4096, env={"SCRIPT_FOLDER": str(folder)}, program=program) as server:
        yield Scripted(server, folder, form)


def read_events(response):
    name = None
    for line in map(bytes.decode, response):
        if line.startswith("event: "):
            name = line[7:-1]
        elif line.startswith("data: {"):
            event = json.loads(line[6:])
            assert event.get("type") == name
            yield event


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    finish: str = ""
    raw: dict = field(default=None, compare=False, repr=False)


def unknown_fields(value):
    if isinstance(value, pydantic.BaseModel):
        return set(value.model_extra or ()).union(*(unknown_fields(member) for _, member in value))
    return set().union(*map(unknown_fields, value)) if isinstance(value, list) else set()


def validate(kind, value):
    """Strictly, against the SDK's own type."""
    parsed = kind(json.dumps(value), strict=True)
    assert unknown_fields(parsed) <= {"reasoning_content", "store", "status"}
    return parsed


def parse_arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}  # unfinished


def chat_whole(reply):
    (choice,) = validate(ChatCompletion.model_validate_json, reply).choices
    calls = [(call.function.name, parse_arguments(call.function.arguments)) for call in choice.message.tool_calls or ()]
    return Reply(
        choice.message.content or "",
        getattr(choice.message, "reasoning_content", ""),
        calls,
        choice.finish_reason,
        reply,
    )


def chat_stream(chunks):
    reply, ids = Reply(), set()
    for chunk in chunks:
        validate(ChatCompletionChunk.model_validate_json, chunk)
        (choice,) = chunk["choices"]
        assert not reply.finish
        reply.finish = choice["finish_reason"]
        reply.text += choice["delta"].get("content", "")
        reply.reasoning += choice["delta"].get("reasoning_content", "")
        for call in choice["delta"].get("tool_calls", ()):
            if call["index"] == len(reply.calls):
                assert call["type"] == "function" and call["id"] and call["id"] not in ids
                ids.add(call["id"])
                reply.calls.append([call["function"]["name"], ""])
            else:
                assert set(call) == {"index", "function"} and set(call["function"]) == {"arguments"}
            reply.calls[call["index"]][1] += call["function"]["arguments"]
    reply.calls = [(name, parse_arguments(arguments)) for name, arguments in reply.calls]
    return reply


def response_whole(response):
    validate(Response.model_validate_json, response)
    reply = Reply(finish=response["status"], raw=response)
    for item in response["output"]:
        if item["type"] == "message":
            reply.text += item["content"][0]["text"]
        elif item["type"] == "reasoning":
            reply.reasoning += item["content"][0]["text"]
        else:
            name = (item["namespace"], item["name"]) if "namespace" in item else item["name"]
            reply.calls.append((name, item["input"] if "input" in item else parse_arguments(item["arguments"])))
    return reply


RESPONSE_EVENT = pydantic.TypeAdapter(ResponseStreamEvent.__origin__).validate_json
MESSAGE_EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent.__origin__).validate_json


def response_stream(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    items, text = [], ""
    for event in events:
        validate(RESPONSE_EVENT, event)
        assert event.get("output_index", len(items)) == len(items)
        text += event.get("delta", "")
        if event["type"] == "response.output_item.done":
            items.append(item := event["item"])
            assert text == (
                item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
            )
            text = ""
    response = events[-1]["response"]
    assert response["output"] == items and events[-1]["type"] == "response." + response["status"]
    return response_whole(response)


def message_whole(message):
    blocks = validate(anthropic.types.Message.model_validate_json, message).content
    return Reply(
        "".join(block.text for block in blocks if block.type == "text"),
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        [(block.name, block.input) for block in blocks if block.type == "tool_use"],
        message["stop_reason"],
        message,
    )


def message_stream(events):
    start, *middle, ending, stop = [
        event for event in events if event["type"] != "ping" and validate(MESSAGE_EVENT, event)
    ]
    assert stop["type"] == "message_stop"
    blocks = start["message"]["content"]
    for event in middle:
        if event["type"] == "content_block_start":
            block = event["content_block"]
        assert event["index"] == len(blocks)
        for key, text in event.get("delta", {}).items():
            if key != "type":
                block[key] = block.get(key, "") + text
        if event["type"] == "content_block_stop":
            if "partial_json" in block:
                block["input"] = parse_arguments(block.pop("partial_json"))
            blocks.append(block)
    return message_whole(start["message"] | ending["delta"] | {"usage": ending["usage"]})


READERS = {
    CHAT: (chat_whole, chat_stream),
    RESPONSES: (response_whole, response_stream),
    MESSAGES: (message_whole, message_stream),
}
