"""Two neighbouring inputs and an event whose chances under them bound the privacy from below."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from privana.estimate import Estimate


@dataclass(frozen=True)
class Witness:
    """What anyone can check by running the real function on the two inputs."""

    pair: tuple[dict[str, Any], dict[str, Any]]
    """The inputs by name, as the function receives them."""
    event: Callable[[Any], bool]
    """Of a real output. Its ``str`` says it in words."""
    chances: tuple[Estimate, Estimate]
    """Of the event under each input, the larger first. Only the ends of the intervals are relied on."""
    logs: tuple[float, float] | None = None
    """The logs of the least first chance and of the greatest second, where floats are too coarse for them."""

    @property
    def _logs(self) -> tuple[float, float]:
        ends = self.chances[0].interval[0], self.chances[1].interval[1]
        first, second = (math.log(end) if end > 0 else -math.inf for end in ends)
        return self.logs or (first, second)

    def epsilon(self, delta: float) -> float:
        """The least epsilon that the event allows at this delta."""
        likely, unlikely = self._logs
        if likely <= (math.log(delta) + 1e-12 if delta else -math.inf):
            return 0.0
        return max(likely + (math.log1p(-delta / math.exp(likely)) if delta else 0.0) - unlikely, 0.0)

    def delta(self, epsilon: float) -> float:
        """The least delta that the event allows at this epsilon."""
        likely, unlikely = self._logs
        allowed = math.exp(min(epsilon + unlikely, 0.0)) if unlikely > -math.inf else 0.0
        return max(math.exp(likely) - allowed, 0.0)
