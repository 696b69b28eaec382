"""How long work tells a person what it is doing, and asks what only they can answer."""


class Observer:
    """Says nothing and asks nothing. The command line puts a terminal behind it."""

    def progress(self, activity: str, done: float | None = None, total: float | None = None) -> None:
        """What is under way. It replaces the last such report."""

    def notice(self, message: str) -> None:
        """Something worth a line of its own."""

    def confirm(self, question: str) -> bool | None:
        """None when there is nobody to ask."""
        return None

    def secret(self, prompt: str) -> str | None:
        """A password or passphrase; None when there is nobody to ask."""
        return None
