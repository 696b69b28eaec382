from pathlib import Path

import click

from ranon.cli.options import debug_option
from ranon.records.printable import printable

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("report", short_help="Write stored runs to a file.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--trace", type=_FILE, help="Steps, inferences and counters on one time line, for Perfetto.")
@debug_option
def command(runs: tuple[str, ...], trace: Path | None) -> None:
    """Write stored runs to a file. RUN is an id, a unique prefix of one, or `last`."""
    from ranon.store.runs import find_run

    if not trace:
        raise click.UsageError("Say what to write, as in: ranon report last --trace run.json")
    folders = list(dict.fromkeys(map(find_run, runs)))
    _write(trace, _trace(folders))


def _trace(folders: list[Path]) -> str:
    from ranon.reports.trace import trace_text
    from ranon.stages.conclude import read_evidence
    from ranon.store.runs import load_evidence

    return trace_text([(evidence, read_evidence(evidence)) for evidence in map(load_evidence, folders)])


def _write(path: Path, text: str) -> None:
    from ranon.records.errors import UsageError

    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.", "Name another file.") from error
    click.echo(printable(f"Wrote {path}"), err=True)
