"""jetson_clocks: it needs root even to show, and will not store over a file without an answer."""

import json
import sys
from pathlib import Path

from tests.standins.jetson.board import POWER_MODES, Jetson


def show(state):
    cpu, gpu = (2201600, 1300500000) if state["pinned"] else (729600, 306000000)
    print(
        f"cpu0: Online=1 Governor=schedutil MinFreq={cpu} MaxFreq=2201600 CurrentFreq={cpu} IdleStates: WFI=1"
    )
    print(f"GPU MinFreq={gpu} MaxFreq=1300500000 CurrentFreq={gpu}")
    print("DLA0_CORE:   Online=1 MinFreq=0 MaxFreq=1600000000 CurrentFreq=1600000000")
    print(f"NV Power Mode: {POWER_MODES[state['mode']]}")


def main(root, *arguments):
    board = Jetson(root)
    board.record("jetson_clocks", arguments)
    if "root" not in board.state["faults"]:
        sys.exit("Error: Run this script(/usr/bin/jetson_clocks) as a root user")
    match arguments:
        case ():
            board.update(pinned=True)
        case ("--show",):
            show(board.state)
        case ("--store", file) if not Path(file).exists():
            Path(file).write_text(json.dumps(board.state["pinned"]))
        case ("--restore", file) if Path(file).exists():
            board.update(pinned=json.loads(Path(file).read_text()))
        case _:
            sys.exit(f"Error: cannot do {' '.join(arguments)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
