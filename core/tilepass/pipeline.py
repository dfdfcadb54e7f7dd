"""Turns layers of TOML into a checked list of passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from tilepass.config import Config, Layer, Options, Step, load_config
from tilepass.errors import Error, unknown
from tilepass.plugin import Pass
from tilepass.registry import Plugins
from tilepass.settings import locate, structure

Source = tuple[Layer, Path | None]


def pipeline_files(config: Config, plugins: Plugins) -> list[Config]:
    """The pipelines that `config` builds on, most basic first."""
    chain: list[Config] = []
    while config.pipeline.passes is None and config.pipeline.stages is None:
        name = config.pipeline.extends or "default"
        try:
            path = (
                config.folder / name if name.endswith(".toml") else plugins.get("pipelines", name)
            )
            if any(below.path and below.path.resolve() == path.resolve() for below in chain):
                raise Error(f"the pipeline '{name}' extends itself")
        except Error as error:
            raise error.at(locate(config.path, name)) from None
        chain.insert(0, config := load_config(path))
    return chain


@attrs.define
class _Plan:
    """Stages of steps, each with the file that put it there."""

    plugins: Plugins
    stages: dict[str, list[tuple[Step, Path | None]]] = attrs.field(factory=dict)

    def apply(self, layer: Layer, path: Path | None, lenient: bool) -> None:
        edit = layer.pipeline
        if (stages := edit.stages if edit.passes is None else {"": edit.passes}) is not None:
            self.stages = {name: [(step, path) for step in steps] for name, steps in stages.items()}
        listed = [step.name for steps in (stages or {}).values() for step in steps]
        for name in (*listed, *(step.name for step in edit.insert), *edit.disable, *layer.passes):
            if name not in self.plugins.names("passes"):
                raise unknown("pass", name, self.plugins.names("passes"), locate(path, name))
        for step in edit.insert:
            anchor, is_after = step.after or step.before or "", step.after is not None
            places = [
                (steps, position + is_after)
                for steps in self.stages.values()
                for position, (other, _) in enumerate(steps)
                if other.name == anchor
            ]
            if anchor in self.stages:
                places.append((self.stages[anchor], len(self.stages[anchor]) * is_after))
            if places:
                places[0][0].insert(places[0][1], (step, path))
            elif not lenient:
                known = [*self.stages, *(other.name for other, _ in self.steps())]
                raise unknown("pass or stage of the pipeline", anchor, known, locate(path, anchor))
        for steps in self.stages.values():
            steps[:] = [entry for entry in steps if entry[0].name not in edit.disable]

    def steps(self) -> list[tuple[Step, Path | None]]:
        return [entry for steps in self.stages.values() for entry in steps]


def build_pipeline(
    base: Sequence[Source], target: Layer, user: Sequence[Source], plugins: Plugins
) -> list[Pass]:
    """The passes that the layers add up to. A target's insertion with no place is left out."""
    plan, layers = _Plan(plugins), [*base, (target, None), *user]
    for layer, path in layers:
        plan.apply(layer, path, lenient=layer is target)
    passes = []
    for step, origin in plan.steps():
        given = [
            (layer.passes[step.name], path) for layer, path in layers if step.name in layer.passes
        ]
        given += [(step.options, origin)] * bool(step.options)
        passes.append(instantiate(plugins.get("passes", step.name), given, "passes"))
    return passes


def instantiate(plugin: Any, given: Iterable[tuple[Options, Path | None]], table: str) -> Any:
    """A plugin class with its options, of which later ones win."""
    options: Options = {}
    path, name = None, plugin.name
    for more, file in given:
        options, path = options | more, file or path
    if options and not attrs.has(plugin):
        raise Error(f"'{plugin.name}' has no options", locate(path, plugin.name))
    if attrs.has(plugin) and (
        options or any(f.default is attrs.NOTHING for f in attrs.fields(plugin))
    ):
        return structure(options, plugin, path, table, name)
    return plugin()


def after(step: Pass, properties: frozenset[str]) -> frozenset[str]:
    """What holds once `step` has run."""
    return properties.difference(step.invalidates).union(step.provides)


def remaining(passes: list[Pass], properties: frozenset[str]) -> list[Pass]:
    """The passes still to run on a program that is part of the way through them."""
    if not passes or properties.issuperset(passes[0].requires):
        return passes
    done = [
        n
        for n, step in enumerate(passes, 1)
        if step.provides and properties.issuperset(step.provides)
    ]
    return passes[max(done, default=0) :]


def check_properties(
    passes: Sequence[Pass], properties: frozenset[str], plugins: Plugins
) -> frozenset[str]:
    """The properties after `passes`, unless one of them would not get what it requires."""
    ended_by: dict[str, str] = {}
    for step in passes:
        if missing := sorted(set(step.requires) - properties):
            raise Error(
                f"the pass '{step.name}' needs a program that is '{missing[0]}'",
                hint=f"run it before '{ended_by[missing[0]]}', which ends that"
                if missing[0] in ended_by
                else _way_to(missing[0], step, plugins),
            )
        ended_by |= dict.fromkeys(properties.intersection(step.invalidates), step.name)
        properties = after(step, properties)
    return properties


def _way_to(wanted: str, step: Pass, plugins: Plugins) -> str:
    providers = []
    for name in plugins.names("passes"):
        with suppress(Error):  # A broken plugin stops only the runs that use it.
            providers += [f"'{name}'"] * (wanted in plugins.get("passes", name).provides)
    if providers:
        return f"run {' or '.join(providers)} before '{step.name}'"
    return (
        "no installed pass provides that; start from an earlier form of the program, "
        f'or if a .tile file is so already, put properties=["{wanted}"] in its header'
    )
