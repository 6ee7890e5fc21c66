#!/usr/bin/env python3
"""Race servers on an agent-like day of chat completions. Takes the flags of race.py.

Four interleaved conversations of 20 turns share a system prompt. Each has side requests and one rewrite of its history.
Give every server a template that drops old reasoning, as Qwen3.5's does, and the same memory budget.
Replies in the history are scripted, so that every server gets the same prompts.
"""

import json
import string
import time
from dataclasses import dataclass, field

from race import SAMPLING, Server, Tokens, main

CONVERSATIONS, TURNS = 4, 20
SYSTEM_WORDS, QUESTION_WORDS, ANSWER_WORDS, REPLY_TOKENS = 500, 24, 8, 8
SIDE_REQUEST_EVERY = 5

Message = dict[str, str]


@dataclass
class Conversation:
    messages: list[Message]
    # The length of each earlier prompt that this one still begins with, bar the few tokens of its thinking tag.
    prompt_tokens: list[int] = field(default_factory=list)


@dataclass
class Tally:
    server: Server
    prompt: int = 0
    read_again: int = 0

    def ask(self, messages: list[Message], seen: int) -> int:
        """Sends a request whose first `seen` tokens the server has read before, and returns its length."""
        body = {"messages": messages, "max_tokens": REPLY_TOKENS, **SAMPLING}
        with self.server.post(body, "/v1/chat/completions") as response:
            reply = json.load(response)
        length: int = reply["usage"]["prompt_tokens"]
        if "timings" in reply:
            cached = length - reply["timings"]["prompt_n"]
        else:
            cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        self.prompt += length
        self.read_again += max(0, seen - cached)
        return length


def agent(server: Server, tokens: Tokens) -> float:
    def say(role: str, words: int) -> Message:
        spelt = ("".join(string.ascii_lowercase[n // 26**i % 26] for i in range(3)) for n in tokens(words))
        return {"role": role, "content": " ".join(spelt)}

    start, tally = time.perf_counter(), Tally(server)
    system = say("system", SYSTEM_WORDS)
    shared = tally.ask([system, say("user", 1)], 0)
    conversations = [Conversation([system], [shared]) for _ in range(CONVERSATIONS)]
    for turn in range(TURNS):
        for index, talk in enumerate(conversations):
            if turn == TURNS // 2 + index:  # a summary replaces the second half of the history
                kept = turn // 2
                del talk.messages[1 + 2 * kept :], talk.prompt_tokens[1 + kept :]
            talk.messages.append(say("user", QUESTION_WORDS))
            talk.prompt_tokens.append(tally.ask(talk.messages, talk.prompt_tokens[-1]))
            talk.messages.append(say("assistant", ANSWER_WORDS) | {"reasoning_content": "Let me think."})
            if (turn + index) % SIDE_REQUEST_EVERY == 0:
                tally.ask([say("user", QUESTION_WORDS)], 0)
    print(f"read again: {tally.read_again} of {tally.prompt} prompt tokens ({tally.read_again / tally.prompt:.1%})")
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    main({"agent": ("ms", agent)}, __doc__)
