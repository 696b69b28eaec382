"""Damage that nothing could survive. Each must break the invariants that it names, or those check nothing."""

import shutil
import subprocess
import time

from tests.campaign.faults import Fault, HostKilled, LinkCut


class Messy(Fault):
    """As if the run had been made and stored twice, and had left a process that holds the lock, and a file."""

    stages = ("release",)
    breaks = {"nothing_twice", "no_job_run_twice", "one_at_a_time", "no_orphan", "no_lease_held", "no_litter"}

    def strike(self, run):
        run.settle_s = 0.5
        (stored,) = self.lab.stored_runs()
        shutil.copytree(stored, stored.with_name("copy"))
        self.lab.ledger.write_text(self.lab.ledger.read_text() * 2)
        (self.lab.agent_home / "partial/left").touch()
        return True

    def heal(self):
        (lock,) = self.lab.board_disk.glob("ranon-*.lock")
        subprocess.run(["sh", "-c", 'exec 3<"$0"; flock 3; sleep 900 >/dev/null &', lock], check=True)


class ResultDeleted(HostKilled):
    stages = ("fetch",)
    breaks = {"nothing_lost"}

    def heal(self):
        shutil.rmtree(*self.lab.jobs())
        self.lab.kill_the_boards_processes()


class OutputsAltered(Fault):
    stages = ("check",)
    breaks = {"right_result", "clear_error"}

    def strike(self, run):
        (outputs,) = self.lab.host_disk.rglob("outputs.bin")
        outputs.write_bytes(bytes(outputs.stat().st_size))
        return True


class UploadDiscarded(LinkCut):
    """It also pretends to have struck long ago."""

    stages = ("upload",)
    breaks = {"upload_resumes", "noticed_in_time"}

    def strike(self, run):
        run.struck_at = time.monotonic() - 60
        self.partial = self.lab.blob_of(run.model, "partial")
        return super().strike(run)

    def heal(self):
        self.lab.kill_the_boards_processes()
        self.partial.unlink()
        super().heal()


class PythonBroken(Fault):
    stages = ("release",)
    breaks = {"board_serves_others"}

    def strike(self, run):
        self.lab.case_env.write_text("exit 1\n")
        return True


CONTROLS = {
    kind.__name__: kind for kind in (UploadDiscarded, Messy, ResultDeleted, OutputsAltered, PythonBroken)
}
