"""Cycles of programs that mix cube and vector work: `python -m benchmarks.mixed`."""

from benchmarks import workloads
from benchmarks.kernels import measure
from benchmarks.tables import print_table
from examples.flash_attention import flash_attention
from examples.linear_gelu import linear_gelu

PROGRAMS = [
    (linear_gelu, {"tokens": 1024, "inputs": 1024, "outputs": 1024}),
    (workloads.swiglu, {}),
    (workloads.attention, {}),
    (flash_attention, {"heads": 8, "seq": 512}),
]


def main() -> None:
    rows = []
    for target in "dav_2201", "dav_3510":
        for kernel, sizes in PROGRAMS:
            fused, apart = (
                measure(kernel, sizes, config={"pipeline": {"disable": off}}, target=target)
                for off in ([], ["fuse-products"])
            )
            cycles, bound = fused["cycles"], fused["bound_cycles"]
            rows.append((kernel.__name__, target, cycles, bound, cycles / bound, apart["cycles"]))
    print_table(("Program", "Target", "Cycles", "Bound", "Ratio", "Apart"), rows)


if __name__ == "__main__":
    main()
