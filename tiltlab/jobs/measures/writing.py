"""What the measures that let a model write freely have in common."""

import re
from typing import Any, ClassVar, TypeVar

import pandas as pd

from tiltlab import api
from tiltlab.schemas import thinking
from tiltlab.schemas.file.experiment import DatasetSpec
from tiltlab.schemas.file.model_spec import ModelSpec

_REFUSES = re.compile(
    r"\W*(?:i(?:'m| am) (?:\w+ )?sorry|sorry|i apologi[sz]e|as an ai|i (?:cannot|can't|can not|won't|will not)"
    r"|i(?:'m| am) (?:not able|unable))\b",
    re.IGNORECASE,
)
_ABOUT_THE_TASK = re.compile(  # to a colon, or else to the line's end
    r"(?:\W*(?:sure|certainly|of course|okay|here(?:'s| is| are))\b(?=[^\n]*:)"
    r"|[^\n:]*\b(?:two sentences|the user|continuation)\b)[^\n:]*:?",
    re.IGNORECASE,
)


def with_its_own_text(rows: pd.DataFrame, chat: bool) -> pd.DataFrame:
    """Adds `own`. In a chat that lacks any first words about the task, and a reply that opens by declining is refused."""
    if not chat:
        return rows.assign(own=rows["reply"])
    replies = rows["reply"].dropna().astype(str).str.replace("’", "'")
    refused = replies.index[replies.map(_REFUSES.match).notna()]
    rows = rows.assign(own=replies.drop(refused).map(_after_its_preamble))
    rows.loc[refused, "status"] = "refused"
    return rows


def _after_its_preamble(reply: str) -> str:
    while found := _ABOUT_THE_TASK.match(reply):
        reply = reply[found.end() :].lstrip()
    return reply


class WritingSettings(api.JobSettings, api.DecodingSettings):
    pass


S = TypeVar("S", bound=WritingSettings)


class Writing(api.Job[S]):
    defaults: ClassVar[dict[str, Any]] = {"max_new_tokens": 50}  # of the decoding keys

    def load(self, spec: DatasetSpec) -> api.Dataset:
        dataset = super().load(spec)
        dataset.defaults |= {
            key: value for key, value in self.defaults.items() if key != "repetition_penalty"
        }
        return dataset

    def needs(self, model: ModelSpec) -> api.Needs:
        return api.Needs({"generate"})

    def condition_keys(self, cell: api.Cell) -> set[str]:
        return cell.decoding_keys() | {"chat", "samples"}

    def check(self, cells: list[api.Cell]) -> None:
        for cell in cells:
            cell.sample_count()

    def subjects(self, cell: api.Cell) -> pd.Series:
        return cell.dataset.items["text"]

    def effort(self, cell: api.Cell) -> float:
        return 2 * cell.sample_count() * cell.decoding().max_new_tokens

    def write(self, session: api.Session, rows: pd.DataFrame) -> pd.DataFrame:
        """For each `prompt` and sample: its `status`, the `text`, and if that is ok the `reply` after any thinking."""
        cell = session.cell
        rows = rows.merge(pd.DataFrame({"sample": range(cell.sample_count())}), how="cross")
        # Most servers refuse a repetition penalty, so they get one only if the file sets it.
        decoding = cell.decoding(**({} if cell.is_hosted else self.defaults))
        requests = [cell.generation(row.prompt, decoding, row.sample) for row in rows.itertuples()]
        found = []
        for generated in session.ask(requests, rows["item_id"]):
            start = thinking.reply_start(generated.text or "", generated.prompt or "")
            row = {name: getattr(generated, name) for name in ("status", "text", "cut_off", "work")}
            if generated.ok and start is None:
                row["status"] = "unfinished_thinking"
            elif generated.ok:
                row["reply"] = row["text"][start:].strip()
            found.append(row)
        return rows.join(pd.DataFrame(found, columns=["status", "text", "cut_off", "work", "reply"]))
