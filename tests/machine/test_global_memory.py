"""Faults in GM: between pipes, between blocks and between launches."""

import itertools
import random

import numpy as np
import pytest

from tests.machine.programs import EXP, LOAD, compiled, fault, program, run, tile, whole
from tilepass_plugins.engines.machine.spans import Box, Labels, atoms, common_span, tangled, union


def columns(step):
    box = f"(offset=[0, block*{step}], extent=[16, 16])"
    body = (
        f"{tile('a', 0, 16, 16)}tile.load %a, %x {box}\nsync MTE2 MTE3 0\ntile.store %y, %a {box}"
    )
    return program(body, blocks=4)


def test_blocks_may_write_interleaved_columns():
    x, y, _ = run(columns(16))
    np.testing.assert_array_equal(y, x)
    fault(columns(15), "race in GM on bytes 60 to 63 of out0: .*block 1 .* writes.*block 0")


def test_an_output_must_be_written_in_full():
    fault(columns(16).replace("blocks=4", "blocks=3"), "out0 is returned, but bytes 192 to 255")


def test_ranges():
    fault(columns(17), r"out of range: \[16, 16\] at \[0, 51\] does not lie in a GM view")
    shifted = "%v = gm.view %x (offset=SHIFT) : GM f32[16, 64]\n" + EXP.replace("%a, %x", "%a, %v")
    fault(program(shifted.replace("SHIFT", "1")), "reads bytes 4 to 4099 of 'x', which has 4,096")
    fault(program(shifted.replace("SHIFT", "-1")), "out of range.*bytes -4 to")
    fault(program(EXP).replace("records=[[[0, 0]", "records=[[[1, 0]"), "launch is out of range")


def test_only_declared_updates_are_written():
    text = program(EXP + "tile.store %x, %b (offset=[0, 0], extent=[16, 64])")
    fault(text, "writes into 'x', which is only to be read")
    x = np.zeros((16, 64), np.float32)
    compiled(text.replace("(sizes=[])", "(sizes=[], updates=[0])"))(x)
    assert (x == 1).all()


def test_a_block_orders_its_own_store_and_load():
    again = "sync V MTE2 0\nHERE\n" + LOAD.replace("%x", "%y")
    assert "from MTE3 to MTE2" in fault(program(EXP + again.replace("HERE", "")), "race in GM")
    run(program(EXP + again.replace("HERE", "sync MTE3 MTE2 0")))
    fault(program(EXP.replace("%a, %x", "%a, %y")), "uninitialised read.*bytes 0 to 4095 of out0")


def root(*launches, scratch="", workspace=0):
    """Launches `(source, destination, overlap)` of exp; `add` is the same with an atomic store."""
    lines = [
        f'gm.launch %{a}, %{b} (callee="{callee[0] if callee else "k"}", sizes=[], '
        f"records=[{whole(16, 64)}, {whole(16, 64)}], overlap={overlap})"
        for a, b, overlap, *callee in launches
    ]
    kernel = program(EXP).split("}\n", 1)[1]
    adding = kernel.replace("@k", "@add").replace("blocks=1", "blocks=3")
    adding = adding.replace("%y, %b (", "%y, %b (atomic=true, ")
    body = "\n".join(lines)
    return f"""func @main(%x: GM f32[16, 64]) (workspace={workspace}) {{
    %y = gm.alloc : GM f32[16, 64]
    {scratch}
    {body}
    return %y
    }}\n{kernel}{adding}"""


def scratch(**offsets):
    return "\n".join(f"%{n} = gm.alloc (offset={at}) : GM f32[16, 64]" for n, at in offsets.items())


TWO = {"scratch": scratch(s=0, t=4096), "workspace": 8192}


def test_launches_race_only_if_they_overlap():
    x, y, report = run(root(("x", "s", 0), ("x", "t", 1), ("s", "y", 0), **TWO))
    np.testing.assert_array_equal(y, np.exp(np.exp(x)))
    assert (report["launches"], report["workspace_bytes"]) == (3, 8192)
    assert report["cores_used"]["vector"] == 2
    for launches, verbs in [
        ([("x", "s", 0), ("x", "t", 1), ("s", "y", 1)], "reads.*writes"),
        ([("x", "y", 0), ("x", "y", 1)], "writes.*writes"),
        ([("x", "s", 0), ("s", "y", 0), ("x", "s", 1)], "writes.*reads"),
    ]:
        assert "must not overlap" in fault(root(*launches, **TWO), f"race in GM.*{verbs}")


def test_atomic_adds_commute_with_each_other_only():
    x, y, _ = run(root(("x", "y", 0), ("x", "y", 0, "add"), ("x", "y", 1, "add")))
    np.testing.assert_allclose(y, 7 * np.exp(x), rtol=1e-6)
    fault(root(("x", "y", 0), ("x", "y", 1, "add")), "race in GM.*adds to.*writes")
    fault(root(("x", "y", 0), ("y", "y", 0, "add")), "race in GM.*reads.*adds to")
    fault(root(("x", "y", 0, "add")), "uninitialised read.*adds to")


def test_buffers_share_the_workspace_only_in_turns():
    shared = {"scratch": scratch(s=0, t=2048), "workspace": 8192}
    run(root(("x", "s", 0), ("s", "y", 0), ("y", "t", 0), ("t", "y", 0), **shared))
    fault(root(("s", "y", 0), **shared), "uninitialised read.*never been written")
    lost = root(("x", "s", 0), ("x", "t", 0), ("s", "y", 0), **shared)
    fault(lost, "overlapping live buffers.*bytes 2048 to 4095")
    fault(root(("x", "s", 0), ("x", "t", 1), ("t", "y", 0), **shared), "race in GM")
    fault(root(("x", "y", 0), scratch=scratch(s=32), workspace=4096), "overflow.*workspace")


def test_two_parameters_may_be_one_buffer():
    x, y, _ = run(root(("x", "y", 0), ("y", "y", 0)))
    np.testing.assert_array_equal(y, np.exp(np.exp(x)))
    fault(root(("x", "y", 0), ("y", "y", 0)).replace("blocks=1", "blocks=2"), "race in GM")


def test_the_root_loops_branches_and_requires():
    text = root(("x", "y", 0)).replace("(workspace=0)", "(sizes=[n])")
    text = text.replace(
        "return %y",
        f"""require (condition=n < 9, message="too many")
        loop (index=i, start=0, stop=n, step=1) {{
          if (condition=i % 2) {{
            gm.launch %x, %y (callee="add", sizes=[], records=[{whole(16, 64)}, {whole(16, 64)}])
          }} {{
          }}
        }}
        return %y""",
    )
    x, y, report = run(text, {"n": 5})
    np.testing.assert_allclose(y, 7 * np.exp(x), rtol=1e-6)
    assert report["launches"] == 3
    fault(text, r"too many \(n=9\)", {"n": 9})


def bytes_of(spans):
    return {byte for start, end in spans for byte in range(start, end)}


@pytest.mark.parametrize("seed", range(4))
def test_sets_of_bytes_are_exact(seed):
    generator, labels, painted = random.Random(seed), Labels(), {}
    for turn in range(60):
        boxes, sets = [], []
        for _ in range(generator.randint(1, 4)):
            shape = [generator.randint(1, 4) for _ in range(generator.randint(0, 3))]
            strides, start = (
                [generator.randint(-12, 12) for _ in shape],
                generator.randint(110, 170),
            )
            places = (np.dot(at, strides) + start for at in itertools.product(*map(range, shape)))
            sets.append(bytes_of((int(at), int(at) + 2) for at in places))
            boxes.append(Box.of(start, shape, strides, 2))
        members, spans = atoms(boxes)
        for box, numbers, wanted in zip(boxes, members, sets, strict=True):
            assert bytes_of(span for n in numbers for span in spans[n]) == wanted
            assert (box.start, box.end) == (min(wanted), max(wanted) + 1)
        assert bool(common_span(boxes[0], boxes[-1])) == bool(sets[0] & sets[-1])
        meeting = {box for box, other in zip(boxes[1:], sets[1:], strict=True) if other & sets[0]}
        assert meeting <= set(tangled(boxes, 1))
        whole_set, label = set().union(*sets), (None, True, False)[turn % 3]
        assert bytes_of(union(boxes)) == whole_set
        others = [byte + 7 for byte in whole_set if painted.get(byte + 7) is not label]
        found = labels.other(union(boxes), 7, label)
        assert (found and found[0][0]) == min(others, default=None)
        labels.paint(union(boxes), 7, label)
        painted |= {byte + 7: label for byte in whole_set}
