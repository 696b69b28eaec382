"""Synthetic sysfs trees, and samplers on sensors that are plain functions."""

import contextlib
import sys
from types import SimpleNamespace
from unittest import mock

from ranon.records.sensor import Sensor
from ranon_agent.sampler import Sampler
from ranon_agent.sensors.source import Source

DLA = ("sys/bus/platform/devices/15880000.nvdla0/power", "sys/bus/platform/devices/158c0000.nvdla1/power")


def write_tree(root, files):
    """Each file appears whole, as sysfs would show it."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(f"{content}\n")
        draft.replace(path)
    return root


def orin_tree(root):
    """Synthetic: the sensors of an AGX Orin, idle."""
    files = {"sys/devices/platform/gpu.0/load": 0, "sys/class/devfreq/17000000.gpu/cur_freq": 306000000}
    for power in DLA:
        files |= {f"{power}/runtime_status": "suspended", f"{power}/runtime_active_time": 1500}
        files[f"{power}/control"] = "auto"
    for cluster in (0, 4, 8):
        policy = f"sys/devices/system/cpu/cpufreq/policy{cluster}"
        files |= {f"{policy}/scaling_cur_freq": 729600, f"{policy}/scaling_max_freq": 2201600}
    for index, zone in enumerate(("cpu", "gpu", "cv0", "cv1", "cv2", "soc0", "soc1", "soc2", "tj")):
        folder = f"sys/class/thermal/thermal_zone{index}"
        files |= {f"{folder}/type": f"{zone}-thermal", f"{folder}/temp": 41000 + 500 * index}
    rails = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    for index, rail in enumerate(("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), 1):
        files |= {f"{rails}/in{index}_label": rail, f"{rails}/in{index}_input": 5000}
        files[f"{rails}/curr{index}_input"] = 200 * index
    return write_tree(root, files)


def plain_sampling(sensors, sysroot="", interval_s=0.1):
    """As the agent gets it, where text that is not given is empty."""
    described = [sensor.model_dump() for sensor in sensors]
    plain = [
        {k: "" if v is None else v for k, v in one.items() if (k, v) != ("minimum", None)}
        for one in described
    ]
    return {"sysroot": str(sysroot), "sensors": plain, "interval_s": interval_s}


@contextlib.contextmanager
def sampler_of(interval_s, min_interval_s=0.0, **readers):
    """A Sampler with a cumulative channel for each function, and the list that its rows go to."""
    kind = SimpleNamespace(
        discover=lambda sensor, root: [Source(sensor["name"], "", "", readers[sensor["name"]])]
    )
    sensors = [
        Sensor(name=n, quantity="events", source="made", min_interval_s=min_interval_s) for n in readers
    ]
    rows = []
    with mock.patch.dict(sys.modules, {"ranon_agent.sensors.made": kind}):
        sampler = Sampler(plain_sampling(sensors, interval_s=interval_s), rows.append)
    try:
        yield sampler, rows
    finally:
        sampler.stop()


def counter_sensor(name="npu.busy", quantity="busy_time", **keys):
    """As a user writes it in the inventory."""
    return {"name": name, "quantity": quantity, "device": "npu", "path": f"/sys/{name}", **keys}
