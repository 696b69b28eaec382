"""An explanation, for a terminal."""

from rich.console import RenderableType

from ranon.records.explanation import Explanation
from ranon.records.printable import printable


def describe_explanation(explanation: Explanation) -> list[RenderableType]:
    lines = [f"{', '.join(explanation.files)}: {explanation.kind}", f"verdict: {explanation.verdict}"]
    lines += [f"{f.code}: {f.message} {f.fix}" for f in explanation.findings]
    return [printable(line) for line in lines]
