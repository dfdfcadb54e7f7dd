"""The Python state around a loop or a branch: its variables, and the containers that they reach."""

from __future__ import annotations

import operator
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import attrs
import numpy as np

import tilepass as tp
from tilepass_plugins.frontends.numpy.syntax import RESULT
from tilepass_plugins.frontends.numpy.trace import Trace, is_users
from tilepass_plugins.frontends.numpy.values import Traced

UNBOUND: Any = object()
"""The value of a variable that has none."""


class Site(NamedTuple):
    """What the syntax says about a statement's variables."""

    assigned: tuple[str, ...] = ()
    rebound: tuple[str, ...] = ()
    """Assigned other than by `+=` and the like."""
    live: tuple[str, ...] = ()
    exposed: tuple[str, ...] = ()
    """An iteration may read them before it assigns them."""
    jump: str = ""
    """A keyword by which control may leave early."""


@attrs.frozen(eq=False)
class Place:
    """A variable, an attribute, or an item of a list or a dict."""

    holder: Any
    key: Any
    name: str

    def get(self) -> Any:
        try:
            return (
                self.holder.cell_contents
                if type(self.holder) is CellType
                else self.holder[self.key]
            )
        except (ValueError, KeyError):
            return UNBOUND

    def set(self, value: Any) -> None:
        if type(self.holder) is not CellType:
            if value is not UNBOUND:
                self.holder[self.key] = value
            else:
                self.holder.pop(self.key, None)
        elif value is not UNBOUND:
            self.holder.cell_contents = value
        else:
            del self.holder.cell_contents

    def drop(self, trace: Trace, why: str) -> None:
        """Leave it without a value. Only a variable can wait for a read to report that."""
        if self.name == RESULT:
            raise tp.Error(f"the returned value {why}")
        if type(self.holder) is not CellType:
            raise tp.Error(f"'{self.name}' {why}")
        trace.unbound[self.name] = f"'{self.name}' {why}"
        self.set(UNBOUND)


def _contents(holder: Any) -> Any:
    """Something that differs if `holder` is changed in a way that cannot be followed."""
    if isinstance(holder, np.ndarray):
        return zlib.crc32(holder.tobytes())
    if isinstance(holder, np.random.Generator):
        return repr(holder.bit_generator.state)
    if isinstance(holder, Iterator):
        return operator.length_hint(holder), getattr(
            getattr(holder, "gi_frame", None), "f_lasti", 0
        )
    return len(holder) if isinstance(holder, list) else list(map(id, holder))


class Scope:
    """Remembers all that a statement can reach, since its body runs once for any number of runs."""

    def __init__(self, site: Site, *thunks: Callable[[], Any]) -> None:
        self.site = site
        self.before: dict[Place, Any] = {}
        self._holders: list[tuple[Any, Any, str]] = []
        self._dicts: list[tuple[dict[Any, Any], set[Any], str]] = []
        self._seen: set[Any] = set()
        self._pending: list[tuple[Any, str]] = []
        self._globals = [thunk.__globals__ for thunk in thunks]
        for thunk in thunks:
            self._visit(thunk, "")
        own = [place for place in self.before if type(place.holder) is CellType]
        self.assigned = [place for place in own if place.name in site.assigned]
        while self._pending:
            self._visit(*self._pending.pop())

    def _add(self, holder: Any, key: Any, name: str) -> None:
        if (id(holder), key) not in self._seen:
            self._seen.add((id(holder), key))
            place = Place(holder, key, name)
            self.before[place] = value = place.get()
            self._pending.append((value, name))

    def _visit(self, value: Any, name: str) -> None:
        if (
            isinstance(value, Traced | int | float | str | type | ModuleType)
            or id(value) in self._seen
        ):
            return
        self._seen.add(id(value))
        if isinstance(value, FunctionType):
            if any(value.__globals__ is own for own in self._globals) or is_users(
                value.__globals__
            ):
                for key, cell in zip(
                    value.__code__.co_freevars, value.__closure__ or (), strict=True
                ):
                    self._add(cell, None, key)
                for key in value.__code__.co_names:
                    self._add(value.__globals__, key, key)
        elif isinstance(value, tuple):
            self._pending += [(item, name) for item in value]
        elif isinstance(value, MethodType):
            self._pending += [(value.__self__, name), (value.__func__, name)]
        elif isinstance(value, dict) or _is_record(value):
            items = value if isinstance(value, dict) else vars(value)
            self._dicts.append((items, set(items), name))
            for key in items:
                self._add(items, key, f"{name}[{key!r}]" if items is value else f"{name}.{key}")
        elif isinstance(value, list | set | deque | np.ndarray | np.random.Generator | Iterator):
            self._holders.append((value, _contents(value), name))
            for at in range(len(value) if isinstance(value, list) else 0):
                self._add(value, at, f"{name}[{at}]")

    def is_live(self, place: Place) -> bool:
        return place.name in self.site.live or place not in self.assigned

    def restore(self) -> dict[Place, Any]:
        """Undo what the body assigned, and give it."""
        for holder, contents, name in self._holders:
            if _contents(holder) != contents:
                hint = "keep what changes in variables, or in arrays from tp.zeros"
                message = f"'{name}' is changed by code that runs a varying number of times"
                raise tp.Error(message, hint=hint)
        for items, keys, name in self._dicts:
            for key in [key for key in items if key not in keys]:
                keys.add(key)
                self.before[Place(items, key, f"{name}[{key!r}]")] = UNBOUND
        changed = {p: now for p, old in self.before.items() if (now := p.get()) is not old}
        for place in changed:
            place.set(self.before[place])
        return changed


def _is_record(value: Any) -> bool:
    """Whether it is an object whose attributes a kernel may assign."""
    ours = type(value).__module__.partition(".")[0] in ("numpy", "tilepass_plugins", "logging")
    return hasattr(value, "__dict__") and not ours


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple) or type(value) is list


def like(sequence: Any, items: list[Any]) -> Any:
    """A sequence of the same type, which may be a named tuple."""
    return getattr(type(sequence), "_make", type(sequence))(items)


def describe(value: Any) -> str:
    if value is UNBOUND or value is None:
        return "None" if value is None else "not assigned"
    return repr(value) if isinstance(value, Traced | int | float) else f"a {type(value).__name__}"
