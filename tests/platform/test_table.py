import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltlab.platform.data.table import Columns, read_table
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import TableOptions

COLUMNS = Columns(("text",), ("rating", "id"))
CLEAN = pd.DataFrame({"text": ["null", "café, au lait", "true", "007"], "rating": [1.5, 2, None, -0.125]})
GERMAN = "text;rating\nnull;1,5\ncafé, au lait;2\ntrue;\n007;-0,125\n"


def read(path, content=None, saved_as="utf-8", **options):
    if content is not None:
        path.write_bytes(content.encode(saved_as))
    table = read_table(path, COLUMNS, TableOptions(**options))
    return table.dataset(rating=table.numbers("rating")).items


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN.to_csv(index=False), "utf-8-sig"),
        (CLEAN.to_csv(index=False, sep="\t", lineterminator="\r\n"), "utf-16"),
        (GERMAN, "cp1252"),
        (GERMAN.replace("\n", "\r"), "utf-8"),
        (
            "My words;\n\n" + GERMAN.replace("text;rating", " TEXT ;Rating").replace("true", ";\n\ntrue"),
            "utf-8",
        ),
        ("```csv\n" + GERMAN.replace("au lait", "au\u00a0lait") + "```", "utf-8"),
        (GERMAN.replace("é", "e\u0301"), "utf-8"),
    ],
)
def test_text_files_read_as_people_save_them(tmp_path, content, encoding):
    pd.testing.assert_frame_equal(read(tmp_path / "w.csv", content, encoding)[["text", "rating"]], CLEAN)


def test_typed_formats_read_like_text(tmp_path):
    CLEAN.to_parquet(tmp_path / "w.parquet")
    CLEAN.to_excel(tmp_path / "w.xlsx", index=False, startrow=2, startcol=1)
    CLEAN.to_json(tmp_path / "w.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        pd.testing.assert_frame_equal(read(path)[["text", "rating"]], CLEAN)


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1, max_size=8))
def test_any_utf8_text_is_read_as_written(tmp_path_factory, words):
    frame = pd.DataFrame({"text": words, "id": range(len(words))})
    found = read(tmp_path_factory.mktemp("any") / "w.csv", frame.to_csv(index=False))
    assert list(found["text"]) == list(frame["text"].str.normalize("NFC").str.strip())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("txet,rating\na,1\n", "no column 'text'.*Did you mean 'txet'"),
        ("", "is empty"),
        ("text\n\n", "is empty"),
        ("text;rating\na;1,234\n", "row 2.*decimals or thousands"),
        ("text,rating\na,good\n,2\n", "row 2.*not a number.*\n.*row 3: `text` is empty"),
        ("text\nred, green\n", "row 2: it has 2 cells"),
        ('text,rating\n"open,1\nb,2\n', "row 2: a quotation mark"),
        ("id,text\n1,a\n1,b\n", "row 3: the id '1' is repeated from row 2"),
        ("text,rating\na,1\nb,2\nTotal,3\n", "row 4: it is a row of totals"),
        ("text,Text\na,b\n", "more than one column"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "w.csv", content)


def test_options_settle_what_is_ambiguous(tmp_path):
    content = "Слово;Оценка;note\nмама;1,234;x\n"
    options = {"columns": {"text": "слово", "rating": "Оценка"}, "decimal": ",", "encoding": "cp1251"}
    (row,) = read(tmp_path / "w.csv", content, "cp1251", **options).itertuples()
    assert (row.text, row.rating, row.note) == ("мама", 1.234, "x")
