"""Paired differences and their 95% intervals."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tooling.tables import verdict

FEWEST_PAIRS = 6
"""With fewer, not even the whole range of the differences is a 95% interval."""


@dataclass(frozen=True)
class Estimate:
    """In percent, where it prints itself."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Estimate":
        """The Hodges-Lehmann estimate, with the interval of Wilcoxon's signed-rank test.

        Unlike a mean and its t interval, they are not moved by the odd round that something else disturbed.
        """
        count = len(differences)
        averages = sorted((a + b) / 2 for a, b in itertools.combinations_with_replacement(differences, 2))
        spread = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
        outside = max(0, math.floor(len(averages) / 2 - 1.96 * spread - 0.5))
        return cls(statistics.median(averages), averages[outside], averages[-1 - outside])

    def __str__(self) -> str:
        return f"{self.value:+.1f}% ({self.low:+.1f}, {self.high:+.1f})"

    def is_apart_from(self, mark: float, control: "Estimate") -> bool:
        """Whether it differs from the mark, and by more than two identical servers may differ."""
        return not self.low <= mark <= self.high and abs(self.value - mark) > max(-control.low, control.high)

    def is_resolved(self, control: "Estimate") -> bool:
        return self.is_apart_from(0, control)

    def beside(self, control: "Estimate") -> str:
        return str(self) if self.is_resolved(control) else f"tie ({self.low:+.1f}, {self.high:+.1f})"

    def against(self, limit: float, control: "Estimate") -> str:
        return verdict(self.value < limit) if self.is_apart_from(limit, control) else "tie"
