import numpy as np
import pytest

import tilepass as tp
from tilepass_plugins.testing import check_kernel
from tilepass_plugins.testing.checks import ENGINES
from tilepass_plugins.testing.programs import load_kernel

UNROLLED = {"loop-unroll": {"functions": ["f"]}}


def kernel(*lines, rows=4):
    """The last of `lines` is line 5 + len(lines)."""
    body = "".join(f"    {'    ' * depth}{line}\n" for depth, line in enumerate(lines))
    return load_kernel(
        "import numpy as np\nimport tilepass as tp\n"
        f"@tp.kernel(x='f32[{rows}, 8]', k='int', rows='i32[4]')\ndef f(x, k, rows):\n"
        f"    out = tp.zeros(x.shape, x.dtype)\n{body}    return out\n"
    )


@pytest.mark.parametrize("options", [{}, UNROLLED], ids=["rolled", "unrolled"])
@pytest.mark.parametrize(
    "lines",
    [
        ["out[0] = x[4]"],
        ["out[-5] = x[0]"],
        ["for i in tp.loop(5):", "out[i] = 1"],
        ["for i in tp.loop(4):", "out[0] += x[i + 1]"],
        ["for i in tp.loop(4):", "out[i] = x[5 * i % 7]"],
        ["for i in tp.loop(4):", "for j in tp.loop(i + 1):", "out[i] += x[0, 3 * j]"],
    ],
    ids=lambda lines: lines[-1],
)
def test_an_index_that_is_sure_to_be_out_of_range_is_a_compile_error(lines, options):
    with pytest.raises(tp.Error, match=r"index .* is out of range") as caught:
        tp.Session({}, options=options).compile(kernel(*lines))
    assert caught.value.location.line == 5 + len(lines)


def test_so_is_one_past_a_named_size():
    with pytest.raises(tp.Error, match=r":7: index i \+ 1 is out of range"):
        tp.compile(kernel("for i in tp.loop(len(x)):", "out[i] = x[i + 1]", rows="n"))


def test_a_slice_is_clipped_and_a_branch_can_guard_an_index():
    lines = "for i in tp.loop(0, 9, 3):", "if i < 3:", "out[i : i + 7] = x[i : i + 7] + x[i + 3]"
    check_kernel(kernel(*lines), at={"k": 0}, engines=["machine"])


@pytest.mark.parametrize(
    "lines",
    [
        ["out[k + 3] = x[0]"],
        ["for i in tp.loop(4):", "out[i] = x[i + k]"],
        ["for i in tp.loop(0, 4, 2):", "out[i : i + 2] = x[rows[i : i + 2] + k]"],
    ],
    ids=["launch", "sunk loop", "gather"],
)
def test_every_engine_catches_an_index_that_only_the_run_decides(lines):
    x, rows = np.ones((4, 8), np.float32), np.arange(4, dtype=np.int32)
    compiled = check_kernel(kernel(*lines), x, 0, rows, debug=True)
    for engine in ENGINES:
        with pytest.raises(tp.Error, match=r"index .* is out of range"):
            compiled.run(tp.bind(compiled.module.entry, {"x": x, "k": 1, "rows": rows}), engine)
