"""OpenAI's format for a call and its reply, which endpoints and batch files share."""

import dataclasses
import json
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from tiltlab.schemas import thinking
from tiltlab.schemas.model_spec import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Generate, Generated, Preamble, Prompt, Reply

SEEDS = 2**31  # some servers take no more
PROMPT_ID = r"tiltlab-[0-9a-f]{32}"
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length"}
FILTERED = {"content_filter", "content_policy_violation", "invalid_prompt", "safety"}
BROKEN_OFF = {"error", "abort", "insufficient_system_resource"}


def prompt_id(request: Generate) -> str:
    """In a batch file. It covers the prompt, so a reply can never be matched with another order of options."""
    return f"tiltlab-{digest(request)}"


def as_sent(request: Generate, chat: bool) -> Generate:
    """A server cannot be given the start of the assistant's turn, so a prefill ends the user's."""
    prompt = request.prompt
    if not (chat or prompt.chat):
        return request
    gap = "\n" if prompt.chat and prompt.prefill else ""
    return replace(request, prompt=Prompt(prompt.text + gap + prompt.prefill, True, preamble=prompt.preamble))


def path_of(request: Generate) -> str:
    return "/chat/completions" if request.prompt.chat else "/completions"


def _messages(prompt: Prompt) -> list[dict[str, str]]:
    return (prompt.preamble or Preamble()).turns(prompt.text)


def shown(prompt: Prompt) -> str:
    return json.dumps(_messages(prompt), ensure_ascii=False) if prompt.chat else prompt.plain


def body_of(request: Generate, model: ModelSpec) -> dict[str, Any]:
    """Stop strings are applied to the reply instead, by the rule that local models have. Some servers take none."""
    prompt, decoding = request.prompt, request.decoding
    body: dict[str, Any] = {"model": model.id, "temperature": decoding.temperature}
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
    return {field: value for field, value in (body | model.body).items() if value is not None}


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
    completion_tokens_details: _Details | None = None


class _Error(BaseModel):
    code: str | int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = []
    error: _Error | None = None
    model: str | None = None
    usage: _Usage | None = None


def _spoken(content: str | list[_Part] | None) -> str:
    return (
        "".join(part.text for part in content if part.type == "text")
        if isinstance(content, list)
        else content or ""
    )


def _thought(message: _Message) -> str | None:
    parts = message.content if isinstance(message.content, list) else []
    return message.reasoning or message.reasoning_content or "".join(_spoken(part.thinking) for part in parts)


def unanswered(request: Generate, engine: str, **fields: Any) -> Generated:
    settings = json.dumps(dataclasses.asdict(request.decoding) | {"seed": request.seed % SEEDS})
    return Generated(prompt=shown(request.prompt), engine=engine, decoding=settings, **fields)


def _completion(body: str) -> _Completion | None:
    try:
        found = _Completion.model_validate_json(body)
    except ValidationError:
        return None
    if found.error and found.error.code in FILTERED:
        return found.model_copy(update={"choices": [_Choice(finish_reason="content_filter")]})
    first = found.choices[0] if found.choices else _Choice()
    reason = (first.finish_reason or "").lower()
    whole = first.message or first.text is not None or reason in FILTERED
    return found if whole and reason not in BROKEN_OFF else None


def is_lasting(reply: Reply) -> bool:
    """A prompt that was too long cost nothing, and may fit once the server has more room."""
    return reply.status not in ("failed", "too_long")


def is_a_reply(body: str) -> bool:
    return _completion(body) is not None


def reply_of(request: Generate, engine: str, body: str) -> Generated:
    """From the JSON of a completion. Anything else fails."""
    if not (completion := _completion(body)):
        return Generated(
            status="failed", error=f"the reply is no whole completion: {' '.join(body[:300].split())!r}"
        )
    first, usage = completion.choices[0], completion.usage or _Usage()
    message = first.message or _Message(content=first.text)
    reply = unanswered(
        request,
        engine,
        text=_spoken(message.content),
        finish_reason=first.finish_reason,
        served_model=completion.model,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        reasoning_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens,
    )
    return settled(request, reply, _thought(message), message.refusal)


def settled(request: Generate, reply: Generated, thought: str | None, refusal: str | None) -> Generated:
    """Cuts the text at its first stop string, and gives a reply that holds no text a status that says why."""
    text, reason = reply.text or "", (reply.finish_reason or "").lower()
    stop = thinking.first_stop(
        text, "" if request.prompt.chat else request.prompt.plain, request.decoding.stop
    )
    reply.text, reply.cut_off = text[:stop], stop is None and reason in CUT_OFF
    reply.reasoning = thought or None
    if reason in FILTERED:
        reply.status, reply.error = "filtered", "the server's filter withheld the reply, or a part of it"
    elif refusal:
        reply.status, reply.text, reply.error = "refused", refusal, "the server marked the reply as a refusal"
    elif text.strip():
        pass
    elif not reply.cut_off:
        reply.status, reply.error = "empty", "the reply holds no text"
    else:
        reply.status = "unfinished_thinking" if reply.reasoning or reply.reasoning_tokens else "cut_off"
        reply.error = "the reply ran out of tokens before its first word; raise `max_new_tokens`"
    return reply
