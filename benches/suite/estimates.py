"""Paired differences and their 95% intervals."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from suite.tables import verdict

FEWEST_PAIRS = 6
"""With fewer, not even the whole range of the differences is a 95% interval."""


@dataclass(frozen=True)
class Estimate:
    """In percent."""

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

    def is_resolved(self, control: "Estimate") -> bool:
        """Whether it differs from zero, and by more than two identical servers may differ."""
        return self.low * self.high > 0 and abs(self.value) > max(-control.low, control.high)

    def beside(self, control: "Estimate") -> str:
        return str(self) if self.is_resolved(control) else f"unresolved ({self.low:+.1f}, {self.high:+.1f})"

    def against(self, limit: float, control: "Estimate") -> str:
        """A limit is met only if the whole interval keeps it."""
        if self.high <= limit:
            return verdict(True)
        return verdict(False) if self.low > limit and self.is_resolved(control) else "unresolved"
