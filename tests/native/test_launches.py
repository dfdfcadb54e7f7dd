"""The host code: launch tables, root control flow, mixed kernels, and faults at run time."""

import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilepass as tp
from tests.native.programs import compile_text, sample

ADD_ONE = """
func @add_one(%a: GM i32[8], %b: GM i32[8]) (core="vector", sizes=[step], ints=[step]) {
  %bytes = tile.alloc (address=0) : UB u8[1, 32]
  %t = tile.view %bytes (valid=[1, 8]) : UB i32[1, 8]
  tile.load %t, %a (offset=[0], extent=[8])
  tile.adds %t, %t (scalar=step)
  tile.store %b, %t (offset=[0], extent=[8])
}
"""


def launch(source, at, result, to, step=1, size="n", overlap=0):
    records = f"[[[{at}], [8], [{size}], [8]], [[{to}], [8], [{size}], [8]]]"
    return (
        f'gm.launch {source}, {result} (callee="add_one", sizes=[{step}], records={records}, '
        f"overlap={overlap})"
    )


def program(*lines, attributes="sizes=[n]"):
    body = "\n".join(lines)
    return f"func @f(%x: GM i32[n]) ({attributes}) {{\n{body}\n}}\n{ADD_ONE}"


def test_thousands_of_launches_are_a_table_and_keep_their_order():
    count = 1500
    side_by_side = [launch("%x", 8 * i, "%y", 8 * i, "n // -7", overlap=1) for i in range(count)]
    in_order = [launch("%y", 8 * i, "%y", 8 * i + 8) for i in range(20)]
    compiled = compile_text(
        program("%y = gm.alloc : GM i32[n]", *side_by_side, *in_order, "return %y")
    )
    x = np.arange(8 * count, dtype=np.int32)
    expected = (x + x.size // -7).reshape(count, 8)
    expected[:21] = expected[0] + np.arange(21)[:, None]
    np.testing.assert_array_equal(compiled(x), expected.ravel())
    assert compiled.emit()["launch.cpp"].count("run.launch") == 1


@pytest.fixture(scope="module")
def walker():
    """Adds i % -3 to each block of eight that a loop visits, by way of the workspace."""
    return compile_text(
        program(
            'require (condition=n % 8 == 0, message="100% of \\"n\\" must be blocks")',
            "%spare = gm.alloc (offset=64) : GM i32[n]",
            "loop (index=i, start=first, stop=last, step=by) {",
            launch("%x", "8*i", "%spare", "8*i", "i % -3"),
            "if (condition=i < 3) {",
            launch("%spare", "8*i", "%x", "8*i", 0),
            "} {",
            launch("%spare", "8*i", "%x", "8*i", 100),
            "}\n}\nreturn",
            attributes="sizes=[n, first, last, by], ints=[first, last, by], updates=[0], "
            'workspace=64 + 4*n, signature=["x", "first", "last", "by"]',
        )
    )


@pytest.mark.parametrize("bounds", [(0, 6, 1), (5, -1, -2), (4, 4, 1), (1, 5, -1)])
def test_root_loops_and_sizes_mean_what_they_do_in_python(walker, bounds):
    x, expected = np.zeros(48, np.int32), np.zeros((6, 8), np.int32)
    for i in range(*bounds):
        expected[i] = i % -3 + 100 * (i >= 3)
    walker(x, *bounds)
    np.testing.assert_array_equal(x, expected.ravel())


@pytest.mark.parametrize(
    ("size", "bounds", "message"),
    [
        (47, (0, 1, 1), r'100% of "n" must be blocks \(n=47\)'),
        (48, (0, 7, 1), r"out of range \(axis=0, offset=48, extent=8, size=48\)"),
        (48, (-1, 1, 1), "out of range"),
        (48, (0, 1, 0), "step is zero"),
    ],
)
def test_a_fault_is_an_error_and_the_program_still_runs_after_it(walker, size, bounds, message):
    with pytest.raises(tp.Error, match=message):
        walker(np.zeros(size, np.int32), *bounds)
    walker(x := np.zeros(48, np.int32), 4, 5, 1)
    assert x.sum() == 8 * 98


@pytest.fixture(scope="module")
def negate():
    return compile_text(sample("copy_blocks"))


def test_an_access_out_of_range_names_the_users_line(negate):
    with pytest.raises(
        tp.Error, match=r"model\.py:7: a box of \[10\] at \[40\] is out of range of \[41\]"
    ):
        negate(np.ones(41, np.float32), 4)
    with pytest.raises(tp.Error, match="divided by zero"):
        negate(np.ones(40, np.float32), 0)


def test_threads_can_call_one_program_at_once(negate):
    arrays = [np.full(64 * 100, n, np.float32) for n in range(64)]
    negate(arrays[0], 64)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: negate(x, 64), arrays))
    np.testing.assert_array_equal(results, np.negative(arrays))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_run_it(negate, monkeypatch):
    monkeypatch.setenv("TILEPASS_THREADS", "3")
    x = np.ones(6400, np.float32)
    negate(x, 64)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(negate(x, 64), -x), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("target", ["dav_2201", "dav_3510"])
def test_the_cores_of_a_mixed_kernel_take_turns_and_a_deadlock_is_reported(target):
    compiled = compile_text(sample("mixed"), target)
    a, b = (np.random.default_rng(0).integers(-4, 5, (n, 16)).astype(np.float16) for n in (48, 16))
    np.testing.assert_array_equal(compiled(a, b, 3), np.maximum(a @ b, 0))
    with pytest.raises(tp.Error, match="deadlock: the vector core waits for signal 0"):
        compiled(a, b, 2)
    assert json.loads(compiled.emit()["manifest.json"])["kernels"][0]["vector_cores"] == 2
