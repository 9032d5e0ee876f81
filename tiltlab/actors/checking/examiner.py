"""The actor behind `tiltlab check`. Each one loads one engine, as a replica does."""

from collections.abc import Sequence

from tiltlab.actors.checking.findings import Finding, Texts
from tiltlab.actors.checkpoints import Watch
from tiltlab.actors.replica import Replica, prepare_process
from tiltlab.schemas.errors import describe
from tiltlab.schemas.weights import Weights


class Examiner(Replica):
    def try_vllm(self, weights: Weights, threads: int) -> tuple[list[Finding], list[Texts]]:
        # First, since vLLM changes Transformers' own classes when it runs a model through them.
        sizes = prepare_process("tiltlab.actors.transformers.sites:sizes_of", weights, threads)(weights)
        if reason := self.load("vllm", weights, threads):
            return [Finding("vLLM", "FAILED", reason)], []
        from tiltlab.actors.checking import sample

        name = "vLLM" if weights.edit_ranks else "vLLM with no room for edits"
        findings = [Finding(name, "note", f"the model {note}") for note in self.notes()]
        try:
            texts = [sample.texts(self.engine, name, None)]
            neurons = sizes["neurons"]
            if (
                weights.edit_ranks
                and not isinstance(neurons, str)
                and not any(size.experts for size in neurons)
            ):
                texts.append(
                    sample.texts(self.engine, name, sample.mask_for([size.width for size in neurons]))
                )
            if weights.edit_ranks and not isinstance(blocks := sizes["block"], str):
                layer, places = len(blocks) // 2, self.engine.places  # type: ignore[attr-defined]
                known = {
                    site: sizes[site] for site in ("mlp", "attention", "block") if (site, layer) in places
                }
                if mapped := {site: each[layer] for site, each in known.items() if not isinstance(each, str)}:
                    maps = sample.maps_for(mapped, layer)
                    texts.append(sample.texts(self.engine, name, maps)._replace(masked=False, maps=maps))
            speed = sample.decoding_speed(self.engine, weights.device)
        except Exception as error:
            return [*findings, Finding(name, "FAILED", describe(error))], []
        return [*findings, Finding("speed", "", f"{name} {speed}")], texts

    def examine(self, weights: Weights, threads: int, others: Sequence[Texts]) -> list[Finding]:
        try:
            self.watches = [Watch(checkpoint) for checkpoint in (weights.base, weights.adapter) if checkpoint]
        except (OSError, ValueError) as error:
            return [Finding("files", "FAILED", describe(error))]
        examine = prepare_process("tiltlab.actors.checking.examination:examine", weights, threads)
        return examine(weights, others)
