"""For `ranon doctor`: finds the chip's port, and asks what the chip holds. It flashes nothing."""

from ranon_agent.home import Plain, read_json, write_json
from ranon_agent.runners import xds110
from ranon_agent.runners.bridge import firmware_on
from ranon_agent.runners.serial_port import BridgeFault, SerialPort


def main() -> None:
    plan = read_json("plan.json")
    report: Plain = {"flasher": xds110.find_dslite()}
    try:
        report["port"], report["probe"] = xds110.locate(plan)
        report["firmware"] = firmware_on(SerialPort(report["port"]))
    except BridgeFault as fault:
        report["fault"] = fault.record
    write_json("report.json", report)
