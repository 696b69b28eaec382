"""What can go wrong between a bridge and its chip."""

from ranon.records.finding import FindingKind

PROBE_NOT_FOUND = FindingKind(
    "probe-not-found",
    "error",
    "The debug probe or its serial port is not there.",
    "Check the USB cable and the serial number. On Linux, run the install_drivers.sh that came with TI's tools.",
)
WRONG_PORT = FindingKind(
    "wrong-port",
    "error",
    "The address does not lead to the one serial port of the chip.",
    "Name the board by its probe's serial number: serial://SERIAL?target=f28p55.",
)
PORT_BUSY = FindingKind(
    "port-busy",
    "error",
    "Another program has the serial port open.",
    "Close the terminal or IDE that has it. ModemManager holds a new port for some seconds.",
)
PORT_FORBIDDEN = FindingKind(
    "port-forbidden",
    "error",
    "This user may not open the serial port.",
    "Join the port's group, usually dialout, and log in again.",
)
CABLE_PULLED = FindingKind(
    "cable-pulled",
    "error",
    "The serial port went away while it was in use.",
    "Plug the board in again. If it recurs, try another cable, or a powered hub.",
)
LINE_NOISE = FindingKind(
    "line-noise",
    "error",
    "Replies from the chip kept failing their checksum.",
    "Use a shorter cable, away from switching power stages.",
)
LINE_RETRIED = FindingKind(
    "line-retried",
    "note",
    "Some commands failed their checksum and were sent again. The results are not affected.",
    LINE_NOISE.fix,
)
FLASHER_MISSING = FindingKind(
    "flasher-missing",
    "error",
    "The program that flashes the chip cannot be started on the bridge.",
    "Install UniFlash or Code Composer Studio there and put DSLite on the PATH, or give your own with --flash.",
)
FLASH_LOCKED = FindingKind(
    "flash-locked",
    "error",
    "The chip's security module refuses access to its flash, or the chip is not connected to the probe.",
    "Check the JTAG jumpers, set the boot switches to wait boot and switch off and on. A secured chip must be unlocked "
    "with its passwords in UniFlash.",
)
FLASH_FAILED = FindingKind(
    "flash-failed",
    "error",
    "The chip could not be flashed.",
    "End any debug session, switch the board off and on, and try again.",
)
CORE_HALTED = FindingKind(
    "core-halted",
    "error",
    "The chip does not answer: its core is halted, or it is not running ranon's firmware.",
    "A flash command must start the core, as DSLite's -u does. Set the boot switches to flash and the UART switch to "
    "GPIO28/29, and press reset.",
)
CHIP_RESET = FindingKind(
    "chip-reset",
    "error",
    "The chip restarted in the middle of the run.",
    "Check its power, and that nothing else drives the reset line or the probe.",
)
OLD_MODEL = FindingKind(
    "old-model",
    "error",
    "The chip holds another model than the one that was built.",
    "Check that the flash command writes {image} to this very board, and leave out --option flash=never.",
)
TIMER_WRAPPED = FindingKind(
    "timer-wrapped",
    "error",
    "One inference outlasted the chip's 32-bit cycle counter, so its time is not known.",
    "Use a smaller model: at 150 MHz the counter wraps in 28.6 s.",
)
NPU_TIMEOUT = FindingKind(
    "npu-timeout",
    "error",
    "The NPU's finished flag was never set.",
    "Run again, which flashes and restarts the chip. For a slow model, raise --option inference_timeout.",
)
CHIP_STOPPED = FindingKind(
    "chip-stopped",
    "error",
    "The chip stopped answering in the middle of an inference.",
    "The model may have crashed it, or a debugger halted it. For a slow model, raise --option inference_timeout.",
)
NO_FIRMWARE = FindingKind(
    "no-firmware",
    "note",
    "The chip does not answer as ranon's firmware.",
    "The first `ranon run` flashes it, which erases what is there.",
)
TOOLCHAIN_MISSING = FindingKind(
    "tinpu-toolchain-missing",
    "warning",
    "This host lacks a part of TI's tools, so it can run only firmware that was built elsewhere.",
    "Install TI's ti_mcu_nnc wheel, its C2000 compiler and C2000Ware.",
)
