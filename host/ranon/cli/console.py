"""Where commands print: results on stdout, all else on stderr."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from ranon.records.errors import RanonError
from ranon.records.printable import printable

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import RenderableType


def print_json(record: "BaseModel | dict[str, Any]") -> None:
    """One line, valid whatever the numbers: NaN and infinities become null."""
    from pydantic_core import to_json

    click.echo(json.dumps(json.loads(to_json(record, by_alias=True, inf_nan_mode="null"))))


def show(*renderables: "RenderableType") -> None:
    """Strings are printed as they are, never read as markup."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else 160
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        for renderable in renderables:
            console.print(renderable)
    text = "".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines())
    sys.stdout.write(text.encode(console.encoding, errors="replace").decode(console.encoding))
    sys.stdout.flush()


def print_error(error: RanonError) -> None:
    click.echo(f"ranon: {printable(error.message)}", err=True)
    if error.fix:
        click.echo("\n".join(printable(line) for line in error.fix.splitlines()), err=True)
