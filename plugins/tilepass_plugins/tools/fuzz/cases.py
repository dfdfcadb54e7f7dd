"""What a worker does: run one random program, or reduce one failure. Both travel by pickle."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

import tilepass as tp
from tilepass_plugins.testing import programs
from tilepass_plugins.tools.reduce.search import Reducer, count_operations, failure_of, kind_of


@attrs.frozen(eq=False)
class Failure:
    """A program that went wrong, and how."""

    seed: int
    sample: programs.Sample
    error: tp.Error
    kind: tuple[Any, ...]
    reproducer: str | None = None
    """The text of one, unless the program was wrong before any pass."""
    ops: int = 0


@attrs.frozen(eq=False)
class Verdict:
    """What came of one program."""

    changed_by: frozenset[str]
    failure: Failure | None = None
    refusal: str | None = None


class _Changes:
    """Notes the passes that change a program: one that never does has not been tested."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    @tp.hookimpl
    def tilepass_after_pass(self, step: tp.Pass, changed: bool) -> None:
        self.names |= {step.name} if changed else set()


def source_file(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.py"


@attrs.frozen
class Fuzzer:
    settings: dict[str, Any]
    kinds: Sequence[str]
    engine: str
    folder: Path

    def sample(self, seed: int) -> programs.Sample:
        kind = self.kinds[seed % len(self.kinds)]
        if kind == "loops":
            return programs.random_loops(seed)
        return programs.random_graph(seed, matmul=kind == "products")

    def run(self, seed: int) -> Verdict:
        """Compare with NumPy once, at the end. Only a failure is worth a check after each pass."""
        sample, changes = self.sample(seed), _Changes()
        kernel = programs.load_kernel(sample.source, str(source_file(self.folder, seed)))
        session = tp.Session(**self.settings, watchers=[changes])
        compiled = None
        try:
            compiled = session.compile(kernel, engine=self.engine)
            call = _call(compiled.module, sample)
            compiled.check(call, compiled.run(call)[1])
        except tp.Error as error:
            failure = self._blame(seed, sample, kernel, error)
            if compiled is None and type(failure.error) is tp.Error:
                return Verdict(frozenset(changes.names), refusal=error.message)
            return Verdict(frozenset(changes.names), failure)
        return Verdict(frozenset(changes.names))

    def _blame(
        self, seed: int, sample: programs.Sample, kernel: tp.Kernel, error: tp.Error
    ) -> Failure:
        session = tp.Session(**self.settings)
        try:
            module = session.load(kernel).module
        except tp.Error:
            return Failure(seed, sample, error, kind_of(error))
        given = dict(zip(tp.signature(module.entry), sample.arguments, strict=True))
        session.make_reproducer(module, error, given, _call(module, sample).sizes, self.engine)
        if (blamed := failure_of(self._replaying(), module)) is None:
            return Failure(seed, sample, error, kind_of(error))
        return Failure(seed, sample, blamed, kind_of(blamed), str(module), count_operations(module))

    def reduce(self, failure: Failure) -> Failure:
        assert failure.reproducer is not None
        session = self._replaying()
        reducer = Reducer(session, session.parse(failure.reproducer))
        reducer.run()
        module, error = reducer.module, reducer.failure
        error.location = failure.error.location
        return attrs.evolve(
            failure, error=error, reproducer=str(module), ops=count_operations(module)
        )

    def _replaying(self) -> tp.Session:
        """A session in which a reproducer's own passes run."""
        settings: dict[str, Any] = self.settings | {"passes": None, "pipeline": None}
        return tp.Session(**settings)


def _call(module: tp.Module, sample: programs.Sample) -> tp.Call:
    names = tp.signature(module.entry)
    return tp.bind(module.entry, dict(zip(names, sample.arguments, strict=True)))
