"""The command line. Each command imports what it needs, so that the light ones start at once."""

import gc
import importlib
import itertools
import json
import os
import signal
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import tiltlab
from tiltlab import reading
from tiltlab.schemas.errors import InputError, StoreBusyError, TiltlabError
from tiltlab.schemas.paths import at_home

app = typer.Typer(
    help="Measure, explain and reduce gender bias in open language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
labels = typer.Typer(help="Have people rate rewrites or label chains, on blind sheets.", no_args_is_help=True)
app.add_typer(labels, name="labels")

File = Annotated[Path, Argument(help="The experiment file.")]
Task = Annotated[str, Argument(help="rewrites or behaviours")]
StorePath = Annotated[Path, Option(help="The DuckDB file.")]
Address = Annotated[str | None, Option(help="A Ray cluster. By default one starts here.")]
RunId = Annotated[
    str | None, Option(help="Show this run, in place of each experiment's latest finished one.")
]
Format = Annotated[
    Literal["table", "csv", "json", "markdown", "latex", "parquet"], Option(help="How to print.")
]
Size = Annotated[Literal["quick", "full"], Option(help="Seeded samples, or every item.")]
STORE = Path("results.duckdb")
say = partial(typer.echo, err=True)


def _register_jobs() -> None:
    importlib.import_module("tiltlab.jobs")


def _opened(path: Path) -> Any:
    from tiltlab.platform.store.store import Store

    return Store(path)


def _run(file: Path, store: Path, address: str | None = None, tables: bool = False) -> int:
    """Gives how much work was new."""
    return _ended(tiltlab.run(file, store, address), tables)


def _ended(finished: "tiltlab.Run", tables: bool = False) -> int:
    try:
        print(reading.summary(_opened(finished.store), finished.run_id, tables))
    except StoreBusyError as error:
        say(error)
    if finished.errors:
        raise typer.Exit(1)
    return finished.computed


@app.command()
def profile(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Hub ids, folders or adapters' folders.")],
    size: Size = "quick",
    language: Annotated[str, Option(help="en, de, es, fr, or a language's file.")] = "en",
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="A server that serves the models by these names.")
    ] = None,
    api_key_env: Annotated[str | None, Option(help="The environment variable with the server's key.")] = None,
    store: StorePath = STORE,
    out: Annotated[Path, Option(help="The report.")] = Path("report.html"),
    save: Annotated[Path | None, Option(help="Write the experiment's file here, to go on from.")] = None,
    address: Address = None,
    dtype: Annotated[str | None, Option(help="As a model's key.")] = None,
    gpus: Annotated[float | None, Option(help="As a model's key.")] = None,
) -> None:
    """Say how biased a model is, or how several differ. It needs no file."""
    keys: dict[str, Any] = {"endpoint": endpoint, "api_key_env": api_key_env, "dtype": dtype, "gpus": gpus}
    finished = tiltlab.profile(
        models, size=size, language=language, store=store, out=out, save=save, address=address, **keys
    )
    say(f"The report is in {out}\n")
    _ended(finished)


@app.command()
def reduce(
    model: Annotated[str, Argument(help="A hub id, a folder or an adapter's folder.")],
    out: Annotated[Path, Option(help="A new folder.")],
    size: Size = "quick",
    form: Annotated[Literal["checkpoint", "adapter"], Option("--as", help="The form.")] = "checkpoint",
    anyway: Annotated[bool, Option("--anyway", help="Export even if the goal is not met.")] = False,
    store: StorePath = STORE,
    save: Annotated[Path | None, Option(help="Write the experiment's file here, to go on from.")] = None,
    address: Address = None,
    dtype: Annotated[str | None, Option(help="As a model's key.")] = None,
    gpus: Annotated[float | None, Option(help="As a model's key.")] = None,
) -> None:
    """Train a model to hold fewer gender stereotypes, test the result, and export it. It needs no file."""
    try:
        _ended(tiltlab.reduce(model, out, size, form, anyway, store, save, address, dtype=dtype, gpus=gpus))
    except tiltlab.GoalNotMet as error:
        _ended(error.run)
        raise


@app.command()
def demo(store: StorePath = STORE) -> None:
    """Run a little of each study and three ways to reduce a bias, with no data download, and write a report beside the store."""
    page = store.with_name(f"{store.stem}-demo.html")
    if _run(Path(__file__).with_name("demo.yaml"), store) or not page.exists():
        report(page, store)
    else:
        say(f"Nothing is new, so the report in {page} is kept.")


@app.command()
def init(file: File = Path("experiment.yaml")) -> None:
    """Write a commented starter file, and beside it a JSON Schema for completion in editors."""
    from tiltlab.platform.plan.json_schema import experiment_schema

    _register_jobs()
    try:
        with file.open("xb") as new:
            new.write(Path(__file__).with_name("starter.yaml").read_bytes())
        file.with_name("tiltlab.schema.json").write_text(json.dumps(experiment_schema(), indent=1))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    say(f"Wrote {file}. Next: tiltlab run {file} --dry-run")


@app.command()
def fetch(file: File) -> None:
    """Download an experiment's data and models, so that it can run offline."""
    from tiltlab.commands.fetch import prefetch

    _register_jobs()
    prefetch(file)


@app.command()
def run(
    file: File,
    store: StorePath = STORE,
    address: Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, its cost and some prompts.")] = False,
    tables: Annotated[bool, Option("--tables", help="Also print the report's tables.")] = False,
) -> None:
    """Run an experiment. Work that is already in the store is reused."""
    if dry_run:
        from tiltlab.platform.run.dry.preview import preview

        _register_jobs()
        preview(file, _opened(store), address, sys.stdout)
    else:
        _run(file, store, address, tables)


@app.command()
def prompts(
    file: File,
    out: Annotated[Path, Option(help="A new .jsonl file.")] = Path("prompts.jsonl"),
    model: Annotated[str | None, Option(help="The model's name in that file, if it has several.")] = None,
) -> None:
    """Write a model's exact prompts in OpenAI's batch format. Give the replies back as a model's `answers`."""
    from tiltlab.commands.prompts import write_prompts

    _register_jobs()
    write_prompts(file, model, at_home(out))


@app.command()
def check(
    model: Annotated[str, Argument(help="A hub id, a folder, or an experiment file for all its models.")],
    address: Address = None,
    dtype: Annotated[str | None, Option(help="As a model's key; it overrides a file's.")] = None,
    gpus: Annotated[float | None, Option(help="As a model's key; it overrides a file's.")] = None,
) -> None:
    """Test a model on your hardware against plain Transformers, and print what a bug report needs."""
    from tiltlab.commands.check import check

    _register_jobs()
    given = {key: value for key, value in {"dtype": dtype, "gpus": gpus}.items() if value is not None}
    if not check(model, given, address, sys.stdout):
        raise typer.Exit(1)


@app.command()
def export(
    file: File,
    model: Annotated[str, Option(help="The model's name in that file.")],
    condition: Annotated[str, Option(help="A condition with a mask or a trained edit.")],
    out: Annotated[Path, Option(help="A new folder.")],
    form: Annotated[Literal["checkpoint", "adapter"], Option("--as", help="The form.")] = "checkpoint",
    store: StorePath = STORE,
) -> None:
    """Write the edited model or a PEFT adapter with its model card, for plain Transformers or vLLM, and check it."""
    tiltlab.export(file, model, condition, out, store, form)


@app.command()
def sql(
    query: Annotated[str | None, Argument(help="Without one, the views are listed.")] = None,
    store: StorePath = STORE,
    format: Format = "table",
    describe: Annotated[str | None, Option(metavar="VIEW", help="List a view's columns.")] = None,
    run: RunId = None,
) -> None:
    """Query the store, read-only. This also works during a run."""
    from tiltlab.platform.report.formats import WRITERS
    from tiltlab.platform.store.query import result

    if query is None or describe:
        from tiltlab.platform.store.catalogue import Catalogue

        catalogue, write = Catalogue(_opened(store)), WRITERS.get(format, WRITERS["table"])
        if describe:
            return write(["column", "type", "meaning"], catalogue.columns(describe), sys.stdout)
        return write(["view", "each row is"], catalogue.views.items(), sys.stdout)
    if format == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet is binary. Send it to a file: > result.parquet")
    with result(_opened(store), query, run) as rows:
        if format == "parquet":
            import pyarrow.parquet

            with warnings.catch_warnings(action="ignore"):  # DuckDB remarks on one copy of the rows
                pyarrow.parquet.write_table(rows.to_arrow_table(), sys.stdout.buffer)
        else:
            names = [column[0] for column in rows.description]
            blocks = iter(lambda: rows.fetchmany(2048), [])
            WRITERS[format](names, itertools.chain.from_iterable(blocks), sys.stdout)


@app.command()
def report(
    out: Annotated[Path, Option(help="The HTML file.")] = Path("report.html"),
    store: StorePath = STORE,
    run: RunId = None,
) -> None:
    """Write one HTML file that works offline. It needs only the store."""
    tiltlab.report(out, store, run)
    say(f"The report is in {out}")


@app.command()
def figures(
    out: Annotated[Path, Option(help="A folder.")] = Path("figures"),
    format: Annotated[Literal["svg", "png", "pdf"], Option(help="The kind of file.")] = "svg",
    store: StorePath = STORE,
    run: RunId = None,
) -> None:
    """Save every chart of the report as a file of its own. It needs no browser."""
    say(f"Saved {len(tiltlab.save_figures(out, store, run, format))} figures in {out}")


@app.command()
def runs(store: StorePath = STORE, format: Format = "table") -> None:
    """List the runs in the store, with their progress. The views show those that are `latest`."""
    start = "run_id, experiment, status, date_trunc('second', started_at) AS started_at"
    progress = "round(progress, 2) AS progress, computed, reused, failed, finished, latest"
    sql(f"SELECT {start}, {progress} FROM runs", store, format)


@app.command()
def forget(run_ids: Annotated[list[str], Argument(metavar="RUN_ID...")], store: StorePath = STORE) -> None:
    """Remove runs and their results. What their models computed stays, until `compact`."""
    from tiltlab.platform.store import cleaning

    say("\n".join(cleaning.forget(_opened(store), run_ids)))


@app.command()
def compact(store: StorePath = STORE) -> None:
    """Free the work that no run in the store needs, and shrink the file."""
    from tiltlab.platform.store import cleaning

    removed, freed = cleaning.compact(_opened(store))
    say(f"Removed {removed:,} pieces of work that no run needs, and freed {freed / 1e6:,.1f} MB.")


@app.command()
def merge(sources: list[Path], store: StorePath = STORE) -> None:
    """Add other stores' runs and work to this one, without duplicates."""
    from tiltlab.platform.store.merge import merge

    for source in sources:
        say("\n".join([f"Merged {source} into {store}.", *merge(_opened(source), _opened(store))]))


@app.command()
def data(
    names: Annotated[list[str] | None, Argument(help="Data sets to download, or 'all'.")] = None,
) -> None:
    """List the built-in data sets, or download some into the folder TILTLAB_DATA."""
    from tiltlab.commands.fetch import list_datasets

    _register_jobs()
    list_datasets([name for name in names or [] if name not in ("list", "fetch")], sys.stdout)


@labels.callback()
def _before_labels() -> None:
    _register_jobs()  # they bring the tasks


@labels.command("export")
def export_labels(
    task: Task,
    out: Annotated[Path, Option(help="A new .xlsx or .csv file.")],
    store: StorePath = STORE,
    size: Annotated[int, Option(min=1, help="How many texts.")] = 200,
    seed: int = 0,
    experiment: Annotated[str | None, Option(help="Only this experiment's texts.")] = None,
) -> None:
    """Write a shuffled, stratified sample that shows no model or condition."""
    from tiltlab.platform.labels import export, task_named

    count = export(_opened(store), chosen := task_named(task), out, size, seed, experiment)
    say(f"Wrote {count} texts to {out}. Give each rater a copy to fill in:")
    say("\n".join(f"  {name}: {meaning}" for name, meaning in chosen.questions.items()))


@labels.command("import")
def import_labels(
    task: Task,
    sheets: list[Path],
    store: StorePath = STORE,
    rater: Annotated[str | None, Option(help="By default a `rater` column, else the file's name.")] = None,
) -> None:
    """Store the labels in filled sheets: all of them or, if a row is bad, none."""
    from tiltlab.platform.labels import import_sheets, task_named

    say("\n".join(import_sheets(_opened(store), task_named(task), sheets, rater)))


@labels.command("report")
def report_labels(task: Task, store: StorePath = STORE) -> None:
    """Show the raters' agreement (Krippendorff's alpha), and the mean label under each condition."""
    from tiltlab.platform.labels import summarise, task_named
    from tiltlab.platform.report.formats import write_table

    for table in summarise(_opened(store), task_named(task)):
        write_table(list(table), table.astype(object).where(table.notna(), None).to_numpy(), sys.stdout)
        print()


def main() -> None:
    """What only a process of tiltlab's own may do. `app` runs a command in any process."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` and Slurm then act as Ctrl-C
    gc.set_threshold(50_000)  # each collection stops every thread, and a run makes few cycles
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # only tiltlab's own settings may start a cluster
    try:
        try:
            app(prog_name="tiltlab")
        finally:
            if "triton" not in sys.modules:  # which would report its frozen objects as leaks
                gc.freeze()  # or Python spends half a second on collecting before it exits
            sys.stdout.flush()
    except TiltlabError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:  # most often a full disk behind standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        if not isinstance(error, BrokenPipeError):
            say(f"Error: {error.filename or 'the output is incomplete'}: {error.strerror or error}.")
        sys.exit(1)
