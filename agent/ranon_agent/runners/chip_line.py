"""The bridge's end of the firmware's protocol (deploy/firmware/README.md). Every wait has a deadline."""

import binascii
import re
import time
from typing import Dict, Optional

from ranon_agent.runners.serial_port import BridgeFault, SerialPort

_TRIES = 5
_SILENT_TRIES = 2
_PUT_OCTETS, _GET_OCTETS = 28, 64  # A command holds at most 80 characters.
_QUIET_S = 0.1
_READY, _BOOTED, _RUNNING = b"m-ready\r\n", b"m-init-done", b"m-running\r\n"
_SEALED = re.compile(rb"(.*)m-crc-([0-9a-f]{4})\r\nm-ready\r\n", re.DOTALL)
_FIELD = re.compile(r"^m-([a-z]+)-\[?([^\]\r]*)", re.MULTILINE)
_ERROR = re.compile(r"^e-\[(.*)\]", re.MULTILINE)
_FAULTS = {
    "input lost": "reset",
    "output lost": "reset",
    "npu timeout": "npu-timeout",
    "timer wrapped": "timer-wrapped",
    "model failed": "model-failed",
}


def _unsealed(heard: bytes, crc: int) -> Optional[str]:
    """The reply's own lines, if it is whole and answers the command with this checksum."""
    match = _SEALED.fullmatch(heard)
    if not match or binascii.crc_hqx(match.group(1), crc) != int(match.group(2), 16):
        return None
    reply = match.group(1).decode(errors="replace")
    return None if "e-[checksum]" in reply else reply


class ChipLine:
    """Every command is safe to repeat, which is how noise is got over."""

    def __init__(self, port: SerialPort, reply_timeout_s: float) -> None:
        self.port, self._reply_timeout_s = port, reply_timeout_s
        self.repeats = 0

    def _listen(self, working_s: float) -> bytes:
        heard, began = b"", time.monotonic()
        while _READY not in heard:
            is_working = _RUNNING in heard and b"m-crc-" not in heard
            left_s = began + self._reply_timeout_s + (working_s if is_working else 0.0) - time.monotonic()
            heard += self.port.read(left_s)
            if left_s <= 0:
                break
        return heard

    def _fall_into_step(self) -> bytes:
        """Ends any half of a command that the chip holds, and waits for the line to clear."""
        self.port.write(b"%")
        heard, give_up = self._listen(0.0), time.monotonic() + self._reply_timeout_s
        for more in iter(lambda: self.port.read(_QUIET_S), b""):
            heard += more
            if time.monotonic() > give_up:
                break
        return heard

    def ask(self, command: str, working_s: float = 0.0, may_boot: bool = False) -> Dict[str, str]:
        crc, all_heard = binascii.crc_hqx(command.encode(), 0xFFFF), b""
        for attempt in range(1, _TRIES + 1):
            self.port.write(f"{command}*{crc:04x}%".encode())
            heard = self._listen(working_s)
            reply = _unsealed(heard, crc)
            if reply is not None:
                error = _ERROR.search(reply)
                if error:
                    raise BridgeFault(_FAULTS.get(error.group(1), "refused"), said=error.group(1))
                return dict(_FIELD.findall(reply))
            all_heard += heard + self._fall_into_step()
            if _BOOTED in all_heard and not may_boot:
                raise BridgeFault("reset")
            if all_heard.endswith(_RUNNING):
                raise BridgeFault("stopped")
            if not all_heard and attempt >= _SILENT_TRIES:
                raise BridgeFault("silent", port=self.port.path)
            self.repeats += not may_boot
        raise BridgeFault("noise", port=self.port.path, heard=ascii(all_heard[-40:])[1:])

    def info(self) -> Dict[str, str]:
        return self.ask("info", may_boot=True)

    def put(self, data: bytes) -> None:
        for offset in range(0, len(data), _PUT_OCTETS):
            self.ask(f"put {offset} {data[offset : offset + _PUT_OCTETS].hex()}")

    def run(self, timeout_s: float) -> Dict[str, str]:
        return self.ask(f"run {max(1, round(timeout_s * 1000))}", working_s=timeout_s)

    def get(self, size: int) -> bytes:
        starts = range(0, size, _GET_OCTETS)
        parts = (self.ask(f"get {at} {min(_GET_OCTETS, size - at)}")["data"] for at in starts)
        return bytes.fromhex("".join(parts))
