"""A LaunchPad: qemu behind a pty that outlives it, as an XDS110's port outlives a reset of the chip."""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import threading
import time
import tty

from tests.standins.ti import MISCHIEF, MISCHIEF_ADDRESS
from tests.support.needs import program


def _pty():
    master, slave = os.openpty()
    tty.setraw(slave)
    path = os.ttyname(slave)
    os.close(slave)  # Or the port would count as busy.
    return master, path


class LaunchPad:
    """`root` is the bridge's --sysroot, and where the DSLite stand-in looks for probes."""

    def __init__(self, root, serial="CL850001"):
        self._qemu_path = program("qemu-system-arm", "qemu-system-arm")
        self.root, self.serial, self.image = root, serial, root / f"{serial}.flash"
        self.address = f"serial://{serial}?target=f28p55"
        self.flashes, self.locked, self.mischief = 0, False, None
        # Each is given the bytes that pass, and gives those that arrive.
        self.to_chip = self.from_chip = lambda data: data
        self._qemu, self._is_closed = None, False
        (self._master, self.port), (self._other_master, self.other_port) = _pty(), _pty()
        names = root / "dev/serial/by-id"
        names.mkdir(parents=True, exist_ok=True)
        for interface, path in (("00", self.port), ("03", self.other_port)):
            name = f"usb-Texas_Instruments_XDS110__03.00.00.29__Embed_with_CMSIS-DAP_{serial}-if{interface}"
            (names / name).symlink_to(path)
        self._probe = socket.socket(socket.AF_UNIX)
        self._probe.bind(str(root / f"{serial}.probe"))
        self._probe.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def halt(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.communicate()
            self._qemu = None

    def reset(self):
        """From a filter, or from the probe. It returns once the chip has spoken."""
        self.halt()
        poke = (
            f"loader,addr={MISCHIEF_ADDRESS},data={MISCHIEF[self.mischief]},data-len=4"
            if self.mischief
            else None
        )
        command = [
            self._qemu_path,
            *["-M", "mps2-an386", "-display", "none", "-monitor", "none", "-nic", "none", "-serial", "stdio"],
        ]
        command += ["-kernel", self.image, *(["-device", poke] if poke else [])]
        pipe = subprocess.PIPE
        self._qemu = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0)
        select.select([self._qemu.stdout], [], [], 60)

    def unplug(self):
        os.close(self._master)
        self._master = None

    def _flash(self):
        with self._probe.accept()[0] as flasher:
            image, run = json.loads(flasher.recv(4096))
            if not self.locked:
                self.flashes += 1
                self.halt()
                shutil.copyfile(image, self.image)
                if run:
                    self.reset()
            flasher.sendall(b"locked" if self.locked else b"done")

    def _from_port(self):
        try:
            data = os.read(self._master, 4096)
        except OSError:  # Nobody has the port open, and select will not wait for that.
            time.sleep(0.01)
            return
        data = self.to_chip(data)
        if self._qemu:
            self._qemu.stdin.write(data)

    def _serve(self):
        while not self._is_closed:
            chip = self._qemu and self._qemu.stdout
            ready = select.select([one for one in (self._probe, self._master, chip) if one], [], [], 0.1)[0]
            if self._probe in ready:
                self._flash()
            elif chip in ready:
                data = self.from_chip(chip.read(4096))
                with contextlib.suppress(OSError, TypeError):
                    os.write(self._master, data)
            elif ready:
                self._from_port()

    def close(self):
        self._is_closed = True
        self._thread.join()
        self.halt()
        self._probe.close()
        for master in filter(None, (self._master, self._other_master)):
            os.close(master)
