"""Compares a run's outputs with the reference. Pure."""

from __future__ import annotations

import numpy as np

from ranon.judge import output_findings as findings
from ranon.judge.classifiers import is_best_class
from ranon.judge.detector_check import judge_detector
from ranon.judge.output_pairing import pair_outputs
from ranon.judge.tensor_check import Judged, failed, judge_tensor, suspicion
from ranon.judge.tolerances import Tolerance, tolerance_for
from ranon.records.finding import Finding
from ranon.records.model import Tensors
from ranon.records.outputs import OutputCheck, Outputs, OutputStatus, TensorCheck
from ranon.records.units import first_few


def _alone(name: str, actual: list[Tensors], count: int) -> Judged:
    warning = suspicion(name, [sample[name] for sample in actual if name in sample], count)
    return Judged(TensorCheck(name=name, problem=warning.code if warning else None), warning)


def _brief(judged: list[Judged]) -> list[Finding]:
    """A model with dozens of outputs would say the same thing dozens of times."""
    by_kind: dict[tuple[str, str], list[tuple[str, Finding]]] = {}
    for one in judged:
        if one.finding:
            by_kind.setdefault((one.finding.code, one.finding.severity), []).append(
                (one.check.name, one.finding)
            )
    return [
        first.model_copy(update={"message": f"{first.message} Likewise: {first_few([n for n, _ in rest])}."})
        if rest
        else first
        for (_, first), *rest in by_kind.values()
    ]


def _unchecked(actual: list[Tensors], count: int, reference: str | None, reason: str) -> OutputCheck:
    judged = [_alone(name, actual, count) for name in (actual[0] if actual else ())]
    return OutputCheck(
        outputs=Outputs(reference=reference, reason=reason, tensors=[one.check for one in judged]),
        findings=[*_brief(judged), findings.OUTPUTS_UNCHECKED(reason)],
    )


def _judge_one(
    name: str, actual: list[Tensors], expected: list[Tensors], count: int, tolerance: Tolerance
) -> Judged:
    ours, theirs = ([sample[name] for sample in side if name in sample] for side in (actual, expected))
    if len(actual) < count or any(name not in sample for sample in actual[:count]):
        which = " for some of the inputs" if ours else ""
        return failed(name, findings.OUTPUT_MISSING(f"The run gave no {name}{which}."))
    if any(name not in sample for sample in expected[:count]):
        return Judged(TensorCheck(name=name), reason=f"The reference lacks {name} for some of the inputs.")
    return judge_tensor(name, ours, theirs, count, tolerance)


def _excuse_near_ties(judged: dict[str, Judged], samples: list[Tensors]) -> None:
    """A label is right if it is the best class of scores that were found right."""
    scores = [
        n for n, one in judged.items() if one.check.status == "match" and one.check.top1_agreement is not None
    ]
    for name, one in judged.items():
        if one.check.status != "mismatch" or one.check.problem == findings.OUTPUT_MISSING.code:
            continue
        if any(all(is_best_class(sample[name], sample[source]) for sample in samples) for source in scores):
            judged[name] = Judged(one.check.model_copy(update={"status": "match", "problem": None}))


def _status(judged: list[Judged]) -> tuple[OutputStatus, str | None]:
    statuses = {one.check.status for one in judged}
    if "mismatch" in statuses:
        return "mismatch", None
    if reason := next((one.reason for one in judged if one.reason), None):
        return "unchecked", reason
    return ("match", None) if "match" in statuses else ("unchecked", "Every output is empty on these inputs.")


@np.errstate(all="ignore")
def check_outputs(
    actual: list[Tensors],
    expected: list[Tensors] | None,
    *,
    count: int,
    precision: str | None,
    tolerance: float | None,
    reference: str | None,
    reason: str | None = None,
    random_inputs: bool = False,
) -> OutputCheck:
    """Only the first `count` samples must agree. One more may follow on either side, as a probe."""
    if not expected or not expected[0]:
        return _unchecked(actual, count, reference, reason or "There is no reference to compare with.")
    if not actual:
        return _unchecked(actual, count, reference, reason or "The run gave back no outputs.")
    count = min(count, len(expected))
    limits = tolerance_for(precision, tolerance, random_inputs=random_inputs)
    pairs = pair_outputs(actual[0], expected[0])
    expected = [{pairs.get(name, name): array for name, array in sample.items()} for sample in expected]

    judged = {name: _judge_one(name, actual, expected, count, limits) for name in expected[0]}
    _excuse_near_ties(judged, actual[:count] + expected[:count])
    detections = judge_detector(judged, actual[:count], expected[:count], limits)
    notes = []
    if renamed := [f"{ours} with {theirs}" for theirs, ours in pairs.items() if ours != theirs]:
        notes.append(findings.OUTPUTS_PAIRED(f"The reference's names differ. Compared {first_few(renamed)}."))
    if extra := [name for name in actual[0] if name not in judged]:
        notes.append(findings.OUTPUTS_UNCHECKED(f"The reference has nothing for {first_few(extra)}."))
    results = [*judged.values(), *(_alone(name, actual, count) for name in extra)]
    status, why = _status(results)
    outputs = Outputs(
        status=status,
        reference=reference,
        reason=why,
        tolerance=limits.relative,
        tensors=[one.check for one in results],
        detections=detections,
    )
    return OutputCheck(outputs=outputs, findings=_brief(results) + notes)
