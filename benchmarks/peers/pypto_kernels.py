"""The workloads of `benchmarks.workloads`, written for PyPTO, which needs tile shapes by hand.

    python -m benchmarks.peers.pypto_kernels WORKLOAD

It compiles and simulates one, and says when it reaches each phase. `pypto_phases` listens.
"""

import importlib
import sys
from typing import Any

torch: Any = importlib.import_module("torch")
pypto: Any = importlib.import_module("pypto")
Tensor, FLOAT, HALF = pypto.Tensor, pypto.DT_FP32, pypto.DT_FP16


def _softmax(x: Any) -> Any:
    e = pypto.exp(x - pypto.amax(x, -1, True))
    return e / pypto.sum(e, -1, True)


def _square_tiles() -> None:
    pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128])


def _head(q: Any, k: Any, v: Any, out: Any, head: Any) -> None:
    corner = [512 * head, 0]
    pypto.set_vec_tile_shapes(16, 512)
    pypto.set_cube_tile_shapes([128, 128], [64, 64], [128, 128])
    queries, keys = pypto.view(q, [512, 64], corner), pypto.view(k, [512, 64], corner)
    scores = pypto.matmul(queries, keys, FLOAT, b_trans=True) * 0.125
    weights = pypto.cast(_softmax(scores), HALF)
    pypto.set_cube_tile_shapes([128, 128], [128, 256], [64, 64])
    pypto.assemble(pypto.matmul(weights, pypto.view(v, [512, 64], corner), HALF), corner, out)


def _all_heads(q: Any, k: Any, v: Any, out: Any) -> None:
    for head in range(8):  # In a helper, this stays a loop of Python's.
        _head(q, k, v, out, head)


def add(x: Tensor(), y: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(16, 1024)
    out[:] = x + y


def softmax(x: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(8, x.shape[1])
    out[:] = _softmax(x)


def softmax_loop(x: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(8, 128)
    for trip in pypto.loop(100):
        corner = [800 * trip, 0]
        pypto.assemble(_softmax(pypto.view(x, [800, 128], corner)), corner, out)


def rms_norm(x: Tensor(), gamma: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(2, 4096)
    wide = pypto.cast(x, FLOAT)
    mean_square = pypto.sum(wide * wide, -1, True) * (1 / 4096)
    out[:] = pypto.cast(wide / pypto.sqrt(mean_square + 1e-6) * pypto.cast(gamma, FLOAT), HALF)


def matmul(a: Tensor(), b: Tensor(), out: Tensor()):
    _square_tiles()
    out[:] = pypto.matmul(a, b, HALF)


def swiglu(x: Tensor(), w_gate: Tensor(), w_up: Tensor(), w_down: Tensor(), out: Tensor()):
    _square_tiles()
    pypto.set_vec_tile_shapes(64, 128)
    gate, up = pypto.matmul(x, w_gate, FLOAT), pypto.matmul(x, w_up, FLOAT)
    activated = gate / (pypto.exp(gate * -1.0) + 1.0) * up
    out[:] = pypto.matmul(pypto.cast(activated, HALF), w_down, HALF)


def attention(q: Tensor(), k: Tensor(), v: Tensor(), out: Tensor()):
    _all_heads(q, k, v, out)


def attention_loop(q: Tensor(), k: Tensor(), v: Tensor(), out: Tensor()):
    for head in pypto.loop(8):
        _head(q, k, v, out, head)


_TOKENS, _WEIGHTS = (256, 1024), (1024, 2816)
WORKLOADS = {
    "add": (add, torch.float32, [(4096, 4096)] * 3),
    "softmax": (softmax, torch.float32, [(4096, 1024)] * 2),
    "rmsnorm": (rms_norm, torch.float16, [(4096, 4096), (1, 4096), (4096, 4096)]),
    "matmul": (matmul, torch.float16, [(1024, 1024)] * 3),
    "swiglu": (swiglu, torch.float16, [_TOKENS, _WEIGHTS, _WEIGHTS, _WEIGHTS[::-1], _TOKENS]),
    "attention": (attention, torch.float16, [(4096, 64)] * 4),
    "attention_loop": (attention_loop, torch.float16, [(4096, 64)] * 4),
    "scale_100k_loop": (softmax_loop, torch.float32, [(80000, 128)] * 2),
    "scale_10k": (softmax, torch.float32, [(8000, 128)] * 2),
    "scale_100k": (softmax, torch.float32, [(80000, 128)] * 2),
}
TILES_IN_A_TASK = {"add": 22, "softmax": 11}
"""Tuned so that these two make one task for each vector core."""


def main(name: str) -> None:
    print("imported", flush=True)
    kernel, dtype, shapes = WORKLOADS[name]
    options = {"runtime_options": {"run_mode": pypto.RunMode.SIM}}
    if name in TILES_IN_A_TASK:
        options["pass_options"] = {"vec_nbuffer_setting": {-2: 1, -1: TILES_IN_A_TASK[name]}}
    tensors = [torch.empty(shape, dtype=dtype) for shape in shapes]  # It computes no values.
    print("calling", flush=True)
    pypto.frontend.jit(**options)(kernel)(*tensors)
    print("returned", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
