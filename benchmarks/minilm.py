"""A real ONNX model beside onnxruntime: `python -m benchmarks.minilm`.

It downloads all-MiniLM-L6-v2, compiles it once for each target, and runs that on both engines.
"""

import sys
import time
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tilepass as tp
from benchmarks.processes import best_seconds
from benchmarks.tables import print_table

TARGETS = "dav_2201", "dav_3510"
SHAPES = (1, 16), (3, 77)
TOLERANCE = 1e-3


def sentences(batch: int, tokens: int) -> dict[str, tp.Array]:
    """Random words. Each sentence after the first is shorter, and padded."""
    words = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    mask = (np.arange(tokens) < tokens // np.arange(1, batch + 1)[:, None]).astype(np.int64)
    return {"input_ids": words * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


def main() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    peer, builds, runs = onnxruntime.InferenceSession(path), [], []
    for target in TARGETS:
        started = time.perf_counter()
        compiled = tp.Session({}, target=target).compile(path)
        builds.append((target, time.perf_counter() - started, len(compiled.report["kernels"])))
        for shape in SHAPES:
            inputs = sentences(*shape)
            call, (expected,) = tp.bind(compiled.module.entry, inputs), peer.run(None, inputs)
            errors = [
                float(abs(compiled.run(call, engine)[1][0] - expected).max())
                for engine in ("machine", "native")
            ]
            if not all(error <= TOLERANCE for error in errors):
                sys.exit(f"{target} at {shape} differs from onnxruntime by {errors}")
            report = compiled.report
            ours = best_seconds(partial(compiled.run, call, "native"))
            theirs = best_seconds(partial(peer.run, None, inputs))
            runs.append(
                (
                    target,
                    "{} x {}".format(*shape),
                    f"{max(errors):.0e}",
                    report["launches"],
                    report["workspace_bytes"] // 1024,
                    report["cycles"],
                    report["cycles"] / report["bound_cycles"],
                    ours * 1e3,
                    theirs * 1e3,
                )
            )
    print_table(("Target", "Compilation, s", "Kernels"), builds)
    figures = "Launches", "Workspace, KiB", "Cycles", "Over bound", "Native, ms", "onnxruntime, ms"
    print_table(("Target", "Batch x tokens", "Largest error", *figures), runs)


if __name__ == "__main__":
    main()
