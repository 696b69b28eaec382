"""For `ranon doctor`: the devices that OpenVINO can use, and why the plugins of the others do not load."""

import os

from ranon_agent.home import write_json
from ranon_agent.runners.openvino import open_library


def main() -> None:
    library = open_library()
    errors = {name: library.plugin_error(name) for name in ("GPU", "NPU")}
    write_json("devices.json", {"version": library.version, "devices": library.devices(), "errors": errors})
    os._exit(0)
