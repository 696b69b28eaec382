"""The options that `suite` and `lab` share."""

import click

from ranon.cli.gating import max_slowdown_option
from ranon.cli.options import together
from ranon.cli.times import seconds

timeout_option = click.option(
    "--timeout",
    "--deadline",
    "timeout",
    metavar="2h",
    callback=seconds,
    help="Stop the suite after this long.",
)
select_option = click.option(
    "--select", multiple=True, metavar="rack=b", help="Only the suite's boards with these labels. Repeatable."
)
parallel_option = click.option(
    "--parallel",
    type=click.IntRange(min=1),
    metavar="N",
    default=32,
    show_default=True,
    help="Boards at work at one time.",
)
baseline_options = together(
    click.option("--against", metavar="SUITE", help="Tell only what got worse since this suite, or `last`."),
    max_slowdown_option,
)
