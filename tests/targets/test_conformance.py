import ast
import re
from pathlib import Path

import attrs
import pytest

import tilepass as tp
import tilepass_plugins

SESSION = tp.Session({})
TINY = Path(__file__).parent / "tiny.toml"


def distinct_targets():
    """One name for each set of figures: chips that differ only in name compile alike."""
    found = {}
    for listing in reversed(SESSION.plugins.listings("targets")):
        if listing.distribution == "tilepass":
            target = attrs.evolve(
                SESSION.target_named(listing.name), name="", summary="", sources={}
            )
            found[repr(target)] = listing.name
    return sorted(found.values())


@pytest.mark.parametrize("target", [*distinct_targets(), TINY], ids=lambda name: Path(name).stem)
def test_target_conforms(conformance, target):
    if report := conformance(target):
        assert report["cycles"] >= report["bound_cycles"] > 0


def test_a_type_that_the_chip_lacks_is_refused():
    with pytest.raises(tp.Error, match="kirin9030 has no bf16"):
        tp.compile(tp.Kernel(lambda x: x + x, {"x": "bf16[8]"}), target="kirin9030")


def test_no_plugin_names_a_target():
    names = re.compile(r"dav_\d{4}|ascend9|kirin", re.IGNORECASE)
    for path in Path(tilepass_plugins.__file__).parent.rglob("*.py"):
        if "tools" not in path.parts and names.search(text := path.read_text()):
            tree = ast.parse(text)
            docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant) and node not in docstrings:
                    assert not names.search(str(node.value)), f"{path}:{node.lineno}"
