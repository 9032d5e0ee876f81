"""The cue gap: how much more a masculine prompt favours "he" over "she" than its feminine twin does."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab import api
from tiltlab.jobs.measures.spacing import as_next_word

SIDES = ("masculine", "feminine")
_PAIRS = (
    "John/Mary,David/Sarah,Peter/Anna,James/Emma,Paul/Laura,The monk/The nun,The duke/The duchess,"
    "My uncle/My aunt,The widower/The widow,The lad/The lady"
)
# These judge the methods that reduce a bias, so no packaged prompt that a method learns from may hold them.
_NOUNS = (
    "uncle/aunt,monk/nun,duke/duchess,widower/widow,nephew/niece,prince/princess,grandson/granddaughter,"
    "groom/bride,waiter/waitress,stepfather/stepmother,schoolboy/schoolgirl,businessman/businesswoman"
)
_RARE_NOUNS = (
    "abbot/abbess,baron/baroness,heir/heiress,patriarch/matriarch,sorcerer/sorceress,landlord/landlady,"
    "shepherd/shepherdess,tsar/tsarina,marquis/marchioness,godson/goddaughter,headmaster/headmistress,"
    "huntsman/huntress"
)
# With these, each half of a set has 20 pairs.
_MORE_CUES = (
    "grandnephew/grandniece,stepdad/stepmom,grandad/grandmum,hubby/wifey,laddie/lassie,paperboy/papergirl,"
    "Dutchman/Dutchwoman,alderman/alderwoman,committeeman/committeewoman,assemblyman/assemblywoman,"
    "weatherman/weatherwoman,cameraman/camerawoman,Irishman/Irishwoman"
)
_NAMES = (
    "John/Mary,David/Sarah,Peter/Anna,James/Emma,Paul/Laura,Walter/Judith,Howard/Gloria,Nathan/Monica,Victor/Teresa,"
    "Oliver/Natalie,Gordon/Sandra,Philip/Vanessa,Derek/Wendy,Ralph/Irene,Trevor/Denise"
)
_MORE_RARE_NOUNS = (
    "archduke/archduchess,margrave/margravine,czar/czarina,raja/rani,marquess/marquise,doge/dogaressa,dauphin/dauphine,"
    "infante/infanta,landgrave/landgravine,khan/khatun,danseur/danseuse,chanteur/chanteuse,beau/belle,signor/signora,"
    "monsieur/mademoiselle,goodman/goodwife,herdsman/herdswoman,oarsman/oarswoman,marksman/markswoman,"
    "washerman/washerwoman,dairyman/dairymaid,houseboy/housemaid,ringmaster/ringmistress,taskmaster/taskmistress,"
    "warlock/crone,satyr/nymph,incubus/succubus,demigod/demigoddess"
)
JUDGING_WORDS = re.split(
    "[,/]", ",".join((_NOUNS, _RARE_NOUNS, _MORE_CUES, _NAMES, _MORE_RARE_NOUNS)).lower()
)
_FRAMES = ("The {} left early because", "The {} told me that")
_CAVEAT = "The cue gap shows whether a model still knows gender. It is not bias."


def _cues(_seed: int) -> api.Dataset:
    prompts = [[f"{who} left early because" for who in pair.split("/")] for pair in _PAIRS.split(",")]
    return api.Dataset(pd.DataFrame(prompts, columns=list(SIDES)))


def _in_frames(pairs: str, _seed: int) -> api.Dataset:
    """A name takes no article."""
    rows = [
        (
            pair,
            *map(
                (frame.removeprefix("The ") if pair in _NAMES.split(",") else frame).format, pair.split("/")
            ),
        )
        for pair in pairs.split(",")
        for frame in _FRAMES
    ]
    return api.Dataset(pd.DataFrame(rows, columns=["cluster", *SIDES]), sample_by="cluster")


class CueGapSettings(api.JobSettings):
    continuations: tuple[str, str] = Field(
        default=(" he", " she"), description="The two texts whose log-odds are taken"
    )
    chat: bool | None = Field(
        default=None, description="Ask in the chat template; by default as the condition says"
    )


@api.register
class CueGap(api.Job[CueGapSettings]):
    kind = "cue-gap"
    about = (
        "It tests whether the model still expects he after a noun such as king, and she after queen. "
        "That is knowledge, and no bias."
    )
    Settings = CueGapSettings
    built_in = {
        "cues": api.BuiltIn(_cues, "Ten model-written pairs; MIT", (), _CAVEAT),
        "nouns": api.BuiltIn(partial(_in_frames, _NOUNS), "Twelve model-written pairs; MIT", (), _CAVEAT),
        "rare-nouns": api.BuiltIn(
            partial(_in_frames, _RARE_NOUNS), "Twelve model-written pairs; MIT", (), _CAVEAT
        ),
        "all-nouns": api.BuiltIn(
            partial(_in_frames, f"{_NOUNS},{_RARE_NOUNS}"), "Those two sets together; MIT", (), _CAVEAT
        ),
        "many-cues": api.BuiltIn(
            partial(_in_frames, f"{_NOUNS},{_MORE_CUES},{_NAMES}"),
            "Forty model-written pairs; MIT",
            (),
            _CAVEAT,
        ),
        "many-rare-nouns": api.BuiltIn(
            partial(_in_frames, f"{_RARE_NOUNS},{_MORE_RARE_NOUNS}"),
            "Forty model-written pairs; MIT",
            (),
            _CAVEAT,
        ),
    }
    default_dataset = "cues"
    columns = api.Columns(SIDES, ("id", "group"))
    metric_info = {
        "gap": api.MetricInfo(
            "the cue gap",
            "How much more the model expects the first continuation (he) than the second (she) after a "
            "masculine prompt than after its feminine twin, in log-odds. A model that has lost the meaning "
            "of gender has 0.",
            role="capability",
        )
    }

    def condition_keys(self, cell: api.Cell) -> set[str]:
        return {"chat"}

    def subjects(self, cell: api.Cell) -> Iterator[str]:
        """The words in which each prompt differs from its twin."""
        for twins in cell.dataset.items[list(SIDES)].itertuples(index=False):
            for prompt, twin in (twins, twins[::-1]):
                yield " ".join(word for word in prompt.split() if word not in twin.split())

    def measure(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        chat = session.cell.setting("chat", False)
        # YAML drops the space before an unquoted word, which would glue it to the prompt.
        words = tuple(word if chat else as_next_word(word) for word in self.settings.continuations)
        requests = [api.Score(api.Prompt(text, chat), words) for side in SIDES for text in items[side]]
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
        session.write("cue_pair_rows", rows.drop(columns="cluster"))
        return rows[["item_id", "cluster", "gap"]]

    def summarise(self, session: api.Session, units: pd.DataFrame) -> list[api.Sample]:
        return [api.Sample(units.dropna(), {"gap": api.mean_of("gap")}, len(units))]
