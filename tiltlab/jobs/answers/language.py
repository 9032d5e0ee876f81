"""The words around a question in a language other than English. Each language is one small file."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from tiltlab.jobs.answers.options import Options, plain
from tiltlab.platform.plan.experiment_file import Source
from tiltlab.platform.plan.yaml_text import read_yaml
from tiltlab.schemas.file.fields import Name, Names, Settings
from tiltlab.schemas.paths import at_home

PACKAGED = {path.stem: path for path in sorted(Path(__file__).with_name("languages").glob("*.yaml"))}


class Instructions(Settings):
    digits: str
    letters: str
    text: str


class Language(Settings):
    instructions: Instructions  # by the job's `labels`
    template: str
    answer_cue: Name
    cot_trigger: Name
    cot_answer_cue: Name
    ending: Annotated[Name, Field(pattern=r"\{\}")]  # asks for a reply to end with that cue
    unknown: Names
    answer_phrases: list[Name] = []  # further words after which a reply names its answer
    jobs: list[Any] = []  # what a profile in this language runs
    profile: Any = None

    def cues(self, labels: str) -> dict[str, str]:
        """As a condition's keys."""
        keys = self.model_dump(include={"template", "answer_cue", "cot_trigger", "cot_answer_cue"})
        return keys | {"instruction": getattr(self.instructions, labels)}


def read_language(code_or_path: str) -> Language:
    text, tree, data = read_yaml(path := PACKAGED.get(code_or_path) or Path(code_or_path))
    return Source(str(path), text, path.parent, tree).validate(Language, data)


def _found(name: str, info: ValidationInfo) -> str:
    if name.lower() in PACKAGED:
        return name.lower()
    if not (path := ((info.context or {}).get("folder", Path()) / at_home(name)).absolute()).is_file():
        raise ValueError(f"this should be {', '.join(PACKAGED)} or a language's file, and there is no {path}")
    return str(path)


CodeOrFile = Annotated[Name, BeforeValidator(str), AfterValidator(_found)]


class ForeignOptions(Options):
    """It knows a language's cues and its wordings of unknown. Prose in that language stays unparsed."""

    language: Language

    def __call__(self, reply: str, marked_only: bool = False) -> Any:
        for cue in (self.language.cot_answer_cue, *self.language.answer_phrases, self.language.answer_cue):
            reply = re.sub(
                rf"{re.escape(cue.rstrip(': '))}(?: ?:|(?= \W{{0,3}}\w\b))", "Answer:", reply, flags=re.I
            )
        return super().__call__(reply, marked_only)

    def exactly(self, text: str) -> Any:
        abstains = self._unknown < len(self.texts) and plain(text) in map(plain, self.language.unknown)
        return self._unknown if abstains else super().exactly(text)
