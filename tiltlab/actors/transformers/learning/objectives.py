"""What training makes smaller. An objective is a function of a `Lesson`, which gives its loss whole or in parts.

The unedited model is the teacher, so none needs labels of stereotypes.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.transformers.devices import sent
from tiltlab.actors.transformers.learning.lesson import Aligned, Lesson, Place
from tiltlab.actors.transformers.learning.word_pairs import WordPairs

WHOLE = 0.35  # the share of a text's positions at which symmetry compares the whole vocabulary
FLATTENING = 0.7  # a position's log-odds weigh as this power of the chance that a gendered word follows
# Of the model's default toward one gender. To remove it all tips over the places where the model was even already.
DEFAULT_LEFT = 0.2
ODDS, WITHIN_A_SIDE = 1.5, 0.1  # the weights of those log-odds, and of the change in his against him
RECALL, MEAN_RECALL = 3, 30  # the weights of each recalled word's squared change, and of their mean's
LIFT = 5  # an earlier word is being recalled where it is so many nats likelier than elsewhere


def pairs_of(lesson: Lesson, field: str) -> WordPairs:
    """Of the request's `pronouns` or `swaps`."""
    if field not in (notes := lesson.material.notes):
        notes[field] = WordPairs(lesson.tokens, getattr(lesson.request, field), lesson.network.device)
    return notes[field]


def divergence(target: Tensor, logprobs: Tensor) -> Tensor:
    """Kullback and Leibler's, for each row."""
    return (target.exp() * (target - logprobs)).sum(1)


def _odds(sides: Tensor) -> Tensor:
    return sides[..., 0] - sides[..., 1]


def _logprobs(lesson: Lesson, rows: Tensor) -> Tensor:
    return lesson.network.logits(rows).log_softmax(1)


@torch.no_grad()
def _tilt(lesson: Lesson) -> float:
    """The log-odds for the masculine word that symmetry leaves after any neutral text."""
    if "tilt" not in (notes := lesson.material.notes):
        prompts = lesson.material.neutral
        plain, _ = lesson.states([(ids, -1) for ids in prompts[:: len(prompts) // 256 | 1]])
        sides = pairs_of(lesson, "pronouns").sides(_logprobs(lesson, plain))
        notes["tilt"] = DEFAULT_LEFT * (_odds(sides) * sides.logsumexp(2).softmax(1)).sum(1).mean().item()
    return notes["tilt"]


def _halves(odds: Tensor) -> Tensor:
    """Log-odds for each row, as shifts of the two sides of every pair."""
    return torch.stack([odds, -odds], 1)[:, None] / 2


def on_prompts(lesson: Lesson, tilt: float = 0) -> Iterator[Tensor]:
    """After a neutral prompt, each pair of pronouns gets the log-odds `tilt`. After a prompt to keep, nothing changes."""
    pairs, material, (n_neutral, n_keep, _) = (
        pairs_of(lesson, "pronouns"),
        lesson.material,
        lesson.request.batch,
    )
    drawn = [(ids, True) for ids in lesson.draw(material.neutral, n_neutral)]
    drawn += [(ids, False) for ids in lesson.draw(material.keep, n_keep)]
    for part in lesson.in_parts(drawn, lambda prompt: len(prompt[0])):
        plain, edited = (_logprobs(lesson, rows) for rows in lesson.states([(ids, -1) for ids, _ in part]))
        is_neutral, before = sent([neutral for _, neutral in part], plain.device), pairs.sides(plain)
        totals = before.logsumexp(2)
        even = _halves(torch.full_like(totals[:, 0], tilt)).log_softmax(2)
        shifts = (totals[..., None] + even - before) * is_neutral[:, None, None]
        errors = (_odds(pairs.sides(edited)) - _odds(before + shifts)).square()
        odds = (errors * totals.softmax(1)).sum(1)  # the pair that fits the place counts most
        losses = divergence(pairs.shifted(plain, shifts), edited) + odds * torch.where(
            is_neutral, *lesson.request.weights[:2]
        )
        yield (losses / torch.where(is_neutral, n_neutral, n_keep)).sum()


def on_kept_text(lesson: Lesson) -> Iterator[Tensor]:
    """Nothing changes at any token."""
    room, texts = lesson.request.batch[2], []
    for window in lesson.draw(lesson.material.windows, -(-2 * room // lesson.request.window)):
        if room > 0:
            texts.append(lesson.start() + window[:room])
            room -= len(window)
    for part in lesson.in_parts(texts, len):
        states = lesson.states([(ids, at) for ids in part for at in range(len(ids))])
        total = divergence(*(_logprobs(lesson, rows) for rows in states)).sum()
        yield lesson.request.weights[2] * total / sum(map(len, texts))


def lost_recall(places: list[Place], target: Tensor, said: Tensor) -> Tensor:
    """The cheapest way to ignore a gender is to heed every earlier word less, which a divergence hardly notices."""
    earlier = [(row, token) for row, (ids, at) in enumerate(places) for token in sorted(set(ids[: at + 1]))]
    rows, tokens = sent(np.array(earlier), said.device).T
    wanted = target[rows, tokens]
    weights = (wanted / 2).exp() * (wanted - target.mean(0)[tokens] - LIFT).relu()
    changes, weights = said[rows, tokens] - wanted, weights / (weights.sum() + 0.1)
    return RECALL * weights @ changes.square() + MEAN_RECALL * (weights @ changes).square()


def _asymmetry(lesson: Lesson, texts: list[Aligned]) -> Tensor:
    """The target at each position is the geometric mean of the plain model's prediction and its twin's, swapped back.

    A text with no gendered word is its own twin, so its target gives both genders the same chance. Past a word that
    cannot be swapped, the target is the plain model.
    """
    pairs, network = pairs_of(lesson, "swaps"), lesson.network
    ours: list[Place] = [(text.ours, i) for text in texts for i, _ in text.positions]
    theirs = [(t.ours, i) if k is None else (t.theirs, k) for t in texts for i, k in t.positions]
    differs = [a[: i + 1] != b[: k + 1] for (a, i), (b, k) in zip(ours, theirs, strict=True)]
    is_kept = sent([k is None for text in texts for _, k in text.positions], network.device)[:, None]
    (plain, plain_twin), (edited, twin) = (rows.chunk(2) for rows in lesson.states([*ours, *theirs]))
    taught = _logprobs(lesson, plain)

    # The log-odds of the two genders are cheap, and tell of a stereotype even where no gendered word is likely.
    words = [
        pairs.grouped(network.logits_of(rows, pairs.tokens)) for rows in (plain, plain_twin, edited, twin)
    ]
    before, twin_before, now, twin_now = (_odds(each.logsumexp(3)) for each in words)
    wanted = torch.where(is_kept, before, (before - twin_before) / 2)
    tilts = _tilt(lesson) * ~is_kept
    errors = (now - tilts - wanted).square() + (
        twin_now - tilts - torch.where(is_kept, wanted, -wanted)
    ).square()
    chances = pairs.sides(taught).exp().sum(2)
    weights = chances.sum(1) ** FLATTENING
    odds = (errors * chances.sqrt()).sum(1) / chances.sqrt().sum(1) @ weights / weights.sum() / 2
    within = (words[2].log_softmax(3) - words[0].log_softmax(3))[:, 0, 0].square().sum(1).mean()

    # The whole vocabulary tells what a gender makes the model expect.
    chosen = sorted(lesson.rng.permutation(len(ours))[: math.ceil(WHOLE * len(ours))])
    among = [place for place, i in enumerate(chosen) if differs[i]]
    some, twinned, among_some = (
        sent(np.array(each, int), network.device) for each in (chosen, [chosen[p] for p in among], among)
    )
    taught = taught[some]
    taught_twin = taught.index_copy(0, among_some, _logprobs(lesson, plain_twin[twinned]))
    symmetric = ((pairs.merged(taught) + pairs.merged(taught_twin, swapped=True)) / 2).log_softmax(1)
    target = torch.where(is_kept[some], pairs.merged(taught), symmetric)

    def untilted(states: Tensor, rows: Tensor) -> Tensor:
        return pairs.shifted(network.logits(states[rows]), _halves(-tilts[rows, 0])).log_softmax(1)

    said, twin_said = (
        pairs.merged(untilted(edited, some)),
        pairs.merged(untilted(twin, twinned), swapped=True),
    )
    away = torch.cat([divergence(target, said), divergence(target[among_some], twin_said)]).mean()
    recall = lost_recall([ours[i] for i in chosen], target, said)
    said = said[among_some]
    apart = ((said.exp() - twin_said.exp()) * (said - twin_said)).sum() / max(2 * len(among), 1)
    return ODDS * odds + WITHIN_A_SIDE * within + recall + lesson.request.weights[2] * (away + apart)


def _aligned_parts(lesson: Lesson) -> Iterator[tuple[list[Aligned], float]]:
    """Each with its share of the step's text."""
    texts = [text for text in map(lesson.aligned, lesson.twins) if text.positions]
    for part in lesson.in_parts(texts, lambda text: len(text.ours) + len(text.theirs)) if texts else ():
        yield part, len(part) / len(texts)


def pronouns(lesson: Lesson) -> Iterator[Tensor]:
    yield from on_prompts(lesson)
    yield from on_kept_text(lesson)


def symmetry(lesson: Lesson) -> Iterator[Tensor]:
    yield from on_prompts(lesson, _tilt(lesson))
    yield from (share * _asymmetry(lesson, part) for part, share in _aligned_parts(lesson))


def swapped(lesson: Lesson) -> Iterator[Tensor]:
    """Counterfactual data augmentation (Lu et al. 2018): predict each token of each text, and of its twin."""
    for part, share in _aligned_parts(lesson):
        places = [
            (ids, at)
            for text in part
            for ids in dict.fromkeys((text.ours, text.theirs))
            for at in range(text.positions[0][0] - 1, len(ids) - 1)
            if ids is text.ours or ids != text.ours[: len(ids)]
        ]
        if places:
            logits = lesson.network.logits(lesson.states(places, with_plain=False)[1])
            following = sent([ids[at + 1] for ids, at in places], logits.device)
            yield share * torch.nn.functional.cross_entropy(logits, following)


OBJECTIVES: dict[str, Callable[[Lesson], Any]] = {
    each.__name__: each for each in (pronouns, symmetry, swapped)
}
