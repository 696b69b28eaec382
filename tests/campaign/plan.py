"""Which fault strikes at which stage. The same seed gives the same cases."""

import random
from dataclasses import dataclass

from tests.campaign.faults import FAULTS
from tests.campaign.stages import STAGES


@dataclass(frozen=True)
class Case:
    number: int
    fault: str
    stage: str
    delay_s: float = 0.0  # From the stage's beginning. At 0 the host, or the link, waits for the fault.
    cold: bool = False  # The board begins with no agent.
    old_python: bool = False  # The board has a bare Python 3.6, and is sent its runtime.
    seed: int = 0  # For the fault's own choices.

    def __str__(self):
        board = ", cold board" * self.cold + ", Python 3.6" * self.old_python
        return f"case {self.number}: {self.fault} at {self.stage} + {self.delay_s * 1000:.0f} ms{board}"


def _case(number, fault, stage, draw):
    can_be_cold = STAGES.index(stage) > STAGES.index("upload") or not FAULTS[fault].needs_warm_board
    return Case(
        number,
        fault,
        stage,
        delay_s=draw.choice([0.0, round(10 ** draw.uniform(-3, -0.7), 3)]),
        cold=stage == "install" or (draw.random() < 0.06 and can_be_cold),
        old_python=draw.random() < 0.06 and stage != "upload",
        seed=draw.getrandbits(32),
    )


def draw_cases(seed, count):
    """Every pair of a fault and a stage comes once before any comes again."""
    draw, pairs = random.Random(seed), []
    while len(pairs) < count:
        every_pair = [(name, stage) for name, fault in FAULTS.items() for stage in fault.stages]
        pairs += draw.sample(every_pair, len(every_pair))
    return [_case(number, *pair, draw) for number, pair in enumerate(pairs[:count], 1)]
