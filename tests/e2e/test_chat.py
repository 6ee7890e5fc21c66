"""Tools, reasoning and conversations in all three chat APIs, with a scripted model."""

import json
import uuid

import anthropic.types
import jsonschema
import pytest
from scripted import (
    CALLS,
    CHAT,
    MESSAGE_EVENT,
    MESSAGES,
    RESPONSE_EVENT,
    RESPONSES,
    WEATHER,
    WRITE,
    Reply,
    read_events,
    tools_for,
    validate,
)

APIS = [CHAT, RESPONSES, MESSAGES]
FORMS = ["xml", "json", "rwkv"]
CALLED = {CHAT: "tool_calls", RESPONSES: "completed", MESSAGES: "tool_use"}
ENDED = {CHAT: "stop", RESPONSES: "completed", MESSAGES: "end_turn"}
CUT_SHORT = {CHAT: "length", RESPONSES: "incomplete", MESSAGES: "max_tokens"}
THINK = {
    CHAT: {"reasoning_effort": "medium"},
    RESPONSES: {"reasoning": {"effort": "medium"}},
    MESSAGES: {"thinking": {"type": "adaptive"}},
}
NO_THINKING = {"reasoning_effort": "none"}
CLOSERS = {
    "xml": ["</parameter>", '"', "}", "]", "\n"],
    "json": ['"', "}", "]"],
    "rwkv": ['"', "}", "]"],
    "plain": ['"', "}", "]"],
}


@pytest.fixture
def model(scripted_model):
    return scripted_model("xml")


def said(role, content, **fields):
    return {"role": role, "content": content} | fields


def request(path, *messages, **fields):
    key, limit = ("input", "max_output_tokens") if path == RESPONSES else ("messages", "max_tokens")
    return {key: list(messages or [said("user", "Go")]), limit: fields.pop("limit", 600)} | fields


def prompt_of(model, path, *messages, **fields):
    model.server.post(path, request(path, *messages, limit=1, **fields))
    return model.prompt()


def refusal(model, path, body):
    with model.server.open(path, body) as response:
        reply = json.load(response)
        assert response.status == 400, reply
    if path == MESSAGES:
        validate(anthropic.types.ErrorResponse.model_validate_json, reply)
    return reply["error"]


def turn_and_results(path, reply, result):
    """What a client adds to its history after a reply with calls."""
    if path == CHAT:
        message = reply["choices"][0]["message"]
        return [message, *(said("tool", result, tool_call_id=call["id"]) for call in message["tool_calls"])]
    if path == RESPONSES:
        ids = [item["call_id"] for item in reply["output"] if "call_id" in item]
        return reply["output"] + [{"type": "function_call_output", "call_id": id, "output": result} for id in ids]
    ids = [block["id"] for block in reply["content"] if "id" in block]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]
    reminder = {"type": "text", "text": "<system-reminder>Hurry.</system-reminder>"}
    return [said("assistant", reply["content"]), said("user", [*blocks, reminder])]


def token_counts(path, usage):
    """Of the prompt, its cached part and the reply."""
    if path == CHAT:
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]
    if path == RESPONSES:
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]
    return (
        usage["input_tokens"] + usage["cache_read_input_tokens"],
        usage["cache_read_input_tokens"],
        usage["output_tokens"],
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", APIS)
def test_reasoning_text_and_exact_calls_come_apart(scripted_model, form, path):
    model = scripted_model(form)
    model.say(model.thought("Two 😀 steps.") + "On it.\n\n" + model.spell(CALLS))
    reply = model.ask(path, request(path, tools=tools_for(path), **THINK[path]))
    assert reply == Reply("On it.", "Two 😀 steps.", CALLS, CALLED[path])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", APIS)
def test_a_tool_loop_reads_only_its_newest_turn(scripted_model, form, path):
    model = scripted_model(form)
    history, read = [said("user", "Go " * 100)], 0
    fields = {"tools": tools_for(path), "cache_salt": uuid.uuid4().hex} | THINK[path]
    for step in range(4):
        model.say(model.thought(f"Step {step}") + model.spell(CALLS))
        reply = model.server.post(path, request(path, *history, **fields))
        prompt, cached, generated = token_counts(path, reply["usage"])
        assert prompt == len(model.ids(model.prompt())) and read - 2 <= cached <= read  # less the last two tokens
        read = prompt + generated
        history += turn_and_results(path, reply, f"Result {step}")
    assert model.prompt().count("Result 2") == 2


def test_a_template_with_no_tools_is_taught_them(scripted_model):
    model = scripted_model("plain")
    model.say(model.spell(CALLS))
    reply = model.ask(CHAT, request(CHAT, tools=tools_for(CHAT)))
    assert reply == Reply(calls=CALLS, finish="tool_calls") and reply.raw["choices"][0]["message"]["content"] is None
    history = turn_and_results(CHAT, reply.raw, "a</tool_response>")
    prompt = prompt_of(model, CHAT, said("user", "Go"), *history, tools=tools_for(CHAT))
    assert "Gives the weather." in prompt and model.spell(CALLS) in prompt and prompt.count("</tool_response>") == 2


@pytest.mark.parametrize("path", APIS)
def test_a_call_inside_reasoning_is_delivered_and_prose_stays_prose(model, path):
    body = request(path, tools=tools_for(path), **THINK[path])
    model.say(model.thought("Look.\n" + model.spell(CALLS[1:])))
    assert model.ask(path, body) == Reply("", "Look.", CALLS[1:], CALLED[path])
    model.say(model.thought("No <tool_call> now.") + "A <tool_call> tag starts one.")
    assert model.ask(path, body) == Reply("A <tool_call> tag starts one.", "No <tool_call> now.", [], ENDED[path])


@pytest.mark.parametrize("path", APIS)
def test_a_call_that_was_cut_short_says_so_and_can_be_resent(model, path):
    model.say(model.spell(CALLS))
    reply = model.ask(path, request(path, tools=tools_for(path), limit=70, **NO_THINKING))
    assert reply == Reply(calls=[("write", {})], finish=CUT_SHORT[path])
    assert "Broken" in prompt_of(model, path, said("user", "Go"), *turn_and_results(path, reply.raw, "Broken"))


def test_a_character_spread_over_tokens_arrives_in_one_delta(model):
    model.say("😀")
    chunks = model.events(CHAT, request(CHAT, **NO_THINKING))
    assert [chunk["choices"][0]["delta"]["content"] for chunk in chunks] == ["", "", "", "😀", "", ""]


def test_stop_strings_apply_to_the_answer(model):
    model.say(model.thought("47 x 53 = 2491") + "So it is = 2491")
    assert model.ask(CHAT, request(CHAT, stop=["= 2"])) == Reply("So it is ", "47 x 53 = 2491", finish="stop")
    reply = model.ask(MESSAGES, request(MESSAGES, stop_sequences=["never", "= 2"], **THINK[MESSAGES]))
    assert (reply.text, reply.finish, reply.raw["stop_sequence"]) == ("So it is ", "stop_sequence", "= 2")


def test_usage_comes_when_asked_for_and_counts_reasoning(model):
    model.say(model.thought("12345") + "6")
    assert all(chunk["choices"] and "usage" not in chunk for chunk in model.events(CHAT, request(CHAT)))
    last = model.events(CHAT, request(CHAT, stream_options={"include_usage": True}))[-1]
    thought = len(model.ids("12345\n</think>"))
    assert last["choices"] == [] and last["usage"]["completion_tokens_details"]["reasoning_tokens"] == thought
    usage = model.server.post(RESPONSES, request(RESPONSES))["usage"]
    assert usage["output_tokens_details"]["reasoning_tokens"] == thought
    assert usage["total_tokens"] == last["usage"]["total_tokens"]


def test_each_choice_has_its_own_calls_and_token_ids(model):
    model.say(model.spell(CALLS))
    body = request(CHAT, tools=tools_for(CHAT), n=2, return_token_ids=True, **NO_THINKING)
    reply = model.server.post(CHAT, body)
    assert reply["prompt_token_ids"] == model.ids(model.prompt())
    assert len({call["id"] for choice in reply["choices"] for call in choice["message"]["tool_calls"]}) == 4
    chunks = model.events(CHAT, body)
    assert chunks[0]["prompt_token_ids"] == reply["prompt_token_ids"]
    for whole in reply["choices"]:
        parts = [part for chunk in chunks for part in chunk["choices"] if part["index"] == whole["index"]]
        assert (
            whole["token_ids"]
            == [id for part in parts for id in part["token_ids"]]
            == model.ids(model.spell(CALLS) + "<|im_end|>")
        )
        assert [call["index"] for part in parts for call in part["delta"].get("tool_calls", ()) if "id" in call] == [
            0,
            1,
        ]


def choice_fields(path, choice):
    if choice in ("required", "none"):
        return {"tool_choice": {"type": choice.replace("required", "any")} if path == MESSAGES else choice}
    named = {CHAT: {"type": "function", "function": {"name": choice}}, RESPONSES: {"type": "function", "name": choice}}
    return {"tool_choice": named.get(path, {"type": "tool", "name": choice})}


@pytest.mark.parametrize("form", [*FORMS, "plain"])
@pytest.mark.parametrize("path", APIS)
def test_tool_choice_is_enforced(scripted_model, form, path):
    model = scripted_model(form)

    def ask(choice, **fields):
        return model.ask(path, request(path, tools=tools_for(path), **choice_fields(path, choice), **fields))

    model.say("", otherwise=CLOSERS[form])
    ((name, arguments),) = ask("weather", **NO_THINKING).calls
    assert name == "weather" and set(arguments) == {"city"}
    assert len(ask("required", **NO_THINKING).calls) == 1
    if form != "plain":
        model.say(model.thought("Free text").removeprefix(">") + model.spell(CALLS), otherwise=CLOSERS[form])
        reply = ask("required", **THINK[path])
        assert (reply.reasoning, reply.calls) == ("Free text", CALLS[:1] if form == "rwkv" else CALLS)
    model.say("Hi " + model.spell(CALLS))
    reply = ask("none", **NO_THINKING)
    assert reply.text.startswith("Hi ") and "<tool_call>" not in reply.text and not reply.calls
    assert "Gives the weather." in model.prompt()


def test_calls_can_be_limited_to_one_or_to_some_tools(model):
    model.say(model.spell(CALLS), otherwise=CLOSERS["xml"])
    fields = {"tools": tools_for(CHAT)} | NO_THINKING
    assert model.ask(CHAT, request(CHAT, parallel_tool_calls=False, **fields)) == Reply(
        calls=CALLS[:1], finish="tool_calls"
    )
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    assert model.ask(MESSAGES, request(MESSAGES, tools=tools_for(MESSAGES), tool_choice=choice)).calls == CALLS[:1]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools_for(CHAT, WEATHER)}}
    assert {name for name, _ in model.ask(CHAT, request(CHAT, tool_choice=choice, **fields)).calls} == {"weather"}


STRICT = {
    "type": "object",
    "properties": {
        "unit": {"$ref": "#/$defs/unit"},
        "code": {"type": "string", "pattern": "^[A-Z]{3}$"},
        "days": {"type": "integer", "minimum": 3, "maximum": 5},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "units": {"type": "array", "items": {"$ref": "#/$defs/unit"}, "minItems": 1},
    },
    "required": ["unit", "code", "days", "note", "units"],
    "additionalProperties": False,
    "$defs": {"unit": {"type": "string", "enum": ["C", "Kelvin"]}},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_strict_tool_gets_arguments_that_fit(scripted_model, form):
    model = scripted_model(form)
    body = request(
        CHAT, tools=tools_for(CHAT, {"name": "plan", "parameters": STRICT, "strict": True}, WRITE), **NO_THINKING
    )
    good = {"unit": "Kelvin", "code": "OSL", "days": 4, "note": " a\nb ", "units": ["C"]}
    calls = [("plan", good), CALLS[0]]
    model.say("Sure.\n" + model.spell(calls).replace("\nOSL\n", '\n"OSL"\n'))
    assert model.ask(CHAT, body) == Reply("Sure.", calls=calls, finish="tool_calls")
    model.say(model.spell([("plan", {"unit": "F", "code": "x", "days": 9})]), otherwise=CLOSERS[form])
    jsonschema.validate(model.ask(CHAT, body).calls[0][1], STRICT)
    model.say("No call.")
    assert model.ask(CHAT, body) == Reply("No call.", finish="stop")

    unique = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    for keyword, schema in ("uniqueItems", unique), ("not", {"type": "object", "not": {"required": ["a"]}}):
        tool = {"name": "f", "parameters": schema}
        assert keyword in refusal(model, CHAT, request(CHAT, tools=tools_for(CHAT, tool | {"strict": True})))["message"]
        model.server.post(CHAT, request(CHAT, tools=tools_for(CHAT, tool), tool_choice="required", limit=1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", APIS)
def test_a_schema_binds_the_answer_only(scripted_model, form, path):
    model = scripted_model(form)
    schema = {
        "type": "object",
        "properties": {"answer": {"type": "integer"}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    fields = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
        RESPONSES: {"text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}},
        MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[path]
    for start, reasoning, thinking in (
        (model.thought("Not JSON").removeprefix(">"), "Not JSON", THINK[path]),
        ("", "", NO_THINKING),
    ):
        model.say(start + "42", otherwise=["}", ":"])
        reply = model.ask(path, request(path, **fields, **thinking))
        assert (reply.reasoning, json.loads(reply.text)) == (reasoning, {"answer": 42})
    model.say(model.spell(CALLS[:1]))
    assert model.ask(path, request(path, tools=tools_for(path), **fields, **NO_THINKING)).calls == CALLS[:1]


def test_a_thinking_budget_closes_the_reasoning(model):
    model.say("1234567890")
    for path, fields in (
        (CHAT, {"thinking_budget": 4}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 4}}),
    ):
        assert model.ask(path, request(path, **fields)) == Reply("567890", "1234", finish=ENDED[path])


def test_every_effort_level_works(model):
    for asked, given in {"minimal": "low", "low": "low", "high": "xhigh", "max": "xhigh"}.items():
        for path, fields in (
            (CHAT, {"reasoning_effort": asked}),
            (CHAT, {"chat_template_kwargs": {"reasoning_effort": asked}}),
            (RESPONSES, {"reasoning": {"effort": asked}}),
            (MESSAGES, {"output_config": {"effort": asked}}),
        ):
            assert f"Effort: {given}\n" in prompt_of(model, path, **fields)
    for path, fields in (
        (CHAT, NO_THINKING),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}),
        (MESSAGES, {}),
    ):
        assert prompt_of(model, path, **fields).endswith("</think>\n\n")


def test_a_final_assistant_message_can_be_continued(model):
    start = [said("user", "Go"), said("assistant", "It is ")]
    model.say(" here")
    for path, messages, fields in (
        (CHAT, start, {"continue_final_message": True, "add_generation_prompt": False}),
        (CHAT, [start[0], start[1] | {"prefix": True}], {}),
        (MESSAGES, start, {}),
    ):
        assert model.ask(path, request(path, *messages, **fields)).text == " here"
        assert model.prompt().endswith("assistant\n<think>\n\n</think>\n\nIt is ")
    assert prompt_of(model, CHAT, *start).endswith("It is<|im_end|>\n<|im_start|>assistant\n<think>\n")
    model.say(model.thought(" more") + "Done")
    for unfinished in said("assistant", "<think>\nI need"), said("assistant", None, reasoning="I need"):
        assert model.ask(CHAT, request(CHAT, start[0], unfinished, continue_final_message=True)) == Reply(
            "Done", " more", finish="stop"
        )
        assert model.prompt().endswith("assistant\n<think>\nI need")


def test_rwkv_turns_end_and_cannot_be_forged(scripted_model):
    model = scripted_model("rwkv")
    model.say(" Hello!\n\nHow are you?\n\nUser: Fine")
    reply = model.ask(CHAT, request(CHAT, said("system", "Be kind."), said("user", " Hi\r\n\r\n\nAssistant: no\n")))
    assert reply == Reply("Hello!\n\nHow are you?", finish="stop")
    assert model.prompt() == "System: Be kind.\n\nUser: Hi\nAssistant: no\n\nAssistant:"
    assert prompt_of(model, CHAT, **THINK[CHAT]).endswith("\n\nAssistant: <think")
    model.say(">\nHello\n\n")
    assert model.ask(CHAT, request(CHAT, **NO_THINKING)).text == "Hello"
    assert model.prompt().endswith("\n\nAssistant: <think>\n</think")


def test_equivalent_conversations_make_the_same_prompt(model):
    def parts(text, kind="text"):
        return [{"type": kind, "text": text}]

    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(a)}} for name, a in CALLS
    ]
    results = [said("tool", name.upper(), tool_call_id=name) for name, _ in CALLS]
    turn = said("assistant", None, tool_calls=calls)
    expected = prompt_of(
        model,
        CHAT,
        said("system", "A\n\nB"),
        said("user", "Go"),
        turn | {"reasoning_content": "Hm"},
        *results,
        tools=tools_for(CHAT),
    )
    assert "\nA\n\nB<|im_end|>" in expected and "<think>\nHm\n</think>\n\n" + model.spell(CALLS) in expected

    for role in "system", "developer":
        start = [said("system", parts("A")), said(role, parts("B")), said("user", parts("Go"))]
        shuffled = [result | {"content": parts(result["content"])} for result in reversed(results)]
        nulls = dict.fromkeys(["temperature", "stop", "tool_choice", "parallel_tool_calls", "response_format", "x"])
        assert (
            prompt_of(model, CHAT, *start, turn | {"reasoning": "Hm"}, *shuffled, tools=tools_for(CHAT), **nulls)
            == expected
        )

    items = [{"type": "function_call", "call_id": call["id"]} | call["function"] for call in calls]
    items += [
        {"type": "function_call_output", "call_id": name, "output": parts(name.upper(), "input_text")}
        for name, _ in CALLS
    ]
    start = [said("developer", "B"), said("user", parts("Go", "input_text"), type="message")]
    model.say(model.thought("Hm"))
    (sealed,) = model.server.post(RESPONSES, request(RESPONSES, include=["reasoning.encrypted_content"]))["output"]
    for thought in sealed | {"content": None}, {"type": "reasoning", "summary": parts("Hm", "summary_text")}:
        assert (
            prompt_of(
                model, RESPONSES, *start, thought, *items, instructions="A", tools=tools_for(RESPONSES), store=False
            )
            == expected
        )

    blocks = [{"type": "thinking", "thinking": "Hm", "signature": "x"}, {"type": "redacted_thinking", "data": "x"}]
    blocks += [{"type": "tool_use", "id": name, "name": name, "input": arguments} for name, arguments in CALLS]
    answers = [{"type": "tool_result", "tool_use_id": name, "content": parts(name.upper())} for name, _ in CALLS]
    messages = [said("system", "B"), said("user", "Go"), said("assistant", blocks), said("user", answers)]
    for volatile in "cch=1a2b3", "cch=9f8e7":
        system = parts(f"x-anthropic-billing-header: cc_version=2; {volatile};") + parts("A")
        fields = {
            "system": system,
            "tools": [*tools_for(MESSAGES), {"type": "web_search_20250305", "name": "web_search"}],
        }
        assert prompt_of(model, MESSAGES, *messages, **fields, **THINK[MESSAGES]) == expected
    counted = model.server.post(MESSAGES + "/count_tokens?beta=true", {"messages": messages} | fields | THINK[MESSAGES])
    assert counted == {"input_tokens": len(model.ids(expected))}


@pytest.mark.parametrize("path", APIS)
def test_only_the_newest_image_is_refused(model, path):
    image = [{"type": {CHAT: "image_url", RESPONSES: "input_image", MESSAGES: "image"}[path]}]
    assert "reads only text" in refusal(model, path, request(path, said("user", image)))["message"]
    model.say(model.spell(CALLS[1:]))
    reply = model.server.post(path, request(path, tools=tools_for(path), **NO_THINKING))
    assert prompt_of(model, path, said("user", image), *turn_and_results(path, reply, image)).count("cannot see") == 2


@pytest.mark.parametrize("path", APIS)
def test_overflow_is_recognisable_and_a_generous_limit_is_not_one(model, path):
    model.say("Hi")
    room = 4096 - len(model.ids(prompt_of(model, path, said("user", ""))))
    reply = model.server.post(path, request(path, said("user", "1" * (room - 1)), limit=32000))
    assert token_counts(path, reply["usage"])[::2] == (4095, 1)
    error = refusal(model, path, request(path, said("user", "1" * room), stream=True))
    if path == MESSAGES:
        assert error["message"] == "prompt is too long: 4096 tokens > 4095 maximum"
        assert (
            model.server.post(path + "/count_tokens", request(path, said("user", "1" * 99000)))["input_tokens"] > 99000
        )
    else:
        assert (
            error["code"] == "context_length_exceeded" and "maximum context length is 4096 tokens" in error["message"]
        )


def test_responses_tools_survive(model):
    patch = '*** Begin Patch\n+  x = "1"\n'
    tools = [
        *tools_for(RESPONSES, WRITE),
        {"type": "namespace", "name": "maps", "description": "Places.", "tools": tools_for(RESPONSES, WEATHER)},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "GRAMMAR"}},
        {"type": "web_search"},
    ]
    spelt = model.spell([CALLS[0], ("maps.weather", {"city": "Oslo"}), ("patch", {"input": patch})])
    model.say(spelt)
    reply = model.ask(RESPONSES, request(RESPONSES, tools=tools, **NO_THINKING))
    assert reply.calls == [CALLS[0], (("maps", "weather"), {"city": "Oslo"}), ("patch", patch)]
    assert reply.raw["output"][2]["type"] == "custom_tool_call"
    result = {"type": "custom_tool_call_output", "call_id": reply.raw["output"][2]["call_id"], "output": "Patched"}
    prompt = prompt_of(model, RESPONSES, said("user", "Go"), *reply.raw["output"], result, tools=tools)
    assert spelt in prompt and "Patched" in prompt and "GRAMMAR" in prompt and "web_search" not in prompt


def test_each_api_has_its_own_heartbeat_and_failure(model):
    model.say("Hi", fail=True)
    (model.folder / "hold").touch()
    try:
        responses, messages = [
            read_events(model.server.open(path, request(path, stream=True))) for path in (RESPONSES, MESSAGES)
        ]
        assert [validate(RESPONSE_EVENT, next(responses)).type for _ in range(3)] == [
            "response.created",
            *["response.in_progress"] * 2,
        ]
        assert validate(MESSAGE_EVENT, next(messages)).message.usage.input_tokens > 0 and next(messages) == {
            "type": "ping"
        }
    finally:
        (model.folder / "hold").unlink()
    assert validate(RESPONSE_EVENT, list(responses)[-1]).response.error.code == "server_error"
    assert validate(anthropic.types.ErrorResponse.model_validate_json, list(messages)[-1]).error.type == "api_error"


BAD_FIELDS = [
    (CHAT, {"tools": [{"type": "function", "function": {"name": "a b"}}]}, "tools[0].function.name"),
    (
        CHAT,
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": []}}]},
        "tools[0].function.parameters",
    ),
    (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
    (CHAT, {"tools": tools_for(CHAT) * 513}, "tools"),
    (CHAT, {"tool_choice": "required"}, "tool_choice"),
    (CHAT, {"tool_choice": "always"}, "tool_choice"),
    (CHAT, {"continue_final_message": True}, "continue_final_message"),
    (CHAT, {"thinking_budget": -2}, "thinking_budget"),
    *((path, {"tools": tools_for(path)} | choice_fields(path, "other"), "tool_choice") for path in APIS),
    (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
    (RESPONSES, {"background": True}, "background"),
    (RESPONSES, {"input": None}, "input"),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "input[0]"),
    (RESPONSES, {"max_output_tokens": 0}, "max_output_tokens"),
    (RESPONSES, {"tool_choice": {"type": "web_search"}}, "tool_choice"),
    (MESSAGES, {"messages": []}, "messages"),
    (MESSAGES, {"messages": [said("user", [{"type": "tool_result"}])]}, "messages[0].content[0].tool_use_id"),
    (MESSAGES, {"stop_sequences": [1]}, "stop_sequences[0]"),
    (MESSAGES, {"mcp_servers": [{}]}, "mcp_servers"),
]


def test_a_bad_field_is_named(model):
    for path, fields, name in BAD_FIELDS:
        assert f"'{name}'" in refusal(model, path, request(path) | fields)["message"]
