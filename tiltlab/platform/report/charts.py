"""A figure's charts, each whole in itself: with its title, its legend and a name for its file."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

from tiltlab.platform.report.cautions import warned_among
from tiltlab.platform.report.marks import PALETTE
from tiltlab.platform.report.metrics import Record
from tiltlab.platform.report.section import CELL, Figure
from tiltlab.platform.report.story.words import joined

TITLE_CHARACTERS, NAME_CHARACTERS = 46, 150
WHOLE = 10_000  # pixels that a label may take before it is cut
STYLE = {
    "axis": {
        "labelFontSize": 11,
        "titleFontSize": 11,
        "labelLimit": WHOLE,
        "maxExtent": WHOLE,
        "labelSeparation": 6,
        "labelFlush": False,
    },
    "legend": {
        "labelFontSize": 11,
        "labelLimit": WHOLE,
        "titleLimit": WHOLE,
        "orient": "bottom",
        "direction": "vertical",
    },
    "header": {"labelFontSize": 11, "labelLimit": WHOLE},
    "title": {"fontSize": 13, "subtitleFontSize": 11, "anchor": "start", "frame": "bounds"},
}


def places_in(rows: pd.DataFrame) -> list[Record]:
    return rows.filter([*CELL, "reference"]).drop_duplicates().to_dict("records")


class Panel(NamedTuple):
    """The rows of one chart."""

    figure: Figure
    rows: pd.DataFrame
    about: str  # the values of `per` that tell it from the others

    def name(self, taken: set[str]) -> str:
        """For a file. It is added to those that are `taken`."""
        words = re.sub(r"[\W_]+", "-", f"{self.figure.title} {self.about}".casefold()).strip("-")
        name = stem = words.encode()[:NAME_CHARACTERS].decode(errors="ignore")
        while name in taken:
            name = f"{stem}-{len(taken) + len(name)}"
        taken.add(name)
        return name

    def chart(self, warned: list[Record]) -> Any:
        """A chart may travel without its report, so it names the models whose cells have a caution."""
        assert self.figure.draw
        title, subtitle = (
            textwrap.wrap(text, TITLE_CHARACTERS, break_on_hyphens=False)
            for text in (self.figure.title, self.about)
        )
        if cells := warned_among(places_in(self.rows), warned):
            places = (f"{cell['model']} under {cell['condition']}" for cell in cells)
            first = re.split(r"(?<=\.) ", cells[0]["warning"])[0]
            caution = f"The report has a caution on {joined(places, 3)}." + (
                f" {first}" if len(cells) == 1 else f" For the first: {first}"
            )
            subtitle += textwrap.wrap(caution, TITLE_CHARACTERS, break_on_hyphens=False)
        chart = self.figure.draw(self.rows.round(6).reset_index(drop=True))
        return chart.properties(title=alt.Title(title, subtitle=subtitle)).configure(**STYLE)


def panels(figure: Figure, rows: pd.DataFrame) -> Iterator[Panel]:
    telling = [name for name in figure.per if name not in ("experiment", "job") or rows[name].nunique() > 1]
    for key, group in rows.groupby(list(figure.per), dropna=False, sort=False):
        values = (str(v) for name, v in zip(figure.per, key, strict=True) if name in telling and pd.notna(v))
        about = " · ".join(dict.fromkeys(values))
        pages = (
            pd.factorize(group[figure.coloured])[0] // len(PALETTE) if figure.coloured else [0] * len(group)
        )
        for page, some in group.groupby(pages):
            yield Panel(figure, some, f"{about} · part {page + 1}" if max(pages) else about)
