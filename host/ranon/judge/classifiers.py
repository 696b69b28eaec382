"""Top-1 agreement, for outputs that look like class scores."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ranon.judge.tensor_errors import Array, Pair, spread, sums_to_one
from ranon.judge.tolerances import Tolerance

_NOT_SCORES = re.compile("embed|feat|hidden|pool|box|coord|landmark|state|audio|wave", re.IGNORECASE)
_QUANTIZED_FAULT_SHARE = 0.1


@dataclass(frozen=True)
class Top1:
    rows: int
    agreed: int
    faults: int  # Disagreements that no near tie explains.
    failed: bool


def is_class_scores(name: str, expected: Array) -> bool:
    """A vector, or a batch of them, with any axes of 1 around it."""
    shape = expected.shape
    while len(shape) > 2 and shape[-1] == 1:
        shape = shape[:-1]
    vectors = len(shape) == 2 or math.prod(shape[:-1]) == 1
    return bool(expected.size and shape and shape[-1] > 1 and vectors and not _NOT_SCORES.search(name))


def _rows(values: Array) -> Array:
    return values.reshape(-1, next(size for size in reversed(values.shape) if size > 1))


def top1(pairs: Sequence[Pair], tolerance: Tolerance) -> Top1:
    ours, theirs = (
        np.concatenate([_rows(getattr(p, side)) for p in pairs]) for side in ("actual", "expected")
    )
    best = theirs.max(1)
    # How much worse the reference thinks our pick is. An exact tie is agreement.
    regret = best - theirs[np.arange(len(ours)), ours.argmax(1)]
    if sums_to_one(theirs):
        near_tie = (1 - math.exp(-3 * tolerance.loose)) * best
    else:
        spreads = np.array([spread(row) for row in theirs]) / math.sqrt(theirs.shape[1])
        near_tie = 2 * tolerance.loose * np.maximum(spreads, np.median(spreads))
    faults = int((regret > near_tie).sum())
    allowed = _QUANTIZED_FAULT_SHARE * len(ours) if tolerance.quantized else 0
    return Top1(len(ours), int((regret == 0).sum()), faults, faults > allowed and not tolerance.off_range)


def is_best_class(labels: Array, scores: Array) -> bool:
    """Whether an output of labels only repeats the best class of an output of scores."""
    if labels.dtype.kind not in "iu" or not is_class_scores("", scores):
        return False
    return np.array_equal(labels.ravel(), _rows(scores).argmax(1))
