"""A synthetic night in a lab, with every state of a cell and with names that try to be markup."""

from types import SimpleNamespace

from ranon.records.finding import Finding
from ranon.records.placement import Layer
from tests.support.stored import store_run, store_suite, timings

AWKWARD = (
    "=1+1 <img src=//x.invalid onerror=\"document.title='ran'\"></title></style>{{ 7*7 }} ]]> &amp; "
    "| `a` *b* _c_ [d](http://x.invalid) www.x.invalid \\ ~~e~~ ;@f 模型"
)
LAYERS = [
    Layer(name="conv", role="on_device", device="npu", time_ms=1.0),
    Layer(name="cast", role="conversion"),
    Layer(name=AWKWARD, op=AWKWARD, role="off_device", device="cpu", time_ms=3.0, reason=AWKWARD),
]


def store_night():
    earlier = store_suite(store_run(model="slowed"), store_run(model="steady", simulated=True))
    wrong = Finding(code="output-mismatch", message=AWKWARD, fix="\x1b[2J\x00\uffff\n# Fix", severity="error")
    runs = {
        "slowed": store_run(timings(12), model="slowed", day=1, verdict="partial", layers=LAYERS),
        "steady": store_run(model="steady", day=1, simulated=True),
        "awkward": store_run(model=AWKWARD, board=AWKWARD, day=1, outputs="mismatch", findings=[wrong]),
        "unproven": store_run(model="unproven", day=1, verdict="unproven", exit_status=4),
    }
    suite = store_suite(
        *runs.values(),
        {"model": "skipped", "device": "dla0", "state": "skipped", "reason": "It has no dla0."},
        {"model": "fault", "state": "fault", "reason": AWKWARD},
        {"model": "pending"},
        name=AWKWARD,
        day=1,
    )
    return SimpleNamespace(earlier=earlier, suite=suite, **runs)
