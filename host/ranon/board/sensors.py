"""The sensors that any Linux board may have. Runtimes and the inventory add their own."""

from ranon.records.sensor import BOARD_CPU, FREE_MEMORY, JOB_CPU, JOB_MEMORY, Sensor

_CPU = "/sys/devices/system/cpu"

JOB_SENSORS = (
    Sensor(name=JOB_CPU, quantity="busy_time", source="usage", path="job-cpu"),
    Sensor(name=JOB_MEMORY, quantity="memory", source="usage", path="job-memory"),
)

COMMON_SENSORS = (
    Sensor(name=BOARD_CPU, quantity="busy_time", source="usage", path="cpu"),
    Sensor(name=FREE_MEMORY, quantity="memory", source="usage", path="memory"),
    Sensor(name="clock.cpu{0}", quantity="clock", path=f"{_CPU}/cpufreq/policy*/scaling_cur_freq", scale=1e3),
    Sensor(
        name="clock_limit.cpu{0}",
        quantity="clock",
        path=f"{_CPU}/cpufreq/policy*/scaling_max_freq",
        scale=1e3,
    ),
    Sensor(
        name="temperature.{label}",
        quantity="temperature",
        path="/sys/class/thermal/thermal_zone*/temp",
        label_file="type",
        label_pattern=r"^(?!PMIC)",  # A Jetson's PMIC zone always reads 100 C.
        scale=1e-3,
        minimum=-100,
    ),
    Sensor(name="throttle.{0}", quantity="count", path=f"{_CPU}/cpu0/thermal_throttle/*_throttle_count"),
    Sensor(
        name="throttle.{label}",
        quantity="state",
        path="/sys/class/thermal/cooling_device*/cur_state",
        label_file="type",
        label_pattern="cpufreq|devfreq|balanced",  # Not fans, which slow nothing down.
    ),
)
