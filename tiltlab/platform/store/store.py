"""The one place that writes to the store. The file is held only for moments, so readers and runs share it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store import database, parts
from tiltlab.schemas import layout
from tiltlab.schemas.errors import InputError, StoreBusyError, TiltlabError

if TYPE_CHECKING:
    from tiltlab.platform.store.rows import Rows

# A run's states are ordered by step. Found dead outranks its progress, and its own last word outranks both.
FOUND_DEAD, LAST_WORD = 1 << 29, 1 << 30


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.waiting = self.path.with_name(self.path.name + ".parts")

    def write(self, table: str, rows: "Rows", **shared: Any) -> Any:
        """Durable on return. `shared` columns are equal in every row. Returns the rows as Arrow."""
        from tiltlab.platform.store.rows import to_arrow

        arrow = to_arrow(table, rows, **shared)
        if len(arrow):
            parts.write(self.waiting, table, arrow)
        return arrow

    def create(self) -> None:
        if self.path.exists():
            return
        # Made under another name, so that nobody finds it half made.
        fresh = self.path.with_name(f"{self.path.name}.{os.getpid()}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with database.connect(fresh, write=True) as connection:
                database.upgrade(connection, self.path)
            with self._lock("creation"):
                if not self.path.exists():
                    fresh.rename(self.path)
        except OSError as error:
            raise InputError(f"Cannot create {self.path}: {error.strerror}") from None
        finally:
            with contextlib.suppress(OSError):
                fresh.unlink()

    def absorb(self, patience: float = 0) -> bool:
        """Move waiting parts into the tables. False if someone has the file open."""
        try:
            with database.connect(self.path, write=True, patience=patience) as connection:
                database.upgrade(connection, self.path)
                parts.absorb(connection, self.waiting)
        except StoreBusyError:
            return False
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise TiltlabError(f"Cannot write {self.path}: {error}. Finished work is safe.") from None
        return True

    def tidy(self, patience: float = 0) -> None:
        """Mark dead runs, and absorb what they left. A live run absorbs for itself."""
        if not self.waiting.is_dir() or not os.access(self.waiting, os.W_OK) or self._mark_dead_runs():
            return
        with contextlib.suppress(TiltlabError, OSError):
            if not parts.listed(self.waiting) or self.absorb(patience):
                for leftover in [*self.waiting.glob("*.tmp"), *self.waiting.glob("creation.lock")]:
                    if not any(self.waiting.glob("run-*.lock")):
                        leftover.unlink()
                self.waiting.rmdir()

    @contextmanager
    def reading(self, patience: float | None = None) -> Iterator[Connection]:
        """A read-only connection that also sees the waiting parts."""
        if not self.path.is_file():
            raise InputError(
                f"There is no store at {self.path}. Run an experiment, or name one with --store."
            )
        self.tidy()
        with database.connect(self.path, write=False, patience=patience) as connection:
            version, views = database.state(connection, self.path)
            if version == layout.FORMAT_VERSION and (
                views == layout.views_name() or not os.access(self.path, os.W_OK)
            ):
                parts.overlay(connection, self.waiting)
                yield connection
                return
        with database.connect(self.path, write=True) as connection:
            database.upgrade(connection, self.path)
        with self.reading() as connection:
            yield connection

    @contextmanager
    def alive(self, run_id: str) -> Iterator[Callable[[], None]]:
        """The system frees this lock when the process dies, which tells a dead run from a live one.

        Call what this gives once the run's end is recorded. Otherwise the next command finds the run dead.
        """
        ended = threading.Event()
        lock = self._lock(f"run-{run_id}")
        try:
            lock.acquire()
        except OSError as error:
            raise InputError(f"Cannot write beside {self.path}: {error.strerror}") from None
        try:
            yield ended.set
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()
            with contextlib.suppress(OSError):
                if not ended.is_set():
                    Path(lock.lock_file).touch()

    def _lock(self, name: str) -> Any:
        from filelock import FileLock

        return FileLock(self.waiting / f"{name}.lock", thread_local=False)

    def _mark_dead_runs(self) -> bool:
        """True if some run is alive."""
        alive = False
        for path in self.waiting.glob("run-*.lock"):
            try:
                with self._lock(path.stem).acquire(blocking=False):
                    state = {"run_id": path.stem.removeprefix("run-"), "status": "interrupted"}
                    self.write("run_states", [state], step=FOUND_DEAD)
                    path.unlink(missing_ok=True)
            except TimeoutError:
                alive = True
            except TiltlabError:  # the disk is full, and releasing the lock may have removed its file
                alive = True
                with contextlib.suppress(OSError):
                    path.touch()
        return alive
