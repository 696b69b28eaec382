"""A suite's workflow: it feeds each board one lease after another."""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError

from ranon.lab.schedule import Outcome, Schedule
from ranon.lab.temporal.leases import ABSENCE, Lease, Quarantine
from ranon.lab.temporal.ledger import Ending, Entry
from ranon.lab.temporal.messages import Assignment, Batch, News, Order, Report, lease_id, suite_workflow_id
from ranon.records.suite import Cell

_QUARANTINE_S = 900.0
_LONGEST_POLL_S = 60.0
_PATIENT = RetryPolicy(maximum_interval=timedelta(seconds=30))


@workflow.defn(name="Campaign", sandboxed=False)
class Campaign:
    """Each run of it takes one batch of cells and continues as new, which keeps its history within limits."""

    @workflow.init
    def __init__(self, order: Order) -> None:
        self._order = order
        self._ending: Ending | None = None
        self._leases: dict[str, workflow.ChildWorkflowHandle[Lease, Report]] = {}
        if order.deadline_s and not order.deadline_at:
            order.deadline_at = workflow.info().workflow_start_time.timestamp() + order.deadline_s

    @workflow.run
    async def run(self, order: Order) -> None:
        work = asyncio.create_task(self._work())
        left_s = None if order.deadline_at is None else max(0.001, order.deadline_at - workflow.time())
        try:
            await workflow.wait_condition(work.done, timeout=left_s)
        except TimeoutError:
            self._stop("deadline")
        except asyncio.CancelledError:
            self._stop("cancelled")
        if await self._to_the_end(work) and not self._ending:
            workflow.continue_as_new(order)
        ending = self._ending or "finished"
        news = News(suite=order.suite, ending=ending, quarantined=order.standing.quarantined)
        await self._to_the_end(asyncio.create_task(self._ask("note_news", news)))
        if ending == "cancelled":
            raise asyncio.CancelledError

    async def _to_the_end(self, task: asyncio.Task[Any]) -> Any:
        """A cancellation that comes this late must not cut the cleaning up short."""
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await workflow.wait_condition(task.done)
        return task.result()

    def _stop(self, ending: Ending) -> None:
        self._ending = ending
        for lease in self._leases.values():
            lease.cancel()

    async def _ask(self, activity: str, message: Order | News, answer: type | None = None) -> Any:
        return await workflow.execute_activity(
            activity,
            message,
            result_type=answer,
            start_to_close_timeout=timedelta(minutes=10),
            heartbeat_timeout=timedelta(seconds=self._order.silence_s),
            retry_policy=_PATIENT,
        )

    async def _note(self, cells: list[Cell], tree: str | None = None) -> None:
        if cells:
            entries = [Entry(cell=cell, tree=tree if cell.run else None) for cell in cells]
            await self._ask("note_news", News(suite=self._order.suite, entries=entries))

    async def _work(self) -> bool:
        """False once no cell is left."""
        batch: Batch = await self._ask("next_batch", self._order, Batch)
        schedule = Schedule(batch.cells, batch.targets, batch.rules, self._order.standing)
        await self._note(schedule.end_stranded())
        await asyncio.gather(*(self._feed(board, batch, schedule) for board in schedule.boards))
        return bool(batch.cells)

    def _is_over(self, board: str, schedule: Schedule) -> bool:
        return (
            bool(self._ending) or not schedule.needs(board) or workflow.info().is_continue_as_new_suggested()
        )

    async def _feed(self, board: str, batch: Batch, schedule: Schedule) -> None:
        poll_s, host_turn = 1.0, 0
        while not self._is_over(board, schedule):
            cell = schedule.take(board)
            if cell is None:
                await workflow.wait_condition(
                    lambda: self._is_over(board, schedule) or schedule.next_for(board) is not None
                )
                continue
            began, hosts = workflow.time(), batch.hosts[board]
            report = await self._lease(cell, board, hosts[host_turn % len(hosts)], batch)
            await self._note(
                schedule.settle(cell, board, report.outcome, began, workflow.time()), report.tree
            )
            rest_s = 0.0
            if board in schedule.standing.quarantined:
                await self._quarantine(board)
            elif report.outcome.is_lab_fault:
                rest_s, host_turn = schedule.rest_s(board), host_turn + 1
            # Whatever else is waiting, one poll a board, and ever more seldom.
            if report.outcome.kind == "busy":
                rest_s, poll_s = poll_s, min(_LONGEST_POLL_S, poll_s * 1.5)
            else:
                poll_s = 1.0
            if rest_s:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_over(board, schedule), timeout=rest_s)

    async def _lease(self, cell: Cell, board: str, host: str, batch: Batch) -> Report:
        order = self._order
        work = Assignment(
            suite=order.suite,
            submission=order.submission,
            row=cell.index // batch.width,
            cell=cell,
            board=board,
            host=host,
            silence_s=order.silence_s,
            longest_s=batch.longest_s,
        )
        try:
            lease = self._leases[board] = await workflow.start_child_workflow(
                Lease.run,
                work,
                id=lease_id(board),
                execution_timeout=timedelta(seconds=batch.longest_s + (ABSENCE + 1) * order.silence_s),
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            )
            if self._ending:
                lease.cancel()
            return await lease
        except WorkflowAlreadyStartedError:
            return Report(
                outcome=Outcome(kind="busy", reason=f"{board} is in another suite's use, or in quarantine.")
            )
        except ChildWorkflowError as error:
            reason = f"The lease on {board} ended early: {error.cause}."
            return Report(outcome=Outcome(kind="stopped" if self._ending else "fault", reason=reason))
        finally:
            self._leases.pop(board, None)

    async def _quarantine(self, board: str) -> None:
        with contextlib.suppress(WorkflowAlreadyStartedError):  # That suite will find out for itself.
            await workflow.start_child_workflow(
                Quarantine.run,
                _QUARANTINE_S,
                id=lease_id(board),
                execution_timeout=timedelta(seconds=2 * _QUARANTINE_S),
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )


@workflow.defn(name="Recurrence", sandboxed=False)
class Recurrence:
    """What a Schedule starts: the same submission, as a new suite."""

    @workflow.run
    async def run(self, order: Order) -> None:
        order.suite = workflow.uuid4().hex[:12]
        await workflow.execute_child_workflow(Campaign.run, order, id=suite_workflow_id(order.suite))
