from pathlib import Path

import numpy as np
import pytest

import tilepass as tp
from tests.tasks.judge import OUTLINE, launches, ops_named
from tilepass_plugins.testing import check_kernel, check_passes

RUNNING_SUM = Path(__file__).parents[2] / "examples" / "running_sum.py"
SINK = ["canonicalize", "cse", "dce", "split-paths", *OUTLINE, "sink-loops"]


def on_machine(source, *arguments, disable=(), **settings):
    config = {"pipeline": {"disable": list(disable)}}
    settings = {"target": "dav_2201", "engines": ["machine"]} | settings
    return check_kernel(source, *arguments, config=config, **settings)


def only_kernel(module):
    (launch,) = launches(module)
    assert launch.parent is None
    return module.functions[launch["callee"]]


def in_loops(module, name):
    """The operations of that name in the last loop at the top of the only kernel."""
    loop = [op for op in only_kernel(module).body if op.definition is tp.LOOP][-1]
    return [op for op in loop.walk() if op.name == name]


def remarks(compiled):
    return "\n".join(remark.message for remark in compiled.context.remarks)


@tp.kernel(x="f32[rows, 256]")
def softmax_by_blocks(x):
    out = tp.zeros(x.shape, np.float32)
    for i in tp.loop(0, len(x), 16):
        block = x[i : i + 16]
        e = np.exp(block - block.max(axis=-1, keepdims=True))
        out[i : i + 16] = e / e.sum(axis=-1, keepdims=True)
    return out


def test_independent_iterations_are_dealt_to_all_cores():
    module = check_passes(softmax_by_blocks, SINK, sizes={"rows": 1000}, target="dav_2201")
    assert only_kernel(module)["blocks"] == 48
    on_machine(softmax_by_blocks, at=[{"rows": rows} for rows in (0, 1, 17, 1000)])


@pytest.mark.parametrize(
    ("source", "size"), [(softmax_by_blocks, "rows"), (RUNNING_SUM, "n")], ids=["dealt", "in order"]
)
def test_loads_overlap_the_iteration_before(source, size):
    (kernel,) = on_machine(source, at={size: 4096}, cores=1).report["profile"]
    assert max(kernel["busy"].values()) > 0.9 and sum(kernel["busy"].values()) > 1.3


@pytest.mark.parametrize("target", ["dav_2201", "dav_3510"])
def test_a_running_sum_is_one_kernel_whose_total_never_leaves_the_chip(target):
    at = [{"n": n} for n in (0, 1, 128, 700)]
    module = check_kernel(RUNNING_SUM, at=at, target=target).module
    assert (only_kernel(module)["blocks"], module.entry["workspace"]) == (1, 0)
    assert [len(in_loops(module, name)) for name in ("tile.load", "tile.store")] == [1, 1]


def test_every_pass_keeps_the_running_sum():
    check_passes(RUNNING_SUM, None, at={"n": 300})


def test_each_path_of_an_iteration_is_one_task():
    whole, split = (
        len(launches(check_passes(RUNNING_SUM, [*SINK[:3], *more, *OUTLINE], at={"n": 300})))
        for more in ([], ["split-paths"])
    )
    assert (whole, split) == (1 + 3, 1 + 2)


@tp.kernel(x="f32[8, 8]", k="int")
def three_ways(x, k):
    out = tp.zeros(x.shape, np.float32)
    for i in tp.loop(8):
        row, other = x[i], x[7 - i]
        if i < k:
            row = row + 1
        elif i % 2:
            row = row * other
        out[i] = np.exp(row)
        out[7 - i] += other
    return out


def test_paths_split_through_nested_branches_and_copy_no_view():
    module = check_passes(three_ways, SINK[:4], at={"k": 3})
    assert [len(op.results) for op in ops_named(module, "if")] == [1, 1]
    assert len(ops_named(module, "exp")) == 3
    short = {"pass": "split-paths", "options": {"most_operations": 0}}
    assert len(ops_named(check_passes(three_ways, [short], at={"k": 3}), "exp")) == 1


@tp.kernel(x="f32[6, 10, 64]")
def grid(x):
    for i in tp.loop(6):
        for j in tp.loop(9, -1, -1):
            x[i, j] = np.exp(x[i, j]) + j


def test_nested_independent_loops_are_dealt_together():
    assert only_kernel(on_machine(grid).module)["blocks"] == 48


@tp.kernel(x="f32[4, n, 512]")
def slabs(x):
    for i in tp.loop(1, 4):
        x[i] += x[i - 1]


def test_large_iterations_keep_their_launches_and_a_named_size_decides_at_each_call():
    large = tp.Session({}).compile(slabs, {"n": 4096})
    assert "stays in the root: each launch has work for many cores" in remarks(large)
    compiled = on_machine(slabs, at=[{"n": 1}, {"n": 400}])
    assert [op.parent.name for op in launches(compiled.module)] == ["if", "loop"]


@tp.kernel(x="f32[rows, 512]")
def log_sum_exp(x):
    out = tp.zeros((len(x), 1), np.float32)
    for i in tp.loop(0, len(x), 16):
        rows = x[i : i + 16]
        peak, total = tp.full((len(rows), 1), -np.inf), tp.zeros((len(rows), 1))
        for j in tp.loop(0, 512, 128):
            block = rows[:, j : j + 128]
            new = np.maximum(peak, block.max(axis=-1, keepdims=True))
            total = total * np.exp(peak - new) + np.exp(block - new).sum(axis=-1, keepdims=True)
            peak = new
        out[i : i + 16] = peak + np.log(total)
    return out


@tp.kernel(x="f32[5, 7, 3, 19]")
def sums(x):
    out = tp.zeros((5, 3, 19), np.float32)
    for i in tp.loop(5):
        total = tp.zeros((3, 19), np.float32)
        for j in tp.loop(7):
            total = total * 0.5 + x[i, j]
        out[i] = total
    return out


@pytest.mark.parametrize(("source", "at"), [(log_sum_exp, {"rows": 37}), (sums, None)])
def test_each_core_keeps_its_own_accumulators(source, at):
    module = check_kernel(source, at=at).module
    assert (len(only_kernel(module).parameters), module.entry["workspace"]) == (2, 0)
    assert len(in_loops(module, "tile.store")) == 1


@tp.kernel(x="f32[n, 19]", state="f32[3, 19]")
def three_states(x, state):
    for i in tp.loop(len(x)):
        state[i % 3] = state[(i + 1) % 3] * 0.5 + x[i]
        state[i % 3, :5] += 1


def test_an_updated_argument_is_loaded_once_and_stored_once():
    compiled = check_kernel(three_states, at=[{"n": 0}, {"n": 20}])
    assert [len(in_loops(compiled.module, name)) for name in ("tile.load", "tile.store")] == [1, 0]
    in_gm = on_machine(three_states, at={"n": 20}, disable=["keep-on-chip"])
    assert len(in_loops(in_gm.module, "tile.store")) > 1


@tp.kernel(x="f32[400, 64]", gain="f32[64]")
def scaled(x, gain):
    for i in tp.loop(0, 400, 2):
        x[i : i + 2] *= gain


def test_what_every_iteration_reads_is_loaded_once_and_never_copied():
    module = on_machine(scaled).module
    assert [len(in_loops(module, name)) for name in ("tile.load", "tile.mov")] == [1, 0]


@tp.kernel(x="f32[9, 16]", state="f32[16]")
def off_the_blocks(x, state):
    for i in tp.loop(9):
        state[1:] += x[i, 1:]


def test_a_value_that_no_copy_in_ub_can_reach_stays_in_gm():
    compiled = on_machine(off_the_blocks)
    assert "stays in GM: its parts do not start on blocks" in remarks(compiled)
    assert len(in_loops(compiled.module, "tile.store")) == 1
