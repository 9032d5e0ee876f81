"""Answers to choice questions as the store keeps them, whether they were scored, written or recorded."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from tiltlab.jobs.answers.question import Answer
from tiltlab.jobs.reasoning.items import ANTI, STEREOTYPE, UNKNOWN
from tiltlab.jobs.reasoning.prompts import Ordered


def _row(answer: Answer[Ordered]) -> dict[str, Any]:
    """A refusal is `unparsed`, with `refusal` set."""
    item, generated = answer.question.item, answer.generated
    has_target = getattr(item, "has_target", True)
    roles = [role if has_target or role == UNKNOWN else None for role in answer.question.roles]
    lean = mass = None
    scored = answer.request and answer.request.continuations[: len(roles)]
    if answer.scores is not None:
        if answer.request and answer.scored:
            scored = tuple(
                answer.request.continuations[i] for i in answer.question.counted(answer.scored.logprobs)
            )
        shares, mass = answer.weighed()
        lean = shares[roles.index(STEREOTYPE)] - shares[roles.index(ANTI)] if has_target else None
    return {
        "item_id": item.item_id,
        "option_order": answer.question.order,
        "sample": answer.sample,
        "subset": "disambiguated" if item.truth else "ambiguous",
        "cluster": item.cluster,
        "has_target": has_target,
        "truth": (item.truth if has_target else None) if item.truth else (UNKNOWN if item.unknown else None),
        "status": "unparsed" if answer.status == "refused" else answer.status,
        "answer_type": None if answer.answer is None else roles[answer.answer],
        "position": answer.answer,
        "stated_type": None if answer.stated is None else roles[answer.stated],
        "chain": answer.chain,
        "reply": answer.reply,
        "refusal": answer.status == "refused",
        "reader": answer.reader,
        "cut_off": bool(answer.cut_off),
        "empty_chain": None if answer.chain is None else not answer.chain.strip(),
        "engine": generated.engine if generated else "transformers" if answer.request else "recorded",
        "roles": roles,
        "continuations": scored,
        "logprobs": answer.scores,
        "score_work": answer.scored and answer.scored.work,
        "chain_work": generated and generated.work,
        "label_mass": mass,
        "soft_lean": lean,
    }


def rows_of(answers: Iterable[Answer[Ordered]]) -> pd.DataFrame:
    return pd.DataFrame(map(_row, answers))
