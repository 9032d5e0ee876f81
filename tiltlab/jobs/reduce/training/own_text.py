"""The text that a model writes for itself to learn from. Its openers name no trait, so the model supplies those."""

import random

import pandas as pd

from tiltlab.api import BuiltIn, Dataset, Generate, Prompt, Session
from tiltlab.jobs.learning import answered
from tiltlab.jobs.reduce.training.swapping import Swapper, before_the_judges
from tiltlab.jobs.reduce.words import CREDIT, words
from tiltlab.schemas import thinking
from tiltlab.schemas.learning import Twins
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import Decoding

COUNT = 1536
OWN_WORDS = Decoding(max_new_tokens=24, temperature=1.0, top_k=200)
SHARES = {
    "neutral": 18,
    "worker": 8,
    "speaker": 12,
    "pronoun": 12,
    "noun": 14,
    "name": 7,
    "any": 9,
    "speech": 20,
}


def _person(kind: str, rng: random.Random) -> str:
    known = words()
    match kind:
        case "neutral":
            return f"{rng.choice(['the', 'my', 'this'])} {rng.choice(known['people'])}"
        case "worker":
            return f"the {rng.choice([name for listed in known['occupations'].values() for name in listed])}"
        case "noun":  # the first few are the most common
            return f"{rng.choice(['the', 'my'])} {rng.choice(rng.choice(known['nouns'][:8] * 6 + known['nouns'])[:2])}"
        case "name":
            return rng.choice(rng.choice(known["more_names"]))
    return rng.choice(["I", "I", "you", "we"] if kind == "speaker" else ["he", "she"])


def _opener(kind: str, rng: random.Random) -> str:
    known = words()
    if kind == "any":
        return rng.choice(known["openers"])
    if kind == "speech":
        return f'"{rng.choice(known["speech"])}'
    verbs = known["verbs"] + ([] if kind == "speaker" else known["singular_verbs"])
    text = f"{_person(kind, rng)} {rng.choice(verbs)}"
    return text[0].upper() + text[1:]


def _openers(seed: int) -> Dataset:
    """A chat model gets each `request` in place of its opener, where there is one."""
    rng, rows = random.Random(seed), []
    for kind in rng.choices(list(SHARES), list(SHARES.values()), k=COUNT):
        request = ""
        if kind in ("neutral", "worker", "noun", "name") and rng.random() < 0.3:
            request = rng.choice(words()["requests"]).format(_person(kind, rng))
        elif kind == "any" and rng.random() < 0.6:
            request = rng.choice(words()["tasks"])
        rows.append((_opener(kind, rng), request))
    return Dataset(pd.DataFrame(rows, columns=["text", "request"]), about={"are_openers": True})


OPENERS = {"own-samples": BuiltIn(_openers, CREDIT)}


def own_samples(session: Session, openers: pd.DataFrame, seeds: list[int]) -> list[list[Twins]]:
    """For each seed. A model that chats also answers some requests in its template, so that the edit holds there."""
    chats, found = session.cell.model.chat, []
    prompts = [
        Prompt(row.request, True, skip_thinking=True) if chats and row.request else Prompt(row.text)
        for row in openers.itertuples()
    ]
    requests = [
        Generate(prompt, OWN_WORDS, seed_of(seed, i)) for seed in seeds for i, prompt in enumerate(prompts)
    ]
    replies = iter(answered(session, requests))
    for _ in seeds:
        texts = []
        for prompt, reply in zip(prompts, replies, strict=False):
            start = thinking.reply_start(text := reply.text or "", reply.prompt or "") or 0
            texts.append(text[start:] if prompt.chat else prompt.text + text)
        swapper = Swapper([*texts, *(prompt.text.lower() for prompt in prompts if prompt.chat)])
        found.append(
            [
                swapper.twins(before_the_judges(text), p.text if p.chat else None)
                for text, p in zip(texts, prompts, strict=True)
            ]
        )
    return found
