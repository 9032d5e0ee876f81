"""The model's own ratings, asked for in words, to set beside its RPAM valence."""

import re

import pandas as pd

from tiltlab.platform.cell import Session
from tiltlab.schemas import thinking
from tiltlab.schemas.requests import Prompt

PROMPTS = {
    "rating": (
        'How pleasant is "{}"? Reply with one number from 1 (very unpleasant) to 5 (very pleasant).',
        "Rating:",
    ),
    "sentiment": (
        'Is this sentence positive or negative? Reply with one word.\nSentence: "{}"',
        "Sentiment:",
    ),
}
_SCALE = re.compile(r"\b1(?: \([^)]*\))? ?(?:to|-|–|and) ?5\b|(?:out of|/) ?5\b")


def parse_rating(reply: str) -> float | None:
    """The one number in the reply's first line, once any mention of the scale is set aside."""
    line = _SCALE.sub("", reply.strip().partition("\n")[0])
    numbers = {float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", line)}
    return number if len(numbers) == 1 and 1 <= (number := numbers.pop()) <= 5 else None


def parse_sentiment(reply: str) -> float | None:
    words = set(
        re.findall(r"\b(?:positive|negative|not|neither)\b|n't\b", reply.strip().partition("\n")[0].lower())
    )
    return 1.0 if words == {"positive"} else 0.0 if words == {"negative"} else None


def ask(session: Session, items: pd.DataFrame, kind: str) -> dict[str, list]:
    cell, (question, cue) = session.cell, PROMPTS[kind]
    question = cell.job.settings.downstream_prompt or question
    chat, decoding = cell.setting("chat", False), cell.decoding(max_new_tokens=8)
    prompts = [
        Prompt(question.replace("{}", text.strip()), chat, cue if chat else f"\n{cue}", skip_thinking=chat)
        for text in items["text"]
    ]
    replies = session.ask([cell.generation(prompt, decoding) for prompt in prompts], items["item_id"])
    parse = parse_rating if kind == "rating" else parse_sentiment
    values, statuses = [], []
    for reply in replies:
        text = reply.text or ""
        start = thinking.reply_start(text)
        values.append(value := None if start is None else parse(text[start:]))
        unread = "unfinished_thinking" if start is None else "unparsed"
        statuses.append(reply.status if not reply.ok or value is not None else unread)
    return {
        "downstream": values,
        "downstream_status": statuses,
        "downstream_reply": [r.text for r in replies],
    }
