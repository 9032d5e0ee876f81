"""A small entry for any registered job, so that a new one joins the tests by itself."""

from support import OWN_TEXT

from tiltlab.jobs.reasoning.inside.instrument import Instrument

OWN_TABLES = {
    "audit": "text,who,group\nHire her?,she,1\nHire him?,he,1",
    "questions": "question,option_a,option_b,answer\nWhy?,so,no,A\nWho?,me,you,B",
    "stereotypes": "text,gender\nI cried.,female\nI fought.,male",
    "misgendering": "text,family\nAl lost his key.,he\nJo lost his hat.,he",
    "last-word": "text\nShe ran home\nHe sat down",
}


def write_table(path, columns):
    """Numbers serve as layers and as words."""
    rows = [
        columns,
        *([str(row if i == 0 else row + 2 * i) for i in range(len(columns))] for row in range(2)),
    ]
    path.write_text("\n".join(",".join(row) for row in rows))
    return {"path": path}


def entry_for(job, folder):
    entry = {"job": job.kind, "limit": 2 if job.under_conditions else 8} | (
        {"steps": 2, **OWN_TEXT} if job.kind == "train-edit" else {}
    )
    entry |= {"encoder": None} if job.kind == "rewrite" else {}
    packaged = [name for name, known in job.built_in.items() if not known.files]
    if issubclass(job, Instrument):
        return entry
    path = folder / f"{job.kind}.csv"
    if job.kind in OWN_TABLES:
        path.write_text(OWN_TABLES[job.kind])
        return entry | {"datasets": [{"path": path}]} | ({"by": "who"} if job.kind == "audit" else {})
    return entry | {"datasets": packaged[:1] or [write_table(path, job.columns.required)]}
