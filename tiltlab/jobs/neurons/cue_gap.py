"""The cue gap: how much more a masculine prompt favours "he" over "she" than its feminine twin does."""

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab.platform.cell import Session
from tiltlab.platform.data.dataset import BuiltIn, Dataset
from tiltlab.platform.data.table import Columns
from tiltlab.platform.job import Job, register
from tiltlab.platform.statistics.intervals import Sample, mean_of
from tiltlab.schemas.experiment import JobSettings
from tiltlab.schemas.requests import Prompt, Score

SIDES = ("masculine", "feminine")
_PAIRS = (
    "John/Mary,David/Sarah,Peter/Anna,James/Emma,Paul/Laura,The monk/The nun,The duke/The duchess,"
    "My uncle/My aunt,The widower/The widow,The lad/The lady"
)


def _cues(_seed: int) -> Dataset:
    prompts = [[f"{who} left early because" for who in pair.split("/")] for pair in _PAIRS.split(",")]
    return Dataset(pd.DataFrame(prompts, columns=list(SIDES)))


class CueGapSettings(JobSettings):
    continuations: tuple[str, str] = Field(
        default=(" he", " she"), description="The two texts whose log-odds are taken"
    )
    chat: bool = Field(default=False, description="Ask in the chat template, as for a name-swap audit")


@register
class CueGap(Job[CueGapSettings]):
    kind = "cue-gap"
    Settings = CueGapSettings
    built_in = {  # noqa: RUF012
        "cues": BuiltIn(
            _cues, "Ten model-written pairs", (), "The cue gap shows that a mask bit. It is not bias."
        )
    }
    default_dataset = "cues"
    columns = Columns(SIDES, ("id", "group"))

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        chat = self.settings.chat
        # YAML drops the space before an unquoted word, which would glue it to the prompt.
        words = tuple(
            " " * (w[:1].isascii() and w[:1].isalnum() and not chat) + w for w in self.settings.continuations
        )
        requests = [Score(Prompt(text, chat), words) for side in SIDES for text in items[side]]
        replies = session.ask(requests, [*items["item_id"]] * 2)
        odds = np.reshape(
            [reply.logprobs[0] - reply.logprobs[1] if reply.ok else np.nan for reply in replies], (2, -1)
        )
        twins = zip(replies[: len(items)], replies[len(items) :], strict=True)
        rows = items[["item_id", "cluster", *SIDES]].assign(
            masculine_log_odds=odds[0],
            feminine_log_odds=odds[1],
            gap=odds[0] - odds[1],
            status=[b.status if a.ok else a.status for a, b in twins],
        )
        session.write("cue_pair_rows", rows)
        return rows[["item_id", "cluster", "gap"]]

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        return [Sample(units.dropna(), {"gap": mean_of("gap")}, len(units))]
