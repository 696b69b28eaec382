"""From evidence to a result, by the runtime's reader and the judge. The same for live and stored runs."""

from ranon.judge.result import judge_run
from ranon.records.evidence import Evidence
from ranon.records.reading import Reading
from ranon.records.result import Result
from ranon.runtimes.registry import runtime_named
from ranon.stages.reasons import apply_reasons


def read_evidence(evidence: Evidence) -> Reading:
    reading = runtime_named(evidence.runtime).read(evidence) if evidence.jobs else Reading()
    apply_reasons(evidence, reading)
    return reading


def conclude(evidence: Evidence) -> Result:
    return judge_run(evidence, read_evidence(evidence))
