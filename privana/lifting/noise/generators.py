"""Which calls draw noise that the attacker cannot know, and the record of those that did."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.families import CATEGORICAL, Family
from privana.graph.node import Node
from privana.lifting.extents import Extent
from privana.lifting.noise.samplers import GENERATORS, noise_rule, valid_parameters
from privana.lifting.numpy.indexing import set_item
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.convert import freeze, thaw
from privana.lifting.proxies.selections import Grid
from privana.lifting.proxies.tracer import Place, Untraceable, tracer
from privana.lifting.reach import GLOBAL
from privana.values.layouts import Value

_MAKERS = (*GENERATORS, np.random.BitGenerator, np.random.SeedSequence)
_TAKE_POPULATIONS = ("choice", "choices", "sample", "permutation", "shuffle", "multinomial")


class Entangled(Untraceable):
    """Code that cannot be traced, and cannot be a black box of its own either."""


@dataclass(frozen=True)
class Event:
    """One call that drew noise, kept so that the real function can be run again with the same noise."""

    site: Hashable
    reached: Node
    result: Value
    arguments: Value
    """Those that are random, as a dict by position or keyword."""


@dataclass(frozen=True)
class Drawn:
    node: Node
    place: Place | None
    outside: bool
    """Whether it came from a generator that was made outside the function."""


def event(site: Hashable, result: Value, args: Any, kwargs: Any) -> Event:
    random_ones = {name: value for name, value in (*enumerate(args), *kwargs.items()) if is_traced(value)}
    return Event(site, tracer().path.condition, result, freeze(random_ones))


class Randomness:
    def __init__(self, taken: Collection[str]):
        self.events: list[Event] = []
        self.drawn: list[Drawn] = []
        self.fixed: dict[int, Any] = {}
        """By id, the generator that really runs in place of one that the code seeded with a constant."""
        self.reseeded_outside = False
        self._local: dict[int, Any] = {}
        self._taken, self._counts = taken, Counter[str]()

    def handler(self, site: Hashable, function: Any, kwargs: dict[str, Any]) -> Callable[..., Any] | None:
        """How to make a call that creates, seeds or uses a generator. ``None`` for any other call."""
        owner = GLOBAL if function is np.random.seed else getattr(function, "__self__", None)
        name = getattr(function, "__name__", "")
        if function is np.random.default_rng or (
            isinstance(function, type) and issubclass(function, _MAKERS)
        ):
            return lambda *args, **kwargs: self._make(function, args, kwargs)
        if name == "seed" and isinstance(owner, GENERATORS):
            return lambda *args, **kwargs: self._seed(owner, args, kwargs)
        source = owner
        if name == "rvs":
            source = kwargs.get("random_state", getattr(owner, "random_state", None))
            source = (
                np.random.RandomState(source) if isinstance(source, int | np.integer) else source or GLOBAL
            )
            if isinstance(kwargs.get("random_state"), int | np.integer):
                self.fixed[id(tracer().born(source))] = source
        if id(source) in self.fixed and (name == "rvs" or isinstance(owner, GENERATORS)):
            return lambda *args, **kwargs: self._replay(function, self.fixed[id(source)], args, kwargs)
        if rule := noise_rule(function, owner):
            return lambda *args, **kwargs: self._draw(site, name, rule, source, args, kwargs)
        return None

    def _make(self, function: Any, args: Any, kwargs: Any) -> Any:
        seeds = [seed for seed in (*args, *kwargs.values()) if seed is not None]
        if is_traced(seeds):
            raise Entangled("a generator is seeded with a random value")
        generator = tracer().born(function(*args, **kwargs))
        if not any(generator is seed for seed in seeds):
            self._local[id(generator)] = generator
        if seeds and not isinstance(generator, random.SystemRandom):
            if all(id(seed) in self.fixed or not isinstance(seed, _MAKERS) for seed in seeds):
                self.fixed[id(generator)] = generator
            elif not isinstance(seeds[0], GENERATORS) and id(seeds[0]) not in self._local:
                raise Entangled("a generator is made from a seed object that lives outside the function")
        return generator

    def _seed(self, owner: Any, args: Any, kwargs: Any) -> None:
        if tracer().path is not tracer().root:
            raise Entangled("a generator is seeded in a random branch")
        substitute = self._make(type(owner), args[:1] or list(kwargs.values()), {})
        self.fixed.pop(id(owner), None)
        if id(substitute) in self.fixed:
            self.fixed[id(owner)] = substitute
            self.reseeded_outside |= id(owner) not in self._local

    def _replay(self, function: Any, generator: Any, args: Any, kwargs: Any) -> Any:
        """The attacker has the code, so has this generator's stream: its draws are constants."""
        if tracer().guard(generator) is not None or is_traced((args, kwargs)):
            raise Entangled(
                "a generator seeded with a constant is used in a random branch, or on random values"
            )
        if function.__name__ == "rvs":
            return function(*args, **kwargs | {"random_state": generator})
        if function.__name__ == "shuffle" and tracer().guard(args[0]) is not None:
            raise Entangled("it shuffles in a random branch")
        result = getattr(generator, function.__name__)(*args, **kwargs)
        for child in result if function.__name__ == "spawn" else ():
            self.fixed[id(tracer().born(child))] = child
        return result

    def _draw(
        self, site: Hashable, name: str, rule: Callable[..., Any], source: Any, args: Any, kwargs: Any
    ) -> Any:
        extent = Extent()

        def draw(family: Family, *parameters: Any, size: Any = None) -> Numeric:
            nodes = [
                value.node for value in valid_parameters(family, [numeric(value) for value in parameters])
            ]
            shapes = [node.shape[:-1] if family is CATEGORICAL else node.shape for node in nodes]
            size = extent.padded(size) if is_traced(size) else size
            if not family.discrete:
                nodes = [build.cast(node, float) for node in nodes]
            shape = np.broadcast_shapes(*shapes, () if size is None else size)
            node = build.random(family, self._name(family), nodes, shape)
            outside = id(source) not in self._local and not isinstance(source, random.SystemRandom | None)
            self.drawn.append(Drawn(node, tracer().place, outside))
            return Numeric(node, native=True)

        unmasked: Callable[[Any], Any] = (lambda x: x) if name in _TAKE_POPULATIONS else extent.unmasked
        result = rule(draw, *map(unmasked, args), **{keyword: unmasked(x) for keyword, x in kwargs.items()})
        if isinstance(result, Numeric) and name not in ("integers", "choice", "rvs"):
            result = Numeric(result.node, native=True)
        elif isinstance(result, Numeric) and not isinstance(source, random.Random):
            result = Numeric(result.node)
        result = extent.cut(result)
        frozen = freeze(result.flat() if isinstance(result, Grid) else result)
        self.events.append(event(site, frozen, args, kwargs))
        if name != "shuffle":
            return result
        set_item(args[0], slice(None), thaw(frozen))
        return None

    def _name(self, family: Family) -> str:
        while True:
            self._counts[family.name] += 1
            count = self._counts[family.name]
            name = f"{family.name}_noise" + (f"_{count}" if count > 1 else "")
            if name not in self._taken:
                return name
