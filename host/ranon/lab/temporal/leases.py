"""The workflows that run under the id `board/NAME`. Temporal allows one at a time, so each is the board's lease."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutType, is_cancelled_exception
from temporalio.exceptions import TimeoutError as TemporalTimeoutError

from ranon.lab.schedule import Outcome
from ranon.lab.temporal.messages import Assignment, Report, host_queue

# In units of the allowed silence: long enough for a worker's service to be started again.
ABSENCE = 3


@workflow.defn(name="Lease", sandboxed=False)
class Lease:
    @workflow.run
    async def run(self, work: Assignment) -> Report:
        silence = timedelta(seconds=work.silence_s)
        try:
            report: Report = await workflow.execute_activity(
                "attempt_cell",
                work,
                result_type=Report,
                task_queue=host_queue(work.host),
                schedule_to_start_timeout=ABSENCE * silence,
                start_to_close_timeout=timedelta(seconds=work.longest_s),
                heartbeat_timeout=silence,
                # The suite retries, since it knows the other boards and numbers the attempts.
                retry_policy=RetryPolicy(maximum_attempts=1),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except ActivityError as error:
            return Report(outcome=_outcome_of(error, work))
        return report


def _outcome_of(error: ActivityError, work: Assignment) -> Outcome:
    if is_cancelled_exception(error):
        return Outcome(kind="stopped")
    timeout = error.cause.type if isinstance(error.cause, TemporalTimeoutError) else None
    worker = f"The worker {work.host}, which serves {work.board},"
    if timeout == TimeoutType.SCHEDULE_TO_START:
        return Outcome(kind="unreachable", reason=f"{worker} is not running. Start `ranon lab worker` there.")
    if timeout == TimeoutType.HEARTBEAT:
        return Outcome(kind="fault", reason=f"{worker} was silent for {work.silence_s:g} s.")
    return Outcome(kind="fault", reason=f"{worker} failed: {error.cause}.")


@workflow.defn(name="Quarantine", sandboxed=False)
class Quarantine:
    """Keeps every suite off a board for a while."""

    def __init__(self) -> None:
        self._released = False

    @workflow.signal
    def release(self) -> None:
        self._released = True

    @workflow.run
    async def run(self, duration_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._released, timeout=duration_s)
