import pytest

from tilepass_plugins.testing import check_kernel
from tilepass_plugins.testing.checks import ENGINES
from tilepass_plugins.testing.programs import random_loops

TARGETS = ("dav_2201", "dav_3510")


def unrolling(sample):
    """The settings that make a sample's kernel static."""
    x, _, k = sample.arguments
    named = {name: size for name, size in zip("nc", x.shape, strict=True) if name in _shape(sample)}
    return {"sizes": named | {"k": k}, "options": {"loop-unroll": {"functions": ["loops"]}}}


def _shape(sample):
    return sample.source.partition("[")[2].partition("]")[0]


@pytest.mark.parametrize("is_unrolled", [False, True], ids=["rolled", "unrolled"])
@pytest.mark.parametrize("seed", range(2, 12))
def test_random_loops_mean_what_they_do_in_python(seed, is_unrolled):
    sample = random_loops(seed, rows=300 if seed > 8 and not is_unrolled else 12)
    check_kernel(
        sample.kernel(),
        *sample.arguments,
        target=TARGETS[seed % 2],
        engines=ENGINES if seed == 3 else ENGINES[:2],
        **(unrolling(sample) if is_unrolled else {}),
    )
