"""Cycles of vector kernels at real sizes, over their lower bounds: `python benchmarks/kernels.py`.

Each kernel is compiled twice, once with its sizes fixed and once with all of them dynamic, and
timed on the machine engine. Cycles are that model's estimates.
"""

import argparse
import statistics
import time

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[m, n]", y="f32[m, n]")
def add(x, y):
    return x + y


@tp.kernel(x="f32[m, n]")
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@tp.kernel(x="f32[m, n]", gamma="f32[n]", beta="f32[n]")
def layer_norm(x, gamma, beta):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gamma + beta


@tp.kernel(x="f16[m, n]", gamma="f16[n]")
def rms_norm(x, gamma):
    wide = x.astype(np.float32)
    scale = 1 / np.sqrt((wide * wide).mean(axis=-1, keepdims=True) + 1e-6)
    return (wide * scale).astype(np.float16) * gamma


@tp.kernel(x="f32[m, n]", bias="f32[n]")
def bias_gelu(x, bias):
    return tp.gelu(x + bias)


@tp.kernel(gate="f16[m, n]", up="f16[m, n]")
def swiglu_gate(gate, up):
    return gate * tp.sigmoid(gate) * up


@tp.kernel(x="f32[b, c, m]", scale="f32[c]", shift="f32[c]")
def batch_norm_relu(x, scale, shift):
    return np.maximum(x * scale[:, None] + shift[:, None], 0)


@tp.kernel(x="f32[m, n]")
def log_sum_exp(x):
    top = x.max(axis=-1, keepdims=True)
    return np.log(np.exp(x - top).sum(axis=-1, keepdims=True)) + top


@tp.kernel(table="f32[v, n]", ids="i32[m]")
def embedding(table, ids):
    return table[ids]


@tp.kernel(x="f32[m, n]")
def transpose(x):
    return x.T.copy()


@tp.kernel(x="f16[b, m, h, n]")
def split_heads(x):
    return x.transpose(0, 2, 1, 3).copy()


@tp.kernel(x="f32[m, n]", y="f32[n, m]")
def transposed_dot(x, y):
    return (x * y.T).sum(axis=1)


@tp.kernel(x="f32[m, n]")
def column_sum(x):
    return x.sum(axis=0)


@tp.kernel(x="f32[b, m, n]")
def middle_max(x):
    return x.max(axis=1)


@tp.kernel(x="f32[m, n]")
def normalise(x):
    return x / np.sqrt((x * x).sum(axis=-1, keepdims=True))


SUITE = [
    (add, {"m": 4096, "n": 4096}),
    (softmax, {"m": 4096, "n": 1024}),
    (layer_norm, {"m": 8192, "n": 768}),
    (rms_norm, {"m": 4096, "n": 4096}),
    (bias_gelu, {"m": 4096, "n": 3072}),
    (swiglu_gate, {"m": 2048, "n": 2816}),
    (batch_norm_relu, {"b": 32, "c": 64, "m": 3136}),
    (log_sum_exp, {"m": 512, "n": 32000}),
    (embedding, {"v": 8192, "m": 8192, "n": 768}),
    (transpose, {"m": 4096, "n": 2048}),
    (split_heads, {"b": 16, "m": 512, "h": 12, "n": 64}),
    (transposed_dot, {"m": 4096, "n": 2048}),
    (column_sum, {"m": 8192, "n": 1024}),
    (middle_max, {"b": 64, "m": 196, "n": 768}),
    (softmax, {"m": 100000, "n": 7}),
    (normalise, {"m": 1000000, "n": 3}),
]
ONE_CORE = [(add, {"m": 1024, "n": 1024}, 143128), (softmax, {"m": 1024, "n": 512}, 113526)]
"""With the cycles of kernels written directly against the vendor's library."""


def measure(kernel, sizes, is_static=True, **settings):
    """The report of one run, and the CPU seconds that compiling took."""
    session, start = tp.Session({}, **settings), time.process_time()
    compiled = session.compile(kernel, sizes if is_static else None)
    seconds = time.process_time() - start
    compiled.run(tp.bind(compiled.module.entry, {}, sizes, timing_only=True))
    return compiled.report, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="dav_2201")
    parser.add_argument("names", nargs="*", help="only these kernels")
    arguments = parser.parse_args()
    print(f"{'kernel':40}{'cycles':>9}{'/ bound':>9}{'dynamic':>9}{'/ static':>9}  compile ms")
    over_bound, over_static = [], []
    for kernel, sizes in SUITE:
        if arguments.names and kernel.__name__ not in arguments.names:
            continue
        static, quick = measure(kernel, sizes, target=arguments.target)
        dynamic, slow = measure(kernel, sizes, False, target=arguments.target)
        over_bound.append(static["cycles"] / static["bound_cycles"])
        over_static.append(dynamic["cycles"] / static["cycles"])
        name = f"{kernel.__name__} {'x'.join(map(str, sizes.values()))}"
        print(
            f"{name:40}{static['cycles']:9,}{over_bound[-1]:9.2f}{dynamic['cycles']:9,}"
            f"{over_static[-1]:9.2f}{quick * 1e3:6.0f}{slow * 1e3:6.0f}"
        )
    means = map(statistics.geometric_mean, (over_bound, over_static))
    print("{:40}{:18.2f}{:18.2f}".format("geometric mean", *means))
    print(f"\n{'one dav_2201 core':40}{'cycles':>9}{'/ vendor':>9}{'single-buffered':>18}")
    for kernel, sizes, baseline in ONE_CORE:
        double, single = (
            measure(kernel, sizes, target="dav_2201", cores=1, options={"assign-queues": depth})[0]
            for depth in ({"depth": 2}, {"depth": 1})
        )
        name = f"{kernel.__name__} {'x'.join(map(str, sizes.values()))}"
        cycles = double["cycles"]
        print(f"{name:40}{cycles:9,}{cycles / baseline:9.2f}{single['cycles']:18,}")


if __name__ == "__main__":
    main()
