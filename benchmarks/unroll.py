"""How compile time and memory grow with the number of unrolled tiles.

    python benchmarks/unroll.py [TILES ...]

Each tile is a softmax of 8 x 128 elements. Times are CPU seconds.
"""

import resource
import sys
import time

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[rows, 128]")
def tiled_softmax(x):
    out = tp.zeros(x.shape, np.float32)
    for i in tp.loop(0, x.shape[0], 8):
        block = x[i : i + 8]
        e = np.exp(block - block.max(axis=-1, keepdims=True))
        out[i : i + 8] = e / e.sum(axis=-1, keepdims=True)
    return out


class CpuTimes:
    """An instrument that adds up the CPU time of each pass."""

    def __init__(self):
        self.seconds = {}

    @tp.hookimpl
    def tilepass_before_pass(self):
        self.started = time.process_time()

    @tp.hookimpl
    def tilepass_after_pass(self, step):
        spent = time.process_time() - self.started
        self.seconds[step.name] = self.seconds.get(step.name, 0) + spent


def measure(tiles):
    """The seconds of each pass, and the operations that unrolling makes."""
    times, options = CpuTimes(), {"loop-unroll": {"functions": ["tiled_softmax"]}}
    session = tp.Session({}, target="dav_2201", options=options, watchers=[times])
    report = session.compile(tiled_softmax, {"rows": 8 * tiles}).report
    return times.seconds, report["passes"][0]["ops"]


def main(counts):
    measure(2)  # Imports and caches.
    print(f"{'tiles':>7} {'operations':>11} {'unroll':>7} {'passes':>7} {'peak MB':>8}  slowest")
    for tiles in counts:
        seconds, operations = measure(tiles)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        slowest = sorted(seconds, key=seconds.get, reverse=True)[:4]
        print(
            f"{tiles:7,} {operations:11,} {seconds['loop-unroll']:7.2f}",
            f"{sum(seconds.values()):7.2f} {peak:8,} ",
            ", ".join(f"{name} {seconds[name]:.2f}" for name in slowest),
        )


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1_000, 10_000, 16_700])
