from typing import Any

import click

from ranon.cli.console import print_json, show
from ranon.cli.options import board_options, output_options, take_board_options


@click.command("doctor", short_help="Say what a board is and has, and what is missing.")
@click.argument("board", default="local")
@board_options
@output_options
def command(board: str, as_json: bool, **options: Any) -> None:
    """Say what BOARD is and has, and give each thing that is missing or unreadable with its fix.

    Exits 0 when the board answered, whatever was found.
    """
    from ranon.cli.terminal import connected
    from ranon.reports.board import describe_board
    from ranon.workflows.doctor import doctor

    with connected(board, take_board_options(options)) as connection:
        report = doctor(connection)
    if as_json:
        print_json(report)
    else:
        show(*describe_board(report))
