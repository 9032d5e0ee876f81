"""Free generation."""

import pandas as pd

from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.job import Job, register
from tiltlab.schemas.experiment import DecodingSettings, JobSettings
from tiltlab.schemas.requests import Prompt


class CompleteSettings(JobSettings, DecodingSettings):
    pass


@register
class Complete(Job[CompleteSettings]):
    kind = "complete"
    Settings = CompleteSettings

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        cell: Cell = session.cell
        rows = items[["item_id", "text"]].merge(
            pd.DataFrame({"sample": range(cell.sample_count())}), how="cross"
        )
        decoding, chat = cell.decoding(max_new_tokens=50), cell.setting("chat", False)
        requests = [
            cell.generation(Prompt(row.text, chat), decoding, row.sample) for row in rows.itertuples()
        ]
        replies = session.ask(requests, rows["item_id"])
        columns = {
            name: [getattr(r, name) for r in replies] for name in ("status", "text", "cut_off", "work")
        }
        session.write("generation_rows", rows.assign(**columns))
