"""The replies that a run can use, kept in a temporary file so that the store stays free and memory small."""

import contextlib
import dataclasses
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store.database import literal
from tiltlab.platform.store.rows import schemas
from tiltlab.platform.store.states import States
from tiltlab.schemas.errors import TiltlabError
from tiltlab.schemas.requests import REQUESTS, Reply, Request

ROW_BITS = 20
# Requests whose reply has a value for every neuron or head are read back a few at a time.
ROWS_IN_A_BLOCK = {"work_activations": 1, "work_attributions": 1}


class Replies:
    def __init__(self, store: Path) -> None:
        self.states = States(store)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._blocks: list[tuple[int, int]] = []  # offset, size
        self._places: dict[str, int] = {}  # work: block and row
        self._lock = threading.Lock()

    def __contains__(self, work: str) -> bool:
        return work in self._places

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def load(self, connection: Connection, weights: Collection[str]) -> None:
        names = ", ".join(map(literal, ["", *weights]))
        self.states.load(weights)
        for table in (request.table for request in REQUESTS):
            stored = connection.sql(f"FROM {table} WHERE weights IN ({names})")
            for block in stored.to_arrow_reader(ROWS_IN_A_BLOCK.get(table, 256)):
                rows = pa.Table.from_batches([block]).cast(schemas()[table])
                if "n_states" in rows.column_names:  # a store may travel without its hidden states
                    pairs = zip(rows["work"].to_pylist(), rows["n_states"].to_pylist(), strict=True)
                    rows = rows.filter([not count or work in self.states for work, count in pairs])
                self.add(rows)

    def add(self, rows: pa.Table) -> None:
        for block in rows.to_batches():
            data = block.serialize()
            with self._lock:
                first = len(self._blocks) << ROW_BITS
                self._blocks.append((self._file.seek(0, 2), data.size))
                try:
                    self._file.write(data)
                    self._file.flush()
                except OSError as error:
                    where = f"{tempfile.gettempdir()}: {error.strerror}"
                    raise TiltlabError(f"Cannot write in {where}. Finished work is safe.") from None
                for row, work in enumerate(block["work"].to_pylist()):
                    self._places.setdefault(work, first + row)

    def get(self, kind: type[Request], works: Iterable[str]) -> dict[str, Reply]:
        wanted = defaultdict(list)
        for work in works:
            block, row = divmod(self._places[work], 1 << ROW_BITS)
            wanted[block].append(row)
        found = {}
        for block, rows in wanted.items():
            offset, size = self._blocks[block]
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            batch = pa.ipc.read_record_batch(pa.py_buffer(data), schemas()[kind.table]).take(rows)
            columns = [
                _values(batch[field.name])
                for field in dataclasses.fields(kind.reply)
                if field.name != "states"
            ]
            found.update({values[0]: kind.reply(*values) for values in zip(*columns, strict=True)})
        return found


def _values(column: pa.Array) -> list:
    if not pa.types.is_list(column.type):
        return column.to_pylist()
    flat, offsets = column.values.to_numpy(zero_copy_only=False), column.offsets.to_pylist()
    return [flat[start:end] for start, end in zip(offsets, offsets[1:], strict=False)]  # noqa: RUF007
