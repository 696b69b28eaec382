"""nvpmodel: one mode needs a reboot, and answering YES brings it on."""

import sys

from tests.standins.jetson.board import MODE_THAT_NEEDS_A_REBOOT, POWER_MODES, Jetson


def main(root, *arguments):
    board = Jetson(root)
    board.record("nvpmodel", arguments)
    if arguments == ("-q",):
        mode = board.state["mode"]
        print(f"NVPM WARN: fan mode is not set!\nNV Power Mode: {POWER_MODES[mode]}\n{mode}")
        return 0
    if len(arguments) != 2 or arguments[0] != "-m":
        sys.exit("Usage: nvpmodel [-q | -m <mode>]")
    if "root" not in board.state["faults"]:
        sys.exit("NVPM ERROR: Error opening /sys/devices/system/cpu/cpu1/online: 13")
    mode = int(arguments[1])
    if mode not in POWER_MODES:
        sys.exit(f"NVPM ERROR: request for bad power mode {mode}")
    if mode == MODE_THAT_NEEDS_A_REBOOT:
        print(f"NVPM WARN: Reboot required for changing to this power mode: {mode}")
        print("NVPM WARN: DO YOU WANT TO REBOOT NOW? enter YES/yes to confirm:")
        if sys.stdin.readline().strip().lower() != "yes":
            return 0
        board.record("reboot", [])
    board.update(mode=mode)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
