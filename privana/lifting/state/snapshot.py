"""A snapshot of all that some code can reach, so that each draw starts from the same state."""

from __future__ import annotations

import contextlib
import operator
import os
import types
from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any

import numpy as np

from privana.lifting.state import objects
from privana.lifting.state.libraries import access_to, settings
from privana.lifting.state.objects import BUFFERS, CONTAINERS, contents_of, namespace_of, refill
from privana.lifting.state.reachability import Reach
from privana.lifting.state.substitutes import Cache, Rewindable

_SMALL = 2_000
"""Elements that are quick to compare."""
_FULL_LOOKS = 2
"""The first calls are followed by a look at everything. Most code that changes anything does so at once."""

Undo = Callable[[bool], bool]
"""Says whether something has changed and, if it is given ``True``, puts it back."""


class Snapshot:
    """The containers, attributes and variables in a graph of objects, as they are now.

    ``restore`` follows each call. It passes over what is slow to compare until that has been seen to change,
    so a run of calls ends with ``restore(thorough=True)``, and is void if that finds a change.
    """

    def __init__(self, found: Reach):
        self._quick: list[Undo] = []
        self._slow: list[Undo] = []
        self._looks = 0
        self._package = found.own_package
        self._watch(found)

    def _keeps(self, arguments: Any, result: Any) -> bool:
        """Whether a cache's new result is the same in every draw. If so, it is watched from now on."""
        found = Reach(result, self._package)
        if found.may_be_noisy or Reach(arguments, self._package).may_be_noisy or self.changed():
            return False
        self._watch(found)
        return True

    def _watch(self, found: Reach) -> None:
        stores = found.names.stored or found.reflects
        named = [*found.names.stored, *(found.names.strings if "setattr" in found.names.used else ())]
        assigned = [*named, *(f"_{name}" for name in named)]  # a property keeps its value under such a name
        entered = set(map(id, found.instances))
        containers: list[Any] = [namespace_of(item) for item in found.instances]
        containers += [vars(function) for function in found.functions if stores]
        for item in found.objects.values():
            if isinstance(item, CONTAINERS):
                containers.append(item)
            elif type(item) is tuple:
                continue
            elif isinstance(item, np.ndarray):
                if item.flags.writeable:
                    (self._quick if item.size <= _SMALL else self._slow).append(_array(item))
            elif objects.is_table(item):
                self._slow.append(_table(item))
            elif isinstance(item, BUFFERS):
                self._quick += [] if item.closed else [_buffer(item)]
            elif isinstance(item, types.CellType):
                self._quick += [_cell(item)] if found.names.rebound else []
            elif isinstance(item, Cache):
                item.keeps = None if item.noisy else self._keeps
            elif item is os.environ:
                self._quick.append(_by(os.environ.copy, _set_environment))
            elif isinstance(item, Rewindable) or objects.is_distribution(item):
                containers += [vars(item)] if isinstance(item, Rewindable) or found.names.stored else []
            elif stores and isinstance(item, type | types.ModuleType) and found.is_own(item):
                self._quick += [_class(item)] if isinstance(item, type) else []
                containers += [] if isinstance(item, type) else [vars(item)]
            else:
                if assigned and namespace_of(item) and not (found.is_own(item) or id(item) in entered):
                    self._quick.append(_variables(namespace_of(item), assigned))
                if access := access_to(item, found.names.used):
                    self._quick.append(_by(*access))
        self._quick += [_by(*access) for access in settings(found.names.used)]
        if found.names.assigned or found.reflects:
            containers += {id(each.__globals__): each.__globals__ for each in found.functions}.values()
        self._quick += [_slots(item) for item in found.instances if objects.slots_of(type(item))]
        batches = _batches(containers) if len(containers) > 1 else [containers] * len(containers)
        (self._slow if len(batches) > 1 or sum(map(len, containers)) > _SMALL else self._quick).extend(
            map(_containers, batches)
        )

    def changed(self) -> bool:
        return any(undo(False) for undo in (*self._quick, *self._slow))

    def restore(self, thorough: bool = False) -> bool:
        """Put back what has changed, and say whether anything had."""
        changed = False
        for undo in self._quick:
            changed |= undo(True)
        self._looks += 1
        if thorough or self._looks <= _FULL_LOOKS:
            for undo in [undo for undo in self._slow if undo(True)]:
                self._slow.remove(undo)
                self._quick.append(undo)
                changed = True
        return changed


def _batches(containers: list[Any]) -> list[list[Any]]:
    """Groups that are quick to compare, so that after a change only one group need be watched."""
    batch = np.cumsum(np.fromiter(map(len, containers), int) + 1) // _SMALL
    cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(containers)]
    return [containers[start:end] for start, end in pairwise(cuts)]


def _variables(space: dict[str, Any], names: list[str]) -> Undo:
    return _attributes(
        lambda: {name: space[name] for name in names if name in space}, space.__setitem__, space.pop
    )


def _identical(now: list[Any], saved: list[Any]) -> bool:
    return len(now) == len(saved) and all(map(operator.is_, now, saved))


def _by(read: Callable[[], Any], write: Callable[[Any], Any], same: Any = operator.eq) -> Undo:
    saved = read()

    def undo(act: bool) -> bool:
        if (changed := not same(read(), saved)) and act:
            write(saved)
        return changed

    return undo


def _containers(items: list[Any]) -> Undo:
    """All of them are compared in one pass, which stays in C."""
    dicts = [item for item in items if type(item) is dict]
    plain = [item for item in items if type(item) in (dict, list, set)]
    others = [item for item in items if type(item) not in (dict, list, set)]
    saved = [item.copy() if type(item) is dict else contents_of(item) for item in items]
    raw = [item for item in others if isinstance(item, CONTAINERS[-2:])]  # their items are made on demand
    others = [item for item in others if not isinstance(item, CONTAINERS[-2:])]

    def read() -> tuple[list[Any], list[Any]]:
        held = chain.from_iterable(chain(plain, map(dict.values, dicts), map(contents_of, others)))
        return list(held), [*map(len, items), *map(bytes, raw)]

    def write(before: Any) -> None:
        for item, kept in zip(items, saved):
            contents = contents_of(kept)
            if not _identical(contents_of(item), contents):
                _reset(item, contents)
        state[0] = read()  # a set that is filled anew may list its items in another order

    state = [read()]
    return _by(read, write, lambda now, _: now[1] == state[0][1] and _identical(now[0], state[0][0]))


def _reset(item: Any, contents: list[Any]) -> None:
    half = len(contents) // 2
    if type(item) is dict and _identical(
        list(item)[:half], contents[:half]
    ):  # it may be in use: never empty it
        for key in list(item)[half:]:
            del item[key]
        item.update(zip(contents[:half], contents[half:]))
    else:
        refill(item, contents)


def _array(item: Any) -> Undo:
    saved = item.copy()

    def write(before: Any) -> None:
        if item.shape != saved.shape:
            item.resize(saved.shape, refcheck=False)
        item[...] = saved

    return _by(lambda: (item.shape, item.tobytes()), write)


def _buffer(item: Any) -> Undo:
    return _by(item.__getstate__, item.__setstate__)


def _table(item: Any) -> Undo:
    saved = item.copy()

    def labels(table: Any) -> Any:
        return table.attrs, [axis.names for axis in table.axes], table.name if table.ndim == 1 else None

    def undo(act: bool) -> bool:
        if (changed := not item.equals(saved) or repr(labels(item)) != repr(labels(saved))) and act:
            fresh = saved.copy()
            item.__init__(fresh)
            item.attrs = fresh.attrs
        return changed

    return undo


def _cell(cell: types.CellType) -> Undo:
    def write(saved: list[Any]) -> None:
        if saved:
            (cell.cell_contents,) = saved
        else:
            del cell.cell_contents

    return _by(lambda: objects.cell_value(cell), write, _identical)


def _attributes(read: Callable[[], dict[str, Any]], put: Any, drop: Any) -> Undo:
    def write(saved: dict[str, Any]) -> None:
        now = read()
        for name in now.keys() - saved.keys():
            drop(name)
        for name, value in saved.items():
            if name not in now or now[name] is not value:
                put(name, value)

    return _by(read, write, lambda a, b: a.keys() == b.keys() and all(a[name] is b[name] for name in a))


def _class(kind: type) -> Undo:
    def read() -> dict[str, Any]:  # Python itself adds to a class when an instance is first copied
        return {name: value for name, value in vars(kind).items() if name[:2] != "__"}

    return _attributes(read, lambda *item: type.__setattr__(kind, *item), lambda x: type.__delattr__(kind, x))


def _slots(item: Any) -> Undo:
    return _attributes(
        lambda: objects.slot_values(item),
        lambda *pair: object.__setattr__(item, *pair),
        lambda name: object.__delattr__(item, name),
    )


def _set_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        with contextlib.suppress(KeyError):
            del os.environ[name]
    os.environ.update(saved)
