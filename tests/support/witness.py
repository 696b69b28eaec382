"""A set-up script that sees each job on a board begin, can keep it waiting, and notices two at once."""

import fcntl

from tests.support.waiting import until

_SCRIPT = """\
case "$RANON_JOB" in */jobs/*)
    exec 8>> {folder}/running
    flock -w 1 8 || echo "$RANON_JOB" >> {folder}/overlaps
    echo "$RANON_JOB" >> {folder}/begun
    number=$(wc -l < {folder}/begun)
    while [ -e {folder}/pause-$number ]; do sleep 0.2; done
esac
"""


class Witness:
    def __init__(self, folder):
        self._folder, self.script = folder, folder / "setup.sh"
        folder.mkdir()
        self.script.write_text(_SCRIPT.format(folder=folder))
        for name in ("running", "overlaps", "begun"):
            (folder / name).touch()

    @property
    def begun(self):
        return len((self._folder / "begun").read_text().splitlines())

    @property
    def overlaps(self):
        return (self._folder / "overlaps").read_text().splitlines()

    @property
    def is_running(self):
        with (self._folder / "running").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def pause(self, number):
        """Keeps the board's job of that number, counted from 1, from ending."""
        (self._folder / f"pause-{number}").touch()

    def wait_for(self, number):
        until(lambda: self.begun >= number)

    def go_on(self):
        for pause in self._folder.glob("pause-*"):
            pause.unlink()
