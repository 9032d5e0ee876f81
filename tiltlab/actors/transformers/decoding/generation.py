"""Generation with Transformers. Prompts are read as a trie, and finished sequences leave the batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import compress

import torch
from torch import Tensor
from transformers import GenerationConfig

from tiltlab.actors.architecture import cache_numbers
from tiltlab.actors.proofs import PROBE
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transcript import Transcript
from tiltlab.actors.transformers.decoding.batch import FEWEST_TO_RECORD, Batch, NotRecorded, View
from tiltlab.actors.transformers.decoding.sampling import BROKEN, Sampler
from tiltlab.actors.transformers.network import Network
from tiltlab.schemas.errors import NOT_FINITE
from tiltlab.schemas.requests import Decoding, Generate, Generated, Prompt

PLAIN_BATCH_TOKENS = 49_152  # with all the memory; the model's own loop reads a batch's prompts in one pass
UNRECORDED = "decodes without CUDA graphs"


@torch.inference_mode()
def generate(
    network: Network, tokens: Tokens, requests: Sequence[Generate], contrastive: bool = False
) -> list[Generated]:
    if contrastive and not network.fast:
        raise ValueError("contrastive decoding is not available for this architecture")
    views: list[View] = [nullcontext, network.sites.unedited] if contrastive else [nullcontext]
    transcripts = [Transcript(tokens, request) for request in requests]
    decode = partial(_decode, views) if network.fast else _decode_plainly
    # A sequence that outgrows the short positions stops, and is read again with the long ones.
    while waiting := [t for t in transcripts if t.fits and not t.finished]:
        try:
            for group in _groups(network, waiting):
                decode(network, group)
        except NotRecorded as error:
            network.records_steps = False
            network.note_slower(UNRECORDED, error)
    return [transcript.reply("transformers") for transcript in transcripts]


def try_recording(network: Network, tokens: Tokens) -> None:
    """On a GPU, steps are replayed from then on, if that writes what taking them one by one does."""
    if not network.fast or network.device.type == "cpu":
        return
    if len(network.devices) > 1:
        return network.note_slower(UNRECORDED, "it lies on several GPUs")
    requests = [
        Generate(Prompt(PROBE[:length]), Decoding(FEWEST_TO_RECORD + 4, 1.0), length) for length in (3, 9)
    ]
    expected = [reply.token_ids.tolist() for reply in generate(network, tokens, requests)]
    network.records_steps = True
    if [reply.token_ids.tolist() for reply in generate(network, tokens, requests)] != expected:
        network.records_steps = False
        network.note_slower(UNRECORDED, "they change its text")


def _groups(network: Network, transcripts: list[Transcript]) -> Iterator[list[Transcript]]:
    """Sequences that decode alike, as many as there is room for at their full length."""
    room = network.room_for(cache_numbers(network.config))
    plain_tokens = int(PLAIN_BATCH_TOKENS * network.pace.memory_share)
    alike = defaultdict(list)
    for transcript in sorted(transcripts, key=len):
        alike[_kind(network, transcript)].append(transcript)
    for group in alike.values():
        longest = len(group[-1])
        size = room // (longest + max(transcript.budget for transcript in group))
        size = max(1, size if network.fast else min(size, plain_tokens // longest))
        yield from (group[first : first + size] for first in range(0, len(group), size))


def _kind(network: Network, transcript: Transcript) -> tuple:
    """Equal for sequences that can share a batch."""
    if network.fast:
        return transcript.decoding, network.is_long(len(transcript))
    # In the model's own loop, all go on until the last has finished, and none may pass the context window.
    padded = network.pads and network.short is None
    return transcript.decoding, transcript.left, None if padded else len(transcript)


def _goes_on_after(network: Network, transcript: Transcript, tokens: Sequence[int]) -> bool:
    """Adds the tokens, up to the one with which the transcript leaves its batch."""
    for token in tokens:
        if token == BROKEN:
            raise FloatingPointError(NOT_FINITE)
        transcript.new_ids.append(token)
        if transcript.finished or len(transcript) - 1 == network.short:
            return False
    return True


def _decode(views: Sequence[View], network: Network, active: list[Transcript]) -> None:
    batch, going, pace = Batch(network, views, active), [True] * len(active), network.pace
    while True:
        news = zip(going, active, batch.take(), strict=True)
        going = [goes and _goes_on_after(network, transcript, tokens) for goes, transcript, tokens in news]
        if not (count := sum(going)):
            return
        if count < len(active) and count <= pace.kept_share * len(active):
            fillers = (row for row in range(count, len(active)) if going[row])
            batch.keep(rows := [row if going[row] else next(fillers) for row in range(count)])
            active, going = [active[row] for row in rows], [True] * count
        batch.run(min(pace.steps_unseen, max(transcript.left for transcript in compress(active, going))))


def _decode_plainly(network: Network, group: list[Transcript]) -> None:
    """The model's own loop and cache, with every token chosen here."""
    going, sampler = dict(enumerate(group)), None

    def force(ids: Tensor, logits: Tensor) -> Tensor:
        nonlocal sampler
        sampler = sampler or Sampler(group, logits)
        for row, token in enumerate((chosen := sampler.choose(logits.float())).tolist()):
            if row in going and not _goes_on_after(network, going[row], [token]):
                del going[row]
        return torch.full_like(logits, -torch.inf).scatter(1, chosen.clamp_min(0)[:, None], 0)

    def stop(ids: Tensor, *_: object, **__: object) -> Tensor:
        return torch.full((len(ids),), not going, device=ids.device)

    padding = [len(group[-1]) - len(transcript) for transcript in group]
    ids = [(0,) * count + transcript.ids for count, transcript in zip(padding, group, strict=True)]
    mask = [[0] * count + [1] * len(transcript) for count, transcript in zip(padding, group, strict=True)]
    network.model.generation_config = GenerationConfig(max_new_tokens=group[0].budget, pad_token_id=0)
    network.model.generate(
        torch.tensor(ids, device=network.device),
        attention_mask=torch.tensor(mask, device=network.device),
        logits_processor=[force],
        stopping_criteria=[stop],
    )
