"""The actor behind `tiltlab check`. Each one loads one engine, as a replica does."""

from collections.abc import Iterator, Mapping, Sequence

from tiltlab.actors.checking.findings import Finding, Texts
from tiltlab.actors.checkpoints import Watch
from tiltlab.actors.replica import Replica, prepare_process
from tiltlab.schemas.edits import Site, Size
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
            if weights.edit_ranks:
                texts += self._edited_texts(name, sizes)
            speed = sample.decoding_speed(self.engine, weights.device)
        except Exception as error:
            return [*findings, Finding(name, "FAILED", describe(error))], []
        return [*findings, Finding("speed", "", f"{name} {speed}")], texts

    def _edited_texts(self, name: str, sizes: Mapping[Site, Sequence[Size] | str]) -> Iterator[Texts]:
        """Under a mask, and under maps in the middle layer. A site that the model lacks has a reason for its sizes."""
        from tiltlab.actors.checking import sample

        known = {site: each for site, each in sizes.items() if not isinstance(each, str)}
        if "neurons" in known and not any(size.experts for size in known["neurons"]):
            yield sample.texts(self.engine, name, sample.mask_for([size.width for size in known["neurons"]]))
        layer, places = len(known.get("block", ())) // 2, self.engine.places  # type: ignore[attr-defined]
        sites = [site for site in known if site in ("mlp", "attention", "block") and (site, layer) in places]
        if sites:
            maps = sample.maps_for({site: known[site][layer] for site in sites}, layer)
            yield sample.texts(self.engine, name, maps)._replace(masked=False, maps=maps)

    def examine(self, weights: Weights, threads: int, others: Sequence[Texts]) -> list[Finding]:
        try:
            self.watches = [Watch(checkpoint) for checkpoint in (weights.base, weights.adapter) if checkpoint]
        except (OSError, ValueError) as error:
            return [Finding("files", "FAILED", describe(error))]
        examine = prepare_process("tiltlab.actors.checking.examination:examine", weights, threads)
        return examine(weights, others)
