"""Moves that lead from one solution to others, kept up to date as more sums are held fixed.

This is Gaussian elimination in whole numbers on a basis of the null space, with one addition: a combination
is kept only if a step along it stays within the bounds. So each move is a witness that its sums can vary.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Steps = dict[int, int]
"""The change in each sum that changes."""

# A move that cannot be combined with one of this many partners is given up.
_PARTNERS = 4


@dataclass(frozen=True, eq=False)
class Move:
    """``steps`` can be taken ``forth`` times, or ``back`` times in reverse. Either may be infinite."""

    steps: Steps
    back: float
    forth: float


def cancelled(steps: Steps, pivot: Steps, row: int) -> Steps:
    """The least whole combination of the two that leaves ``row`` unchanged."""
    divisor = math.gcd(steps[row], pivot[row]) * (1 if pivot[row] > 0 else -1)
    scale, times = pivot[row] // divisor, steps[row] // divisor
    combined = steps.copy() if scale == 1 else {at: step * scale for at, step in steps.items()}
    for at, step in pivot.items():
        if left := combined.get(at, 0) - times * step:
            combined[at] = left
        else:
            del combined[at]
    return combined


class Moves:
    """A set of moves, in which some move changes each ``required`` sum.

    ``room`` is how far each sum can fall; none has a top. Only moves that are ``useful`` are kept, and those
    that go ``depth`` steps both ways are the preferred pivots. ``cost`` adds up the ``prices`` of the sums
    that change, and ``work`` counts the entries handled.
    """

    def __init__(
        self,
        room: list[int],
        required: list[bool],
        prices: list[int],
        useful: Callable[[Move], bool],
        depth: float,
    ) -> None:
        self._room, self._required, self._prices = room, required, prices
        self._useful, self._depth = useful, depth
        # Dicts serve as ordered sets, so that every run gives the same result.
        self.moves: dict[Move, None] = {}
        self.through: list[dict[Move, None]] = [{} for _ in room]
        self.cost = 0
        self.work = 0

    def measured(self, steps: Steps) -> Move | None:
        """The move with these steps, if it is useful."""
        room, back, forth = self._room, math.inf, math.inf
        self.work += len(steps)
        for at, step in steps.items():
            if step > 0:
                if room[at] < back * step:
                    back = room[at] // step
                    if not (back or forth):
                        return None
            elif room[at] < forth * -step:
                forth = room[at] // -step
                if not (back or forth):
                    return None
        move = Move(steps, back, forth)
        return move if steps and self._useful(move) else None

    def exchange(self, old: Iterable[Move], new: Iterable[Move]) -> None:
        """Remove some moves, and add others."""
        through, prices = self.through, self._prices
        for move in old:
            del self.moves[move]
            self.work += len(move.steps)
            for at in move.steps:
                del through[at][move]
                if not through[at]:
                    self.cost -= prices[at]
        for move in new:
            self.moves[move] = None
            self.work += len(move.steps)
            for at in move.steps:
                if not through[at]:
                    self.cost += prices[at]
                through[at][move] = None

    def fix(self, row: int, force: bool = False) -> Move | None:
        """Hold a sum fixed, and return the pivot. Unless forced, decline if a required sum would be fixed."""
        through, required, own = self.through, self._required, self.through[row]
        if not own or (not force and self._is_tied(row)):
            return None
        depth = self._depth
        moves = sorted(own, key=lambda m: (abs(m.steps[row]), -min(m.back, m.forth, depth), len(m.steps)))
        new, at_risk = [], {moves[0]: None}
        for turn, move in enumerate(moves[1:], 1):
            for pivot in moves[: min(turn, _PARTNERS)]:
                self.work += len(pivot.steps)
                if combined := self.measured(cancelled(move.steps, pivot.steps, row)):
                    new.append(combined)
                    at_risk[pivot] = None
                    break
            else:
                at_risk[move] = None
        for move in () if force else at_risk:
            self.work += len(move.steps)
            for at in move.steps:
                if required[at] and through[at].keys() <= own.keys() and not any(at in m.steps for m in new):
                    return None
        self.exchange(moves, new)
        return moves[0]

    def thin(self) -> None:
        """Drop each move that no required sum depends on, the longest first."""
        for move in sorted(self.moves, key=lambda move: -len(move.steps)):
            if all(len(self.through[at]) > 1 for at in move.steps if self._required[at]):
                self.exchange([move], [])

    def _is_tied(self, row: int) -> bool:
        """Whether some required sum changes in proportion to this one, in every move."""
        through, required, own = self.through, self._required, self.through[row]
        first = min(own, key=lambda move: len(move.steps)).steps
        self.work += len(first) // 2 + len(own)
        return any(
            required[at]
            and len(through[at]) == len(own)
            and all(move.steps.get(at, 0) * first[row] == move.steps[row] * step for move in own)
            for at, step in first.items()
        )
