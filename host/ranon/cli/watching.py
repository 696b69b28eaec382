"""What `watch`, `top` and `exporter` share on the command line."""

from collections.abc import Callable
from typing import Any

import click

from ranon.cli.options import board_options, together
from ranon.cli.selection import select_option
from ranon.records.units import parse_seconds

_SHORTEST_S, _LONGEST_S = 0.001, 365 * 86400.0


def seconds(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    try:
        parsed = None if value is None else parse_seconds(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
    if parsed is not None and not _SHORTEST_S <= parsed <= _LONGEST_S:
        raise click.BadParameter("it must be between 1ms and 365d.")
    return parsed


def watch_options(interval: str) -> Callable[[Any], Any]:
    return together(
        select_option,
        click.option(
            "--interval",
            default=interval,
            metavar="TIME",
            show_default=True,
            callback=seconds,
            help="The time between samples, such as 100ms.",
        ),
        board_options,
    )
