"""The conformance suite: kernels that every target must compile, run correctly and time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tilepass as tp
from tilepass_plugins.testing.checks import check_kernel


def _add(x: Any, y: Any) -> Any:
    return x + y


def _softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _layer_norm(x: Any, gain: Any) -> Any:
    wide = x.astype(np.float32)
    centred = wide - wide.mean(axis=-1, keepdims=True)
    spread = np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
    return (centred / spread * gain).astype(np.float16)


def _columns(x: Any) -> Any:
    return x.sum(axis=0), x.max()


def _transpose(x: Any, y: Any) -> Any:
    return x.T * y


def _integers(x: Any, y: Any) -> Any:
    return np.where(x > y, (x * 100003) // (y + 1), (x << 3) ^ y)


def _gather(table: Any, rows: Any) -> Any:
    return np.concatenate([table[rows], np.tanh(table[rows][:, ::2])], axis=1)


def _brain_floats(x: Any, y: Any) -> Any:
    return (x.astype(np.float32) * y + 1).astype(x.dtype)


def _long_integers(x: Any) -> Any:
    return (x.astype(np.int64) * 3_000_000_007).sum(axis=1), x.argmax(axis=1)


def _running_sum(x: Any) -> Any:
    out, total = tp.zeros(x.shape, np.float32), tp.zeros((1, 64), np.float32)
    for i in tp.loop(0, x.shape[0], 32):
        total = total + x[i : i + 32].sum(axis=0, keepdims=True)
        out[i : i + 32] = x[i : i + 32] + total
    return out


def _linear(x: Any, w: Any, bias: Any) -> Any:
    return np.maximum(x @ w + bias, 0)


def _quantised(a: Any, b: Any) -> Any:
    return np.matmul(a, b, dtype=np.int32)


_SHAPES = [{"m": m, "n": n} for m, n in ((1, 1), (7, 333), (300, 129))]
_PRODUCTS = [{"m": 1, "k": 1, "n": 1}, {"m": 70, "k": 130, "n": 45}]
CASES: dict[str, tuple[Callable[..., Any], dict[str, str], list[dict[str, int]]]] = {
    "add": (_add, {"x": "f32[m, n]", "y": "f32[n]"}, [{"m": 0, "n": 5}, *_SHAPES]),
    "softmax": (_softmax, {"x": "f32[m, n]"}, [*_SHAPES, {"m": 2, "n": 70_000}]),
    "layer_norm": (_layer_norm, {"x": "f16[m, 768]", "gain": "f32[768]"}, [{"m": 67}]),
    "columns": (_columns, {"x": "f32[500, 130]"}, [{}]),
    "transpose": (_transpose, {"x": "f16[130, 77]", "y": "f16[77, 130]"}, [{}]),
    "integers": (_integers, {"x": "i32[9, 70]", "y": "i32[70]"}, [{}]),
    "gather": (_gather, {"table": "f32[8, 50]", "rows": "i32[21]"}, [{}]),
    "brain_floats": (_brain_floats, {"x": "bf16[9, 70]", "y": "f32[70]"}, [{}]),
    "long_integers": (_long_integers, {"x": "i32[9, 70]"}, [{}]),
    "running_sum": (_running_sum, {"x": "f32[n, 64]"}, [{"n": 0}, {"n": 100}]),
    "linear": (_linear, {"x": "f16[m, k]", "w": "f16[k, n]", "bias": "f16[n]"}, _PRODUCTS),
    "linear_f32": (_linear, {"x": "f32[40, 70]", "w": "f32[70, 50]", "bias": "f32[50]"}, [{}]),
    "quantised": (_quantised, {"a": "i8[33, 70]", "b": "i8[70, 40]"}, [{}]),
}


def check_conformance(target: Any, case: str, **settings: Any) -> dict[str, Any]:
    """Run one of the `CASES` on a target's machine model, and give the report of its last run.

    The machine engine itself refuses races, overflows and whatever the profile does not allow.
    The bf16 case is left out on a target that lacks the type; its report is empty.
    """
    function, types, points = CASES[case]
    settings.setdefault("engines", ["machine"])
    if case == "brain_floats":
        if (
            not tp.Session(settings.get("config") or {}, target=target)
            .target()
            .can_cast(tp.DType.bf16, tp.DType.f32)
        ):
            return {}
    report = check_kernel(tp.Kernel(function, types), at=points, target=target, **settings).report
    if report["cycles"] < report["bound_cycles"]:
        message = (
            f"{case} takes {report['cycles']} cycles, under its bound of {report['bound_cycles']}"
        )
        raise tp.CheckError(message, hint="the profile's costs and rates contradict each other")
    return report
