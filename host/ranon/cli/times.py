"""Options that take a span of time."""

import click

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


interval_option = click.option(
    "--interval",
    default="1s",
    metavar="100ms",
    show_default=True,
    callback=seconds,
    help="The time between samples.",
)
