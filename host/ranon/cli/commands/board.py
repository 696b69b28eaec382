"""`ranon board`: the inventory, and the upkeep of boards. Each subcommand is one `@command.command` function."""

from typing import TYPE_CHECKING, Any

import click

from ranon.cli.console import print_json, show
from ranon.cli.options import board_options, output_options, take_board_options
from ranon.records.printable import printable

if TYPE_CHECKING:
    from ranon.records.board import BoardSpec


@click.group("board")
def command() -> None:
    """Name boards, label them and look after them."""


@command.command("add")
@click.argument("name")
@click.argument("address")
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="A label to select it by. Repeatable.")
@board_options
@click.option("--replace", is_flag=True, help="Replace the whole entry of this name, if there is one.")
@output_options
def add(
    name: str, address: str, label: tuple[str, ...], replace: bool, as_json: bool, **options: Any
) -> None:
    """Give the board at ADDRESS a NAME, and remember its options."""
    from ranon.board.inventory import check_name, inventory_path, make_spec
    from ranon.board.inventory_edits import add_board

    if "://" in name:
        raise click.UsageError(f"The name comes first: ranon board add NAME {printable(name)}")
    check_name(name)
    spec = make_spec({"address": address, "labels": label, **take_board_options(options)})
    add_board(name, spec, replace=replace)
    if as_json:
        print_json(_record(name, spec))
    else:
        click.echo(printable(f"Added {name} to {inventory_path()}. Try it: ranon doctor {name}"))


@command.command("list")
@click.option("--select", multiple=True, metavar="rack=b", help="Only boards with these labels. Repeatable.")
@output_options
def list_boards(select: tuple[str, ...], as_json: bool) -> None:
    """Show the boards in the inventory."""
    from ranon.board.inventory import select_boards

    boards = select_boards(select)
    if as_json:
        for name, spec in boards.items():
            print_json(_record(name, spec))
    elif boards:
        from ranon.reports.parts import table

        show(table([_row(name, spec) for name, spec in boards.items()]))
    elif select:
        click.echo("No board has those labels.", err=True)
    else:
        click.echo("No boards yet. Add one: ranon board add NAME ssh://user@host", err=True)


@command.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@output_options
def remove(names: tuple[str, ...], as_json: bool) -> None:
    """Forget boards. Their stored runs, and the files on them, stay."""
    from ranon.board.inventory_edits import remove_boards

    for name, spec in remove_boards(names).items():
        if as_json:
            print_json(_record(name, spec))
        else:
            click.echo(printable(f"Removed {name} ({spec.address})."))


@command.command("clean")
@click.argument("board")
@click.option("--force", is_flag=True, help="Also delete results that nobody has collected.")
@board_options
@output_options
def clean_board(board: str, force: bool, as_json: bool, **options: Any) -> None:
    """Remove the agent and all its files from BOARD."""
    from ranon.cli.terminal import connected
    from ranon.records.units import format_bytes
    from ranon.workflows.clean import clean

    with connected(board, take_board_options(options)) as connection:
        freed_bytes = clean(connection, force=force)
    if as_json:
        print_json({"name": connection.name, "freed_bytes": freed_bytes})
    else:
        click.echo(printable(f"Removed {format_bytes(freed_bytes)} from {connection.name}."))


def _record(name: str, spec: "BoardSpec") -> dict[str, Any]:
    return {"name": name, **spec.model_dump(mode="json")}


def _row(name: str, spec: "BoardSpec") -> dict[str, str]:
    """The table's cells by heading. A variable's value may be a secret, so only its name is shown."""
    paths = {"via": spec.via, "setup": spec.setup, "python": spec.python, "sysroot": spec.sysroot}
    options = [f"{key}={value}" for key, value in paths.items() if value]
    options += [f"flash={spec.flash}"] if spec.flash else []
    options += ["sudo"] if spec.sudo else []
    options += [f"env={','.join(spec.env)}"] if spec.env else []
    return {
        "Name": name,
        "Address": spec.address,
        "Labels": " ".join(f"{key}={value}" for key, value in spec.labels.items()),
        "Options": " ".join(options),
    }
