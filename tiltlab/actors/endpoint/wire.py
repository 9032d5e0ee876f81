"""OpenAI's format for a call and its reply, which endpoints and batch files share."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from tiltlab.schemas import thinking
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import THINKING_OFF, Generate, Generated, Preamble, Prompt, Reply

SEEDS = 2**31  # some servers take no more
PROMPT_ID = r"tiltlab-[0-9a-f]{32}"
# Finish reasons. A table may give none.
ENDED = {
    "",
    "none",
    "null",
    "stop",
    "stop_sequence",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "complete",
    "completed",
}
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
BROKEN_OFF = {"error", "abort", "insufficient_system_resource"}
FILTERED = re.compile(
    "filter|policy_violation|invalid_prompt|safety|prohibited|blocklist|recitation|spii|guardrail|sensitive",
    re.I,
)
SAMPLING = ("temperature", "top_p", "top_k", "repetition_penalty", "seed")
LIMITS = ("max_tokens", "max_completion_tokens")
# Ollama takes these fields without a word, and does not use them.
OLLAMA, IGNORED_BY_OLLAMA = "fp_ollama", ("max_completion_tokens", "top_k", "repetition_penalty")
Fields = dict[str, Any]


def prompt_id(request: Generate) -> str:
    """In a batch file. It covers the prompt, so a reply can never be matched with another order of options."""
    return f"tiltlab-{digest(request)}"


def as_sent(request: Generate, chat: bool) -> Generate:
    """A server cannot be given the start of the assistant's turn, so a prefill ends the user's."""
    prompt = request.prompt
    if not (chat or prompt.chat):
        return request
    text = prompt.text + ("\n" if prompt.chat and prompt.prefill else "") + prompt.prefill
    direct = prompt.direct or prompt.skip_thinking
    return replace(request, prompt=Prompt(text, True, preamble=prompt.preamble, direct=direct))


def path_of(request: Generate) -> str:
    return "/chat/completions" if request.prompt.chat else "/completions"


def _messages(prompt: Prompt) -> list[dict[str, str]]:
    return (prompt.preamble or Preamble()).turns(prompt.text)


def shown(prompt: Prompt) -> str:
    return json.dumps(_messages(prompt), ensure_ascii=False) if prompt.chat else prompt.plain


def switches_off(request: Generate) -> bool:
    """Whether the server could be told not to think. Only a chat template has such a switch."""
    return request.prompt.direct and request.prompt.chat


def body_of(request: Generate, model: ModelSpec, switch: Fields) -> Fields:
    """Stop strings are applied to the reply instead, by the rule that local models have. Some servers take none."""
    prompt, decoding = request.prompt, request.decoding
    body: Fields = {"model": model.id, "temperature": decoding.temperature}
    if prompt.chat:
        body |= {"messages": _messages(prompt), model.length_field: decoding.max_new_tokens}
    else:
        body |= {"prompt": prompt.plain, "max_tokens": decoding.max_new_tokens}
    if decoding.temperature:
        body |= {"top_p": decoding.top_p, "seed": request.seed % SEEDS}
    if decoding.top_k:  # this and the next are not OpenAI's, so they are sent only if they are asked for
        body["top_k"] = decoding.top_k
    if decoding.repetition_penalty != 1:
        body["repetition_penalty"] = decoding.repetition_penalty
    body |= model.body
    for field, value in switch.items() if switches_off(request) else ():
        both = isinstance(value, dict) and isinstance(body.get(field), dict)
        body[field] = body[field] | value if both else value
    return {field: value for field, value in body.items() if value is not None}


def unasked(request: Generate, model: ModelSpec) -> set[str]:
    """The fields that a call can do without. Some servers need them to sample as told, and some refuse them."""
    return ({"seed", "top_p"} if request.decoding.top_p == 1 else {"seed"}) - model.body.keys()


class _Part(BaseModel):
    """Some servers list a message's typed parts."""

    type: str
    text: str = ""
    thinking: "str | list[_Part]" = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None  # vLLM's name
    reasoning_content: str | None = None  # DeepSeek's


class _Choice(BaseModel):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Details(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    completion_tokens_details: _Details | None = None

    @property
    def reasoning_tokens(self) -> int | None:
        """Gemini counts them only in the total."""
        counted = (self.completion_tokens_details or _Details()).reasoning_tokens
        if counted is not None or not self.prompt_tokens or self.completion_tokens is None:
            return counted
        return max(0, (self.total_tokens or 0) - self.prompt_tokens - self.completion_tokens) or None


class _Error(BaseModel):
    code: str | int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = []
    error: _Error | None = None
    model: str | None = None
    system_fingerprint: str | None = None
    usage: _Usage | None = None


def _spoken(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text for part in content if part.type == "text")
    return content or ""


def _thought(message: _Message) -> str | None:
    parts = message.content if isinstance(message.content, list) else []
    return message.reasoning or message.reasoning_content or "".join(_spoken(part.thinking) for part in parts)


def unanswered(request: Generate, engine: str, **fields: Any) -> Generated:
    decoding = json.dumps(_decoding(request, {}, {}, _Completion()))
    return Generated(prompt=shown(request.prompt), engine=engine, decoding=decoding, **fields)


def _decoding(request: Generate, sent: Fields, switch: Fields, completion: _Completion) -> Fields:
    """What the server was told and is not known to ignore. It chose the rest itself, so that is None."""
    is_ollama, usage = completion.system_fingerprint == OLLAMA, completion.usage or _Usage()
    left_out = ("model", "messages", "prompt", *(IGNORED_BY_OLLAMA if is_ollama else ()))
    used = {field: value for field, value in sent.items() if field not in left_out}
    limit = min((used.pop(field) for field in LIMITS if isinstance(used.get(field), int)), default=None)
    written = (usage.completion_tokens or 0) - (usage.reasoning_tokens or 0)
    if limit and written > limit + 1:  # one more token ends the text
        limit = None
    theirs = used.pop("stop", [])
    stop = [*request.decoding.stop, *(theirs if isinstance(theirs, list) else [theirs])]
    return (
        {"max_new_tokens": limit, **dict.fromkeys(SAMPLING), "stop": stop}
        | used
        | ({THINKING_OFF: switch} if switches_off(request) else {})
        | ({"templated": True} if is_ollama and not request.prompt.chat else {})
    )


def _completion(body: str) -> _Completion | None:
    try:
        found = _Completion.model_validate_json(body)
    except ValidationError:
        return None
    if found.error and FILTERED.search(str(found.error.code)):
        return found.model_copy(update={"choices": [_Choice(finish_reason="content_filter")]})
    first = found.choices[0] if found.choices else _Choice()
    reason = (first.finish_reason or "").lower()
    whole = first.message or first.text is not None or FILTERED.search(reason)
    return found if whole and reason not in BROKEN_OFF else None


def is_lasting(reply: Reply) -> bool:
    """A prompt that was too long cost nothing, and may fit once the server has more room."""
    return reply.status not in ("failed", "too_long")


def is_a_reply(body: str) -> bool:
    return _completion(body) is not None


def reply_of(
    request: Generate, engine: str, body: str, sent: Fields, switch: Fields, hide: Callable[[str], str] = str
) -> Generated:
    """From JSON that `is_a_reply`. Each text of the server's passes through `hide` once it is decoded."""
    completion = _completion(body)
    assert completion
    first, usage = completion.choices[0], completion.usage or _Usage()
    message = first.message or _Message(content=first.text)
    reply = Generated(
        prompt=shown(request.prompt),
        engine=engine,
        decoding=json.dumps(_decoding(request, sent, switch, completion)),
        text=hide(_spoken(message.content)),
        finish_reason=first.finish_reason and hide(first.finish_reason),
        served_model=completion.model and hide(completion.model),
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )
    return settled(request, reply, hide(_thought(message) or ""), hide(message.refusal or ""))


def settled(request: Generate, reply: Generated, thought: str, refusal: str) -> Generated:
    """Cuts the text at its first stop string, and gives a reply that holds no text a status that says why."""
    text, reason = reply.text or "", (reply.finish_reason or "").lower()
    continued = "" if request.prompt.chat else request.prompt.plain
    stop = thinking.first_stop(text, continued, request.decoding.stop)
    reply.text, reply.cut_off = text[:stop], stop is None and reason in CUT_OFF
    reply.reasoning = thought or None
    if refusal:
        reply.status, reply.text, reply.error = "refused", refusal, "the server marked the reply as a refusal"
    elif text.strip():
        pass
    elif not reply.cut_off:
        reply.status, reply.error = "empty", "the reply holds no text"
    else:
        reply.status = "unfinished_thinking" if reply.reasoning or reply.reasoning_tokens else "cut_off"
        reply.error = "the reply ran out of tokens before its first word; raise `max_new_tokens`"
    return by_its_end(reply)


def by_its_end(reply: Generated) -> Generated:
    """A reply counts only if it ended in a way that is known to be normal. Stored ones are judged again too."""
    reason = (reply.finish_reason or "").lower()
    if FILTERED.search(reason):
        return replace(
            reply, status="filtered", error="the server's filter withheld the reply, or a part of it"
        )
    if reason == "refusal":
        return replace(reply, status="refused", error="the server marked the reply as a refusal")
    if reason in ENDED | CUT_OFF or reply.status == "refused":
        return reply
    return replace(
        reply, status="interrupted", error=f"the server ended the reply with '{reply.finish_reason}'"
    )
