"""Programs the FPGA with a DPU overlay, through PYNQ: dpu_overlay.py BITSTREAM"""

import importlib
import sys


def main() -> None:
    importlib.import_module("pynq_dpu").DpuOverlay(sys.argv[1])
