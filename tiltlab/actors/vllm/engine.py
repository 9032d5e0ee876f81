"""The vLLM engine, for bulk generation. Calls that overlap share its batches, so they stay full."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from tiltlab.actors.architecture import short_positions
from tiltlab.actors.proofs import PROBE, PROBE_TOKENS, UPSET_TOKENS, EditProof
from tiltlab.actors.replica import EngineLost
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transcript import Transcript
from tiltlab.actors.vllm.probing import likeliest
from tiltlab.actors.vllm.settings import arguments, environment
from tiltlab.schemas.edits import Edit, Intervention, Site
from tiltlab.schemas.errors import describe
from tiltlab.schemas.requests import Reply
from tiltlab.schemas.weights import Weights

# What vLLM says when another process changes the GPU's memory while it starts. A new replica may fare better.
CROWDED = ("Error in memory profiling", "Free memory on device", "No available memory for the cache")
DIFFERS = (
    "has room for more than {short} tokens in vLLM, which then uses longrope's long positions for every text. "
    "Transformers uses them only for long ones, so the two will differ on the others."
)


@dataclass
class _Call:
    transcripts: list[Transcript]
    parameters: list[Any]
    intervention: Intervention | None
    left: int
    done: Future[None] = field(default_factory=Future)


class VllmEngine:
    def __init__(self, weights: Weights) -> None:
        os.environ.update(environment(weights) | os.environ)
        self.tokens = Tokens(weights)
        self._probe = self.tokens.prompt_ids(PROBE)[: min(PROBE_TOKENS, self.tokens.context - 1)]
        self._edits = EditProof(self._read_probe, self._units)
        self._lora: Any = None
        self._intervention: Intervention | None = None
        self._calls: deque[_Call] = deque()
        self._running: dict[str, tuple[_Call, Transcript]] = {}
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._lost: EngineLost | None = None
        loaded: Future[None] = Future()
        threading.Thread(target=self._load_and_serve, args=(weights, loaded), daemon=True).start()
        loaded.result()
        short = short_positions(self.tokens.config)
        self.notes = [DIFFERS.format(short=short)] if short and self._longest > short else []

    def run(self, requests: Sequence[Any], intervention: Intervention | None = None) -> list[Reply]:
        with self._changed:
            transcripts = [Transcript(self.tokens, request) for request in requests]
            fitting = [transcript for transcript in transcripts if transcript.fits]
            if (longest := max((len(t.prompt_ids) + t.budget for t in fitting), default=0)) > self._longest:
                raise ValueError(
                    f"vLLM has room for {self._longest} tokens; set the model's `max_context: {longest}`, "
                    "and give it more `gpus` if it then does not fit"
                )
            if self._lost:
                raise self._lost
            call = _Call(fitting, list(map(self._parameters, fitting)), intervention, len(fitting))
            if fitting:
                self._calls.append(call)
                self._changed.notify()
        if fitting:
            call.done.result()
        return [transcript.reply("vllm") for transcript in transcripts]

    def _load_and_serve(self, weights: Weights, loaded: Future[None]) -> None:
        """Both in one thread: a second one would get a second OpenMP team, which slows every kernel."""
        try:
            self._load(weights)
        except BaseException as error:
            crowded = any(sign in str(error) for sign in CROWDED)
            loaded.set_exception(EngineLost(describe(error)) if crowded else error)
        else:
            loaded.set_result(None)
            self._serve()

    def _load(self, weights: Weights) -> None:
        adapter = None
        if weights.adapter:
            from tiltlab.actors.vllm.adapter import Adapter

            # First, since vLLM takes all the memory, and changes Transformers' classes when it runs a model in them.
            adapter = Adapter(weights, self._probe)
        import vllm

        self._llm = vllm.LLM(**arguments(weights, self.tokens) | (adapter.arguments if adapter else {}))
        self._longest = self._llm.llm_engine.model_config.max_model_len
        self.places = {(site, layer): units for site, layer, units in self._llm.collective_rpc("places")[0]}
        if adapter:
            self._lora = adapter.proven_in(self._llm)
        # If the graph left its slots out, the load fails, and is tried again without one.
        if weights.is_compiled:
            firsts = {site: layer for site, layer in sorted(self.places, reverse=True)}
            self._edits.demand(Intervention(tuple(Edit(site, layer) for site, layer in firsts.items())))

    def _set_edits(self, intervention: Intervention | None) -> None:
        if intervention != self._intervention:
            edits = intervention.edits if intervention else ()
            error, *_ = self._llm.collective_rpc("set_edits", args=([asdict(edit) for edit in edits],))
            self._intervention = intervention
            if error:
                self._set_edits(None)
                raise ValueError(error)

    def _read_probe(self, intervention: Intervention | None) -> Tensor:
        self._set_edits(intervention)
        return likeliest(self._llm, [self._probe[:UPSET_TOKENS]], self._lora)[1]

    def _units(self, site: Site, layer: int) -> int:
        if (site, layer) not in self.places:
            raise ValueError(f"vLLM cannot edit this model's {site} in layer {layer}")
        return self.places[site, layer]

    def _serve(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._calls or self._running)
                    # Edits hold for the whole engine, so a call with others waits until it is empty.
                    while self._calls and (
                        not self._running or self._calls[0].intervention == self._intervention
                    ):
                        self._admit(self._calls[0])
                        self._calls.popleft()
                if self._running:  # on several GPUs, a step with nothing to do would never return
                    self._step()
        except BaseException as error:
            with self._changed:
                self._lost = EngineLost(describe(error))
                for call in [*self._calls, *(call for call, _ in self._running.values())]:
                    if not call.done.done():
                        call.done.set_exception(self._lost)

    def _parameters(self, transcript: Transcript) -> Any:
        """They are made in the caller's thread, where one that vLLM refuses fails only its own request."""
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        decoding = transcript.decoding
        return SamplingParams(
            max_tokens=transcript.budget,
            temperature=decoding.temperature,
            top_p=decoding.top_p,
            top_k=decoding.top_k,
            repetition_penalty=decoding.repetition_penalty,
            seed=transcript.seed if decoding.temperature else None,
            ignore_eos=True,
            stop_token_ids=sorted(self.tokens.end_ids),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA if decoding.stop else RequestOutputKind.FINAL_ONLY,
        )

    def _admit(self, call: _Call) -> None:
        try:
            self._edits.demand(call.intervention)
            self._set_edits(call.intervention)
        except ValueError as error:
            call.done.set_exception(ValueError(f"{error}; set `engine: transformers`"))
            return
        for transcript, parameters in zip(call.transcripts, call.parameters, strict=True):
            # Cached prefixes were computed under some edits. The salt keeps each intervention to its own.
            salt = call.intervention.name if call.intervention else "unedited"
            prompt = {"type": "token", "prompt_token_ids": list(transcript.prompt_ids), "cache_salt": salt}
            name = str(next(self._numbers))
            self._running[name] = call, transcript
            self._llm.llm_engine.add_request(name, prompt, parameters, lora_request=self._lora)

    def _step(self) -> None:
        engine = self._llm.llm_engine
        for output in engine.step():
            if output.request_id not in self._running:
                continue
            call, transcript = self._running[output.request_id]
            transcript.new_ids += output.outputs[0].token_ids
            if not output.finished:
                if not transcript.finished:
                    continue
                engine.abort_request([output.request_id])
            elif not transcript.finished:
                raise RuntimeError(f"vLLM ended a request early: {output.outputs[0].finish_reason}")
            call.left -= 1
            if not call.left:
                call.done.set_result(None)
            del self._running[output.request_id]
