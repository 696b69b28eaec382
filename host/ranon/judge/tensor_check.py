"""Judges one output over all samples, and names what is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranon.judge import output_findings as findings
from ranon.judge import tensor_errors as errors
from ranon.judge.classifiers import Top1, is_class_scores, top1
from ranon.judge.tensor_errors import Array, Pair, long_axes, spell_shape
from ranon.judge.tolerances import Tolerance
from ranon.records.finding import Finding
from ranon.records.outputs import OutputStatus, TensorCheck
from ranon.records.units import counted

_MOST_LABELS = 32  # An 8-bit output with more distinct values than this holds quantized numbers.


@dataclass
class Judged:
    check: TensorCheck
    finding: Finding | None = None
    reason: str | None = None  # Why it is unchecked.


def never_changes(samples: Sequence[Array]) -> bool:
    first = samples[0]
    same = (other.shape == first.shape and other.tobytes() == first.tobytes() for other in samples[1:])
    return len(samples) > 1 and first.size > 0 and all(same)


def suspicion(name: str, samples: Sequence[Array], count: int) -> Finding | None:
    """What looks wrong with an output even with no reference. It might be right, so it is only a warning."""
    real = [sample for sample in samples[:count] if errors.is_numeric(sample) and sample.size]
    if not real:
        return None
    if any(np.isnan(sample).any() or np.isinf(sample).all() for sample in real):
        finding = findings.OUTPUT_NAN(f"{name} holds NaN or infinite values.")
    elif real[0].dtype.kind != "f" and real[0].size <= _MOST_LABELS:
        return None  # A label or a count may well be 0 every time.
    elif not any(sample.any() for sample in samples):
        finding = findings.OUTPUT_ZEROS(f"{name} is all zeros.")
    elif never_changes(samples):
        finding = findings.OUTPUT_CONSTANT(f"{name} is the same for different inputs.")
    else:
        return None
    return finding.model_copy(update={"severity": "warning"})


class _Comparison:
    """An output and its reference, of the same shape. Samples past `count` only show whether they vary."""

    def __init__(
        self, name: str, actual: Sequence[Array], expected: Sequence[Array], count: int, tolerance: Tolerance
    ) -> None:
        self.name, self.tolerance = name, tolerance
        self.all_actual, self.all_expected = actual, expected
        self.actual, self.expected = actual[:count], expected[:count]
        self.pairs = [errors.make_pair(*sample) for sample in zip(self.actual, self.expected, strict=True)]

    @cached_property
    def holds_labels(self) -> bool:
        first = self.expected[0]
        if first.dtype.kind == "f":
            return False
        return first.dtype.itemsize > 1 or max(len(np.unique(e)) for e in self.expected) <= _MOST_LABELS

    @cached_property
    def error(self) -> float:
        if self.holds_labels:
            share = errors.differing_share(self.actual, self.expected)
            # A quantized output with few values may still be off by only a step or two.
            stepped = self.expected[0].dtype.name in ("int8", "uint8") and self.tolerance.quantized
            if stepped and min(np.ptp(p.expected) for p in self.pairs if p.expected.size) > _MOST_LABELS:
                return min(share, errors.relative_error(self.pairs))
            return share
        return errors.relative_error(self.pairs)

    @cached_property
    def top1(self) -> Top1 | None:
        alike = len({sample.shape for sample in self.expected}) == 1
        scores = alike and not self.holds_labels and is_class_scores(self.name, self.expected[0])
        return top1(self.pairs, self.tolerance) if scores else None

    def _invalid(self) -> Finding | None:
        if invalid := sum(pair.invalid for pair in self.pairs):
            total = sum(sample.size for sample in self.actual)
            return findings.OUTPUT_NAN(
                f"{self.name} is NaN or infinite in {invalid:,} of {total:,} values; the reference is not."
            )
        if lost := sum(pair.not_infinite for pair in self.pairs):
            return findings.OUTPUT_MISMATCH(
                f"{self.name} is finite in {counted(lost, 'place')} where the reference is infinite."
            )
        return None

    def _too_far(self) -> Finding | None:
        name, tolerance, pairs = self.name, self.tolerance, self.pairs
        allowed = f"{tolerance.relative:g} is allowed"
        if self.holds_labels:
            if self.error <= tolerance.relative:
                return None
            return findings.OUTPUT_MISMATCH(
                f"{name} differs in a share of {self.error:.3g} of its values; {allowed}."
            )
        softened = tolerance.quantized and all(
            errors.sums_to_one(np.atleast_1d(p.expected.squeeze())) for p in pairs
        )
        if self.error > tolerance.relative and not (
            softened and errors.probability_error(pairs) <= tolerance.relative
        ):
            return findings.OUTPUT_MISMATCH(f"{name} has a relative error of {self.error:.3g}; {allowed}.")
        if not softened and (pattern := errors.pattern_error(pairs)) > tolerance.loose:
            return findings.OUTPUT_MISMATCH(
                f"{name} has the right mean, but its values around it have a relative error of {pattern:.3g}; "
                f"{tolerance.loose:g} is allowed."
            )
        if (worst := errors.peak_error(pairs)) > tolerance.peak:
            return findings.OUTPUT_MISMATCH(
                f"A few values of {name} are off by up to {worst:.3g} of its largest; {tolerance.peak:g} is allowed."
            )
        return None

    def _wrong_part(self) -> Finding | None:
        # Under this a format may lose values in good health, as int8 loses a score of 0.001.
        floor = self.tolerance.resolution * min(1.0, max(errors.peak(pair.expected) for pair in self.pairs))
        for part in errors.small_parts(self.pairs):
            pieces: list[Pair] = [p for p in map(part.of, self.pairs) if errors.peak(p.expected) > floor]
            if pieces and (error := errors.relative_error(pieces)) > self.tolerance.loose:
                zeros = not any(piece.actual.any() for piece in pieces)
                how = (
                    "are all zeros"
                    if zeros
                    else f"have a relative error of {error:.3g} ({self.tolerance.loose:g} is allowed)"
                )
                return findings.OUTPUT_PART_MISMATCH(
                    f"The small values of {self.name} ({part}) {how}, "
                    f"though the whole has an error of only {self.error:.2g}."
                )
        return None

    def _wrong_class(self) -> Finding | None:
        if self.top1 is None or not self.top1.failed:
            return None
        return findings.TOP1_DISAGREES(
            f"{self.name} picks another class than the reference for {self.top1.faults} of "
            f"{counted(self.top1.rows, 'sample')}, near ties apart."
        )

    def _reference_varies(self) -> bool:
        first, *others = self.all_expected
        if any(other.shape != first.shape for other in others):
            return True
        changes = [errors.make_pair(other, first) for other in others]
        return any(
            errors.peak(c.difference) > self.tolerance.resolution * errors.peak(c.expected) for c in changes
        )

    def _ignores_input(self, *, wrong: bool) -> Finding | None:
        if not never_changes(self.all_actual):
            return None
        if len(self.all_expected) < len(self.all_actual) and len(self.all_expected) == 1:
            stuck = wrong and not self.holds_labels
            why = ""
        else:
            # A label can stay the same through a near tie, so it must be wrong as well.
            stuck = self._reference_varies() and (wrong or not self.holds_labels)
            why = "; the reference's is not"
        return (
            findings.OUTPUT_CONSTANT(f"{self.name} is the same for different inputs{why}.") if stuck else None
        )

    def _named(self, fault: Finding) -> Finding:
        """The most telling name for an output that is known to be wrong."""
        for pair in self.pairs:
            if (
                not pair.actual.any()
                and pair.expected.any()
                and (pair.actual.size > 1 or not self.holds_labels)
            ):
                return findings.OUTPUT_ZEROS(f"{self.name} is all zeros; the reference is not.")
        if stuck := self._ignores_input(wrong=True):
            return stuck
        if self.error > self.tolerance.relative or fault.code == findings.OUTPUT_MISMATCH.code:
            worst = max(self.pairs, key=lambda pair: errors.length(pair.difference))
            limit = min(self.tolerance.loose, errors.pattern_error([worst]) / 2)
            if errors.swapped_axes(worst.actual, worst.expected, limit):
                return findings.OUTPUT_LAYOUT(
                    f"{self.name} has the right values, stored with its axes swapped."
                )
        return fault

    def fault(self) -> Finding | None:
        if invalid := self._invalid():
            return invalid
        fault = self._too_far() or (None if self.holds_labels else self._wrong_part()) or self._wrong_class()
        return self._named(fault) if fault else self._ignores_input(wrong=False)

    def unchecked_because(self) -> str | None:
        if not any(pair.compared for pair in self.pairs) or any(pair.undefined for pair in self.pairs):
            return f"The reference gives NaN for {self.name} on these inputs."
        return None


def _wrong_shape(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> Finding:
    shapes = f"{name} is {spell_shape(actual.shape)}, and the reference is {spell_shape(expected.shape)}"
    permuted = sorted(long_axes(actual)) == sorted(long_axes(expected))
    numeric = errors.is_numeric(actual) and errors.is_numeric(expected)
    if permuted and numeric and errors.swapped_axes(actual, expected, tolerance.loose):
        return findings.OUTPUT_LAYOUT(f"{shapes}: the same values with their axes swapped.")
    return findings.OUTPUT_SHAPE(f"{shapes}.")


def failed(name: str, finding: Finding) -> Judged:
    return Judged(TensorCheck(name=name, status="mismatch", problem=finding.code), finding)


def judge_tensor(
    name: str, actual: Sequence[Array], expected: Sequence[Array], count: int, tolerance: Tolerance
) -> Judged:
    """Both sides have at least `count` samples."""
    samples = list(zip(actual[:count], expected[:count], strict=True))
    for ours, theirs in samples:
        if long_axes(ours) != long_axes(theirs):
            return failed(name, _wrong_shape(name, ours, theirs, tolerance))
    if not any(theirs.size for _, theirs in samples):
        return Judged(TensorCheck(name=name))
    if not all(errors.is_numeric(side) for side in samples[0]):
        if all(ours.ravel().tolist() == theirs.ravel().tolist() for ours, theirs in samples):
            return Judged(TensorCheck(name=name, status="match"))
        return failed(name, findings.OUTPUT_MISMATCH(f"{name} is not equal to the reference."))

    comparison = _Comparison(name, actual, expected, count, tolerance)
    finding = comparison.fault()
    reason = None if finding else comparison.unchecked_because()
    status: OutputStatus = "mismatch" if finding else "unchecked" if reason else "match"
    check = TensorCheck(name=name, status=status, problem=finding.code if finding else None)
    if not reason and not any(pair.invalid or pair.not_infinite for pair in comparison.pairs):
        cosines = [value for pair in comparison.pairs if (value := errors.cosine(pair)) is not None]
        has_no_direction = any(p.expected.any() and not p.actual.any() for p in comparison.pairs)
        check.cosine = None if has_no_direction else min(cosines, default=None)
        check.max_abs_error = max(errors.peak(pair.difference) for pair in comparison.pairs)
        check.relative_error = comparison.error
        check.top1_agreement = comparison.top1.agreed / comparison.top1.rows if comparison.top1 else None
    if status == "match" and len(expected) == 1 and never_changes(actual):
        finding = suspicion(name, actual, count) if expected[0].any() else None
    return Judged(check, finding, reason)
