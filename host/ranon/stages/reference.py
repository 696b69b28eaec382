"""Finds what a run's outputs should be, and has them judged."""

from collections.abc import Callable
from dataclasses import dataclass

from ranon.graphs.onnx_file import inspect_onnx
from ranon.graphs.reference import NoReferenceError, reference_outputs
from ranon.graphs.tensor_files import load_expected
from ranon.judge import findings
from ranon.records.errors import RanonError, UsageError
from ranon.records.evidence import Evidence
from ranon.records.model import Inputs, Tensors, TensorSpec
from ranon.records.outputs import OutputCheck, Outputs


@dataclass(frozen=True)
class _Reference:
    name: str
    outputs: list[Tensors]


def _on_this_host(evidence: Evidence, inputs: Inputs) -> _Reference:
    request = evidence.request
    if not request.reference and evidence.model.format != "onnx":
        raise NoReferenceError("There is no reference. Give --reference, --reference-device or --expected.")
    path = request.reference or request.model
    model = inspect_onnx(path)
    if not request.reference and model.sha256 != evidence.model.sha256:
        raise NoReferenceError(f"{path.name} has changed since the run began.")
    if ops := model.details.get("random_ops"):
        raise NoReferenceError(f"{path.name} draws random numbers ({', '.join(ops)}), so no two runs agree.")
    return _Reference(
        f"{path.name} on the host's CPU", reference_outputs(path, model, inputs, request.plugins)
    )


def _reference(
    evidence: Evidence, inputs: Inputs, actual: Tensors, on_device: Callable[[str], list[Tensors]]
) -> _Reference:
    request = evidence.request
    if request.expected:
        specs = [TensorSpec(name=name, dtype=x.dtype.name, shape=list(x.shape)) for name, x in actual.items()]
        return _Reference(request.expected.name, load_expected(request.expected, specs, inputs.info.count))
    if request.reference_device:
        return _Reference(f"a run on {request.reference_device}", on_device(request.reference_device))
    return _on_this_host(evidence, inputs)


def check_run(
    evidence: Evidence,
    actual: list[Tensors] | None,
    inputs: Inputs | None,
    precision: str | None,
    on_device: Callable[[str], list[Tensors]],
) -> OutputCheck:
    """Never raises for want of a reference: the measurement is worth keeping without one."""
    from ranon.judge.outputs import check_outputs

    if not actual:
        return OutputCheck(outputs=Outputs(reason="The runtime gave no outputs."))
    reference, reason, complaints = None, None, []
    try:
        if inputs is None:
            raise NoReferenceError("The run was interrupted, or its inputs are not on this host.")
        reference = _reference(evidence, inputs, actual[0], on_device)
    except (NoReferenceError, RanonError) as error:
        reason = str(error)
        if isinstance(error, UsageError) and evidence.request.expected:
            complaints.append(findings.BAD_USAGE(error.message, error.fix))
    check = check_outputs(
        actual,
        reference.outputs if reference else None,
        count=evidence.inputs.count if evidence.inputs else len(actual),
        precision=precision,
        tolerance=evidence.request.tolerance,
        reference=reference.name if reference else None,
        reason=reason,
        random_inputs=evidence.request.inputs is None,
    )
    check.findings += complaints
    return check
