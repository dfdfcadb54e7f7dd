"""Compile time, memory and simulation time beside PyPTO's."""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.peers import pypto_phases
from benchmarks.processes import ROOT, Figures, median, reported, whole_process
from benchmarks.tables import print_table

KERNELS = ["add", "softmax", "rmsnorm", "matmul", "swiglu", "attention"]
LOOPS = ["attention_loop", "scale_100k_loop"]
UNROLLED = ["scale_10k", "scale_100k"]
MEASURES = {
    "passes": "Passes, seconds",
    "process": "Whole process, seconds",
    "megabytes": "Peak memory, MB",
    "simulation": "Simulation, seconds",
}
PLOT = ROOT / "docs" / "compile-time.png"

Results = dict[str, tuple[Figures, Figures]]
"""For each workload, our figures and PyPTO's."""


def measure(workload: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "tilepass.toml")
        unroll = f'passes.loop-unroll.functions = ["{workload}"]' if workload in UNROLLED else ""
        config.write_text(f'target = "dav_2201"\n{unroll}')
        source = f"{ROOT / 'benchmarks' / 'workloads.py'}:{workload}"
        command = Path(sys.executable).with_name("tilepass"), "compile", source
        process = whole_process(*command, "--config", config, "-o", folder)
        return process | reported("benchmarks.workloads", workload, str(config))


def print_tables(results: Results) -> None:
    for keys in ("passes", "process"), ("megabytes", "simulation"):
        header = [title for key in keys for title in (MEASURES[key], "PyPTO", "Ratio")]
        rows: list[list[object]] = []
        for name, (ours, theirs) in results.items():
            figures = [(ours[key], theirs[key], theirs[key] / ours[key]) for key in keys]
            rows.append([name, *(figure for three in figures for figure in three)])
        if results.keys() >= set(KERNELS):
            means = [(None, None, _mean_ratio(results, key)) for key in keys]
            rows.insert(len(KERNELS), ["**geometric mean**", *means[0], *means[1]])
        print_table(["Workload", *header], rows)


def _mean_ratio(results: Results, key: str) -> float:
    return statistics.geometric_mean(results[n][1][key] / results[n][0][key] for n in KERNELS)


def plot(results: Results) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure(figsize=(11, 3.9), layout="constrained")
    rows = range(len(results))
    panels = figure.subplots(1, len(MEASURES), sharey=True)
    for axes, (key, title) in zip(panels, MEASURES.items(), strict=True):
        ours, theirs = ([both[side][key] for both in results.values()] for side in (0, 1))
        axes.hlines(rows, ours, theirs, color="0.8", zorder=1)
        axes.scatter(ours, rows, color="#1f6fb2", label="tilepass")
        axes.scatter(theirs, rows, color="#d9822b", marker="s", label="PyPTO 0.2.0")
        for row, mine, other in zip(rows, ours, theirs, strict=True):
            place = {"xytext": (7, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"{other / mine:.1f}x", (max(mine, other), row), fontsize=9, **place)
        axes.set(xscale="log", title=title, xmargin=0.22)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(rows, list(results))
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(PLOT, dpi=110, metadata={"Software": None})


def main() -> None:
    everything = [*KERNELS, *LOOPS, *UNROLLED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(everything)}")
    parser.add_argument("--reuse-peer", action="store_true", help="keep PyPTO's last figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(everything):
        parser.error(f"unknown workload '{min(unknown)}'")
    measure(KERNELS[0])  # Writes the bytecode.
    results: Results = {}
    for name in arguments.workloads or everything:
        print(name, file=sys.stderr)
        peer = partial(median, partial(pypto_phases.measure, name))
        results[name] = (
            median(partial(measure, name)),
            peers.figures(f"pypto-{name}", peer, arguments.reuse_peer),
        )
    print_tables(results)
    if not arguments.workloads:
        plot(results)


if __name__ == "__main__":
    main()
