"""Naming several boards: by name or address, by label, or all of the inventory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from ranon.records.errors import UsageError

if TYPE_CHECKING:
    from ranon.records.board import BoardSpec

select_option = click.option(
    "--select", multiple=True, metavar="rack=b", help="The inventory's boards with these labels. Repeatable."
)


def chosen_boards(
    names: Sequence[str], selectors: Sequence[str], options: Mapping[str, Any], *, default_all: bool = False
) -> dict[str, "BoardSpec"]:
    """Those named and then those selected, each once, with `options` laid over them.

    With neither: `local`, or with `default_all` the whole inventory, if it has a board.
    """
    from ranon.board.inventory import load_inventory, resolve_board, select_boards

    selected = list(select_boards(selectors)) if selectors else []
    if selectors and not selected:
        raise UsageError(
            f"No board matches --select {','.join(selectors)}.", "`ranon board list` shows the labels."
        )
    words = [*names, *selected] or (list(load_inventory()) if default_all else []) or ["local"]
    return dict(resolve_board(word, options) for word in words)
