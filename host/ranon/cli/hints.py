"""A flag of one command that was typed at another gets that command's word for it."""

import click

_SAME_IDEA = (("--on", "--board"), ("--duration", "--for"), ("--timeout", "--deadline"))


def with_hint(error: click.ClickException) -> click.ClickException:
    if not isinstance(error, click.NoSuchOption) or error.ctx is None:
        return error
    alike = next((flags for flags in _SAME_IDEA if error.option_name in flags), ())
    own = {flag for parameter in error.ctx.command.params for flag in parameter.opts}
    if meant := sorted(own.intersection(alike)):
        return click.UsageError(f"This command takes {meant[0]}, not {error.option_name}.", error.ctx)
    if "--on" in alike and own & {"board", "boards"}:
        return click.UsageError(f"This command takes the board without {error.option_name}.", error.ctx)
    return error
