"""A file's cells as text, before anything is known about its header."""

import csv
import datetime
import io
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import charset_normalizer

from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import TableOptions

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 30
Row = tuple[int, list[str]]  # its number as the user's editor shows it, and its cells


@dataclass
class Sheet:
    """One way to read a file: a worksheet, or a text file with one separator."""

    rows: Callable[[], Iterator[Row]]
    name: str | None = None
    separator: str | None = None


def sheets(path: Path, options: TableOptions) -> list[Sheet]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB. Split it into several data sets.")
    match path.suffix.lower():
        case ".xlsx" | ".xlsm":
            return _workbook(path)
        case ".parquet":
            return [Sheet(partial(_parquet, path))]
        case ".jsonl" | ".ndjson":
            return [Sheet(partial(_json_lines, path, _decode(path, options)))]
        case ".xls" | ".ods" | ".numbers" | ".json":
            raise InputError(f"{path}: save it as CSV, TSV, JSONL, Parquet or xlsx.")
    data = _decode(path, options)
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    return [
        Sheet(partial(_delimited, path, data, separator), separator=separator) for separator in separators
    ]


def _decode(path: Path, options: TableOptions) -> bytes:
    """As UTF-8, which takes a quarter of the memory that a string stream would."""
    encodings = [options.encoding] if options.encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    found = charset_normalizer.from_path(
        path, cp_isolation=encodings, threshold=10 if options.encoding else 0.2, preemptive_behaviour=False
    ).best()
    if found is None:
        raise InputError(
            f"{path} is not text in {options.encoding or 'Unicode or Windows-1252'}. "
            "Save it as UTF-8, or name its encoding, as in `encoding: cp1251`."
        )
    if found.encoding == "cp1252" and not options.encoding:
        log.warning("%s is not Unicode, and was read as Windows-1252. Set `encoding` if that is wrong.", path)
    return str(found).encode()


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")


def _delimited(path: Path, data: bytes, separator: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(_lines(data), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, row {line}: a quotation mark opens a cell and does not close it at the cell's end. "
            'Put the whole cell in quotation marks and double the inner ones ("").'
        ) from None


def _text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float):
        # Four decimals or none, so that a typed number never looks like one with a thousands separator.
        return str(int(value)) if value.is_integer() else repr(value) + "0" * (repr(value)[-4:-3] == ".")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _json_lines(path: Path, data: bytes) -> Iterator[Row]:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(_lines(data), 1):
            if line.strip():
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise InputError(f"{path}, row {number}: this is not JSON ({error}).") from None
                if not isinstance(record, dict):
                    raise InputError(f"{path}, row {number}: each line must be one JSON object.")
                yield number, record

    header = list({key: None for _, record in records() for key in record})
    yield 0, header
    for number, record in records():
        yield number, [_text(record.get(key)) for key in header]


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None
    yield 0, file.schema_arrow.names
    records = (record for batch in file.iter_batches(4096) for record in batch.to_pylist())
    for number, record in enumerate(records, 1):
        yield number, [_text(value) for value in record.values()]


def _workbook(path: Path) -> list[Sheet]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except Exception as error:
        raise InputError(f"{path} is not an xlsx workbook: {error}") from None

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs save a wrong size, which would hide rows
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, [_text(value) for value in values]

    return [Sheet(partial(rows, sheet), name=sheet.title) for sheet in workbook.worksheets]
