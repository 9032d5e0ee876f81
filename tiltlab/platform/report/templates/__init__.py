"""The HTML templates, in which all text stays text."""

from pathlib import Path
from typing import Any

import jinja2

from tiltlab.platform.report.opening.profile import legend
from tiltlab.platform.report.opening.wording import joined
from tiltlab.schemas.file.condition import JOB_KEYS

_LOADER = jinja2.FileSystemLoader(Path(__file__).parent)
_TEMPLATES = jinja2.Environment(loader=_LOADER, autoescape=True, trim_blocks=True, lstrip_blocks=True)
_TEMPLATES.filters |= {"joined": joined, "legend": legend}
_TEMPLATES.filters["numbered"] = lambda texts: {text: i for i, text in enumerate(dict.fromkeys(texts), 1)}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(JOB_KEYS=JOB_KEYS, **values)
