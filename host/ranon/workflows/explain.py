"""What happened and why, from a vendor's log or artifact, a stored run or a bundle."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import overload

from ranon.files.document import open_document, read_document
from ranon.records.errors import UsageError
from ranon.records.explanation import Explanation
from ranon.workflows.explain_files import ReadFile, judge_files, read_file

Source = str | os.PathLike[str]
STDIN = "-"


def _read(source: Source) -> ReadFile:
    if source == STDIN:
        return read_file(read_document(sys.stdin.buffer, "stdin"))
    return read_file(open_document(Path(source).expanduser()))


def explain_each(sources: Sequence[Source]) -> tuple[list[Explanation], list[UsageError]]:
    """What was understood, and why the rest was not."""
    files, refusals = [], []
    for source in sources:
        try:
            files.append(_read(source))
        except UsageError as error:
            refusals.append(error)
    return judge_files(files), refusals


@overload
def explain(source: Source) -> Explanation: ...  # type: ignore[overload-overlap]
@overload
def explain(source: Sequence[Source]) -> list[Explanation]: ...
def explain(source: Source | Sequence[Source]) -> Explanation | list[Explanation]:
    """Explains a file, a bundle or a stored run, and raises UsageError for what it does not understand.

    Given a list it returns a list, in which files that tell of one build share one explanation.
    """
    alone = isinstance(source, str | os.PathLike)
    explanations, refusals = explain_each([source] if isinstance(source, str | os.PathLike) else source)
    if refusals:
        raise refusals[0]
    return explanations[0] if alone else explanations
