"""Random products and convolutions, as kernels: `python -m tests.cube.campaign FIRST COUNT`."""

import random
import sys
from typing import NamedTuple

import numpy as np

import tilepass as tp
from tilepass_plugins.testing import check_kernel

TYPES = [("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32")]
TARGETS = ["dav_2201", "dav_3510"] * 3 + ["dav_3113", "dav_3003"]
SIDES = [1, 1, 2, 7, 16, 17, 31, 45, 64, 100, 130, 257, 290, 600]


class Case(NamedTuple):
    kernel: tp.Kernel
    sizes: dict[str, int]
    at: list[dict[str, int]]
    settings: dict
    text: str

    def check(self, engines=("reference", "machine"), **settings):
        settings = self.settings | settings
        return check_kernel(self.kernel, sizes=self.sizes, at=self.at, engines=engines, **settings)


def _type(dtype, shape):
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _settings(rng, dtype, options):
    config = {"passes": options}
    return {
        "target": rng.choice(TARGETS[:2] if dtype == "bf16" else TARGETS),
        "cores": rng.choice([1, 3, None]),
        "config": config,
    }


def _pins(rng):
    pins = {
        "tile_m": rng.choice([32, 64, 96]),
        "tile_k": rng.choice([32, 64]),
        "tile_n": rng.choice([32, 64, 96]),
        "l1_depth": rng.choice([1, 2, 3]),
        "split": [rng.randint(1, 4), rng.randint(1, 4)],
    }
    return {key: pin for key, pin in pins.items() if rng.random() < 0.15}


def product(seed):
    rng = random.Random(seed)
    dtype, result = rng.choice(TYPES)
    wide = tp.DType[result].numpy
    batches = rng.choice([("", "")] * 4 + [("p", ""), ("", "p"), ("p", "p"), ("p1", "1q")])
    turned = [rng.random() < 0.35 for _ in "ab"]
    has_bias, is_sliced = rng.random() < 0.5, rng.random() < 0.15
    offsets = [dtype == "i8" and rng.choice([None, None, -3, 120, "array"]) for _ in "ab"]
    has_scale = dtype == "i8" and rng.random() < 0.3
    dtypes = [rng.choice(["i8", "u8"]) if offset else dtype for offset in offsets]
    if dtypes[0] != dtypes[1]:
        offsets = [offset or 1 for offset in offsets]

    @tp.kernel(
        a=_type(dtypes[0], batches[0] + ("km" if turned[0] else "mk")),
        b=_type(dtypes[1], batches[1] + ("nk" if turned[1] else "kn")),
        bias=f"{result}[n]",
        za=f"{dtypes[0]}[m, 1]",
        zb=f"{dtypes[1]}[n]",
        scale="f32[n]",
    )
    def kernel(a, b, bias, za, zb, scale):
        a, b = a.mT if turned[0] else a, b.mT if turned[1] else b
        if is_sliced:
            a, b = a[..., 1:], b[..., 1:, :]
        if offsets[0]:
            a = a.astype(wide) - (za if offsets[0] == "array" else offsets[0])
        if offsets[1]:
            b = b.astype(wide) - (zb if offsets[1] == "array" else offsets[1])
        c = np.matmul(a, b, dtype=wide)
        if has_bias:
            c = c + bias
        if has_scale:
            return (c.astype(np.float32) * (scale / 4096)).astype(np.float16)
        return c

    def point():
        sizes = {name: rng.choice(SIDES + [0] * (rng.random() < 0.5)) for name in "mkn"}
        if rng.random() < 0.15:
            sizes = {
                "m": rng.choice(SIDES[:7]),
                "k": rng.randint(1000, 5000),
                "n": rng.randint(1, 70),
            }
        return sizes | {name: rng.randint(1, 4) for name in "pq" if name in "".join(batches)}

    share = rng.choice([0, 0.5, 1, 1])
    sizes = {name: size for name, size in point().items() if rng.random() < share}
    points = [{name: size for name, size in point().items() if name not in sizes} for _ in "12"]
    text = f"{dtypes} into {result}, {batches=} {turned=} {has_bias=} {offsets=} {is_sliced=}"
    parts = {"parts": rng.choice([2, 3, 7])} if rng.random() < 0.15 else {}
    settings = _settings(rng, dtype, {"tile-matmul": _pins(rng), "split-k": parts})
    return Case(kernel, sizes, points[: 1 + bool(points[0])], settings, text)


def convolution(seed):
    rng = random.Random(seed)
    dtype, result = rng.choice(TYPES)
    wide = tp.DType[result].numpy
    groups = rng.choice([1, 1, 1, 1, 2, 3, 20])
    channels, filters = (rng.choice([1, 1, 3, 8, 16, 20, 33, 70][: 80 // groups]) for _ in "cf")
    window, stride, dilation, padding = (
        [rng.choice(options)] * 2 if rng.random() < 0.6 else rng.choices(options, k=2)
        for options in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2], [0, 0, 1, 1, 2])
    )
    has_bias, is_constant, is_chained = (rng.random() < share for share in (0.5, 0.5, 0.3))
    offsets = [dtype == "i8" and rng.choice([None, None, -3]) for _ in "xw"]
    shape = groups * filters, channels, *window
    generator, element = np.random.default_rng(seed), tp.DType[dtype].numpy
    stored = (generator.normal(size=shape) * (30 if dtype == "i8" else 0.2)).astype(element)
    second = (generator.normal(size=(24, shape[0], *[rng.choice([1, 3])] * 2)) / 8).astype(wide)
    geometry = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}

    @tp.kernel(
        x=_type(dtype, ["n", groups * channels, "h", "v"]),
        w=_type(dtype, shape),
        bias=_type(result, shape[:1]),
    )
    def kernel(x, w, bias):
        w = stored if is_constant else w
        if offsets[0] or offsets[1]:
            x, w = x.astype(wide) - (offsets[0] or 0), w.astype(wide) - (offsets[1] or 0)
        y = tp.conv2d(x, w, bias if has_bias else None, dtype=wide, **geometry)
        if is_chained and dtype != "i8":
            return tp.conv2d(np.maximum(y, 0), second, padding=second.shape[2] // 2) + y[:, :1]
        return y

    def point():
        least = [(t - 1) * d + 1 - 2 * p for t, d, p in zip(window, dilation, padding, strict=True)]
        h, v = (max(size, 1) + rng.choice([0, 1, 4, 6, 13, 30]) for size in least)
        return {"n": rng.choice([1, 1, 2, 5]), "h": h, "v": v}

    fixed = rng.choice(["nhv", "nhv", "nhv", "hv", "hv", "n", ""])
    sizes = {name: size for name, size in point().items() if name in fixed}
    at = {name: size for name, size in point().items() if name not in fixed}
    options = {"tile-matmul": _pins(rng), "lower-conv": {"finite": rng.random() < 0.5}}
    text = f"{dtype} into {result}, w{shape} {geometry} {has_bias=} {is_chained=} {offsets=}"
    return Case(kernel, sizes, [at], _settings(rng, dtype, options), text)


def main(first, count, *engines):
    for seed in range(int(first), int(first) + int(count)):
        print(seed, end="\r")
        for make in product, convolution:
            case = make(seed)
            try:
                case.check(engines or ("machine",))
            except Exception as error:
                print(f"{make.__name__}({seed}): {case[1:]}\n  {type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
