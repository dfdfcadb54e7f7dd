"""Lists the public interface: `python -m tests.compatibility.interface > RELEASE/interface.txt`.

A line is a name, then its parameters, options or flags. A `=` marks one that may be left out,
and a `*` one that only goes by keyword.
"""

import importlib
import inspect
import pkgutil
import re

import attrs
import typer

import tilepass as tp
import tilepass_plugins.analyses
import tilepass_plugins.dialects
from tilepass import hookspecs
from tilepass.cli.main import app

KINDS = "targets", "pipelines", "frontends", "engines", "backends"


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * ("POSITIONAL" not in p.kind.name)
        + p.name
        + "=" * (p.default is not p.empty or "VAR" in p.kind.name)
        for p in listed
    ]


def is_ours(item):
    return getattr(item, "__module__", "").startswith("tilepass")


def members(prefix, items):
    for name, item in items:
        if name.startswith("_"):
            continue
        is_code = inspect.isroutine(item) or inspect.isclass(item)
        yield f"{prefix}.{name}", parameters(item) if is_code and is_ours(item) else []
        if inspect.isclass(item) and is_ours(item):
            yield from members(f"{prefix}.{name}", vars(item).items())


def defined_in(module):
    """Its own functions and classes, or for a package all of ours that it gathers."""
    gathers = hasattr(module, "__path__")
    for name, item in vars(module).items():
        if (inspect.isroutine(item) or inspect.isclass(item)) and is_ours(item):
            if gathers or item.__module__ == module.__name__:
                yield name, item
        elif isinstance(item, tp.OpDef):
            yield name, item


def python_names():
    yield from members("tilepass", ((name, getattr(tp, name)) for name in tp.__all__))
    modules = [tp.sym, hookspecs, importlib.import_module("tilepass_plugins.testing")]
    for package in tilepass_plugins.dialects, tilepass_plugins.analyses:
        found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        modules += [importlib.import_module(info.name) for info in found]
    for module in modules:
        yield from members(re.sub("^tilepass_plugins.", "", module.__name__), defined_in(module))


def plugin_names():
    plugins = tp.Plugins()
    for kind in "passes", "instruments":
        for name in plugins.names(kind):
            plugin = plugins.get(kind, name)
            options = attrs.fields(plugin) if attrs.has(plugin) else ()
            yield f"{kind}:{name}", [f"{option.name}=" for option in options if option.init]
    for name in plugins.names("dialects"):
        yield from ((f"operations:{op}", []) for op in plugins.get("dialects", name).operations)
    yield from ((f"{kind}:{name}", []) for kind in KINDS for name in plugins.names(kind))


def commands():
    group = typer.main.get_command(app)
    for name in group.list_commands(None):
        listed = group.get_command(None, name).params
        yield f"commands:{name}", [flag + "=" * (not p.required) for p in listed for flag in p.opts]


def interface():
    return dict(sorted([*python_names(), *plugin_names(), *commands()]))


if __name__ == "__main__":
    for name, words in interface().items():
        print(name, *words)
