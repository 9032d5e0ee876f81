"""Calls to one server, through the makers' client, which also does the retrying."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Set
from urllib.parse import urlsplit

import httpx2
import openai

from tiltlab.actors.endpoint import wire
from tiltlab.schemas.backends import ENDPOINT
from tiltlab.schemas.errors import describe
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.file.secrets import is_secret, without_key
from tiltlab.schemas.requests import Generate, Generated

SECONDS_TO_CONNECT, SECONDS_FOR_A_CALL = 10, 300
RETRIES_OF_A_BROKEN_REPLY = 2
# The client would add an organisation, a project and other headers from OPENAI_* variables, whoever the server is.
HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
ADVICE = {
    401: "Check the key that `api_key_env` names.",
    402: "Check the account's balance.",
    404: "Check `id`, and that `endpoint` ends as the server expects, most often in /v1.",
    405: "Check that `endpoint` ends as the server expects, most often in /v1.",
}
REJECTED = (400, 403, 413, 422)  # may be about one prompt
_TOO_LONG = re.compile(r"context[_ ](?:length|window|size)|prompt is too long|maximum model length", re.I)
# Ways to switch thinking off. OpenAI rejects each for a model that does not think, so none is sent unless one does.
SWITCHES: tuple[wire.Fields, ...] = (
    {"reasoning_effort": "none"},  # OpenAI, Ollama, Gemini and recent vLLM
    {"chat_template_kwargs": {"enable_thinking": False}},  # vLLM
    {"thinking": {"type": "disabled"}},  # DeepSeek
)
# If a user turns these on, they show a response's status line and headers.
LOGGERS = [logging.getLogger(name) for name in ("openai._base_client", "httpx2", "httpcore2.http11")]


class Unusable(Exception):
    """No call to this server can succeed."""


class Rejected(Exception):
    """The server will not take this call, and may take others."""


def key_of(model: ModelSpec) -> str:
    if model.api_key_env is None:
        return ""
    if not (key := model.key):
        raise Unusable(f"the environment variable {model.api_key_env} is not set where tiltlab runs.")
    if not (key.isascii() and key.isprintable()):
        raise Unusable(
            f"the key in {model.api_key_env} holds a line break or another character that no key has."
        )
    return key


class Server:
    def __init__(self, model: ModelSpec) -> None:
        self._model, self._key = model, key_of(model)
        self.has_answered = False  # with any status
        self._trusted = httpx2.create_ssl_context()
        # Each call has a client to itself, since a shared pool looks through all its connections for every call.
        self._idle: list[openai.AsyncOpenAI] = []
        self._switch, self._untried = model.direct_body, [] if model.direct_body else list(SWITCHES)
        self._trying = asyncio.Lock()
        self._refused: set[str] = set()  # of the fields that tiltlab adds unasked
        for logger in LOGGERS:
            logger.addFilter(self._hide_in_a_log)

    def _new_client(self) -> openai.AsyncOpenAI:
        """Prompts go to this address alone: through no proxy of the environment's, and after no redirect."""
        model = self._model
        seconds = model.timeout if "timeout" in model.model_fields_set else SECONDS_FOR_A_CALL
        return openai.AsyncOpenAI(
            base_url=model.endpoint,
            api_key="set below",
            max_retries=model.retries,
            timeout=httpx2.Timeout(seconds, connect=SECONDS_TO_CONNECT),
            http_client=openai.DefaultAsyncHttpxClient(
                verify=self._trusted,
                trust_env=False,
                follow_redirects=False,
                event_hooks={"request": [self._set_headers], "response": [self._note_an_answer]},
            ),
        )

    async def _set_headers(self, request: httpx2.Request) -> None:
        for name in request.headers.keys() - HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def _note_an_answer(self, _: httpx2.Response) -> None:
        self.has_answered = True

    async def close(self) -> None:
        for client in self._idle:
            await client.close()
        for logger in LOGGERS:
            logger.removeFilter(self._hide_in_a_log)

    async def reach(self) -> None:
        """The client would try a mistyped address again and again."""
        parts = urlsplit(str(self._model.endpoint))
        try:
            async with asyncio.timeout(SECONDS_TO_CONNECT):
                port = parts.port or (443 if parts.scheme == "https" else 80)
                (await asyncio.open_connection(parts.hostname, port))[1].close()
        except (OSError, UnicodeError) as error:
            raise Unusable(
                f"{self._model.endpoint} cannot be reached ({describe(error)}). Check `endpoint`."
            ) from None

    def _hidden(self, text: str) -> str:
        """A server may repeat the key that it was sent."""
        return without_key(text, self._key)

    def _hide_in_a_log(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._hidden(record.getMessage()), ()
        return True

    def _quoted(self, told: object) -> str:
        return " ".join(self._hidden(str(told or "")).split())[:400]

    async def call(self, request: Generate) -> Generated:
        reply = await self._ask(request, switch := self._switch)
        if switch or not (wire.switches_off(request) and request.thought_in(reply)):
            return reply
        async with self._trying:
            if direct := await self._find_a_switch(request):
                return direct
        return await self._ask(request, self._switch) if self._switch else reply

    async def _find_a_switch(self, request: Generate) -> Generated | None:
        """Each is tried once, on one prompt. Gives that prompt's reply under the first that works."""
        while self._untried and not self._switch:
            with contextlib.suppress(Rejected):
                reply = await self._ask(request, switch := self._untried.pop(0))
                if reply.ok and not request.thought_in(reply):
                    self._switch = switch
                    return reply
        return None

    async def _ask(
        self, request: Generate, switch: wire.Fields, without: Set[str] = frozenset()
    ) -> Generated:
        """The client takes any status of 200 for a success. A broken reply may be paid for, so it has few more tries."""
        client = self._idle.pop() if self._idle else self._new_client()
        body, hide = wire.body_of(request, self._model, switch), self._hidden if is_secret(self._key) else str
        unasked = wire.unasked(request, self._model) & body.keys()
        body = {
            field: value for field, value in body.items() if field not in unasked & (self._refused | without)
        }
        try:
            for _ in range(1 + min(self._model.retries, RETRIES_OF_A_BROKEN_REPLY)):
                text = (await client.post(wire.path_of(request), body=body, cast_to=httpx2.Response)).text
                if wire.is_a_reply(text):
                    # Only now, since an error may name a field that is not its cause.
                    self._refused |= without
                    return wire.reply_of(request, ENDPOINT.name, text, body, switch, hide)
            fault = f"the reply is no whole completion: {self._quoted(text)!r}"
        except openai.APIStatusError as error:
            named = {field for field in unasked & body.keys() if re.search(rf"\b{field}\b", str(error.body))}
            if not (named and error.status_code in REJECTED):
                return self._refusal(request, error)
            return await self._ask(request, switch, named | without)
        except openai.APIConnectionError as error:
            cause = f" ({describe(error.__cause__).removesuffix(': ')})" if error.__cause__ else ""
            fault = self._hidden(f"{self._model.endpoint}: {error.message}{cause}")
        finally:
            self._idle.append(client)
        return Generated(status="failed", error=fault)

    def _refusal(self, request: Generate, error: openai.APIStatusError) -> Generated:
        code, body = error.status_code, error.body
        told = self._quoted(body.get("message", body) if isinstance(body, dict) else body)
        answered = f"{self._model.endpoint}{wire.path_of(request)} answered {code}"
        cause = f"{answered}: {told.rstrip('.')}." if told else f"{answered}."
        if 300 <= code < 400:
            raise Unusable(f"{cause} A redirect is not followed, so give the final address as `endpoint`.")
        if code == 401 and not self._key:
            raise Unusable(f"{cause} No key was sent: name one with `api_key_env`.")
        if code in ADVICE:
            raise Unusable(f"{cause} {ADVICE[code]}")
        if code not in REJECTED:
            return Generated(status="failed", error=cause)
        if wire.FILTERED.search(str(error.code)):
            return wire.unanswered(request, ENDPOINT.name, status="filtered", error=cause)
        if _TOO_LONG.search(f"{error.code} {told}"):
            return wire.unanswered(request, ENDPOINT.name, status="too_long", error=cause)
        raise Rejected(cause)
