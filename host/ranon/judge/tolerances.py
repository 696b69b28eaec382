"""How far a healthy run may stray. docs/output-checks.md gives the measurements behind these."""

from dataclasses import dataclass, replace

_LOOSEST = 0.6  # Zeros score 1 and unrelated values 1.4, so a limit must stay well under those.


@dataclass(frozen=True)
class Tolerance:
    relative: float  # For the length of the difference, over the length of the reference.
    resolution: float  # The share of a tensor's range under which the number format may show no change.
    quantized: bool = False

    @property
    def loose(self) -> float:
        """For measures that magnify rounding: a small part alone, or the values less their mean."""
        return max(self.relative, min(4 * self.relative, _LOOSEST))

    @property
    def peak(self) -> float:
        """For the one worst element, over the reference's largest."""
        return 10 * self.relative

    @property
    def score(self) -> float:
        """How far a detection's score may move."""
        return min(0.01 + 2 * self.relative, 0.2)

    @property
    def overlap(self) -> float:
        """The intersection over union that makes two boxes the same."""
        return 0.9 if self.relative < 0.01 else 0.5


_BY_PRECISION = {
    "fp32": Tolerance(0.005, 1e-5),
    "fp16": Tolerance(0.03, 2e-3),
    "int8": Tolerance(0.35, 0.03, quantized=True),
}


def tolerance_for(precision: str | None, relative: float | None = None) -> Tolerance:
    """A precision that is not known counts as fp16, which accelerators use unless told otherwise."""
    tolerance = _BY_PRECISION.get(precision or "", _BY_PRECISION["fp16"])
    return tolerance if relative is None else replace(tolerance, relative=relative)
