import random

import pytest

import tilepass as tp
from examples.matmul import matmul
from tests.cube.kernels import checked
from tests.cube.tasks import cube_task
from tilepass_plugins.dialects import tile
from tilepass_plugins.testing import check_passes

TARGETS = ["dav_2201", "dav_3510"]


def lowered(text, at=None, target="dav_2201", cores=None, **options):
    config = {"passes": {"tile-matmul": options}}
    return check_passes(text, ["tile-matmul"], at=at, target=target, cores=cores, config=config)


@pytest.mark.parametrize("shape", [(1, 1, 1), (17, 33, 5), (300, 130, 270), (5, 0, 7), (0, 4, 4)])
@pytest.mark.parametrize("cores", [1, None])
def test_ragged_static_shapes(shape, cores):
    lowered(cube_task(*shape), cores=cores)


@pytest.mark.parametrize("shape", [(1, 1, 1), (200, 150, 300), (3, 0, 20), (0, 3, 3), (3, 3, 0)])
def test_one_kernel_serves_every_size(shape):
    lowered(cube_task("m", "k", "n", bias="f32"), at=dict(zip("mkn", shape, strict=True)))


@pytest.mark.parametrize("seed", range(8))
def test_random_products(seed):
    rng = random.Random(seed)
    dtype, result = rng.choice([("f16", "f32"), ("f16", "f16"), ("f32", "f32"), ("i8", "i32")])
    at = {name: rng.choice([1, 7, 16, 45, 130, 290]) for name in "mkn"} | {"p": rng.randint(1, 3)}
    sizes = [rng.choice([name, at[name]]) for name in "mkn"]
    batches = rng.choice([((), ()), ((3,), ()), (("p",), ("p",)), ((2, 1), (1, 3)), ((), (2,))])
    text = cube_task(
        *sizes,
        dtype,
        result,
        batches,
        transposed=rng.choice(["", "a", "b", "ab"]),
        bias=rng.choice([None, result]),
    )
    used = {name: at[name] for name in (*sizes, *batches[0]) if isinstance(name, str)}
    lowered(text, used, rng.choice(TARGETS), rng.choice([1, 3, None]))


@pytest.mark.parametrize("resident", ["a", "b", "none"])
def test_pinned_tiles_are_used(resident):
    pins = {"tile_m": 32, "tile_k": 16, "tile_n": 48, "l1_k": 32, "split": [2, 1]}
    module = lowered(cube_task(150, 70, 100), resident=resident, **pins)
    product = next(op for op in module.walk() if op.definition is tile.matmul)
    assert [value.shape for value in product.operands] == [(32, 48), (32, 16), (16, 48)]
    assert module.functions["product"]["blocks"] == 2


def test_a_batch_that_shares_its_weights_becomes_rows():
    module = lowered(cube_task(5, 32, 16, batches=((6,), ())), cores=1)
    store = next(op for op in module.walk() if op.definition is tile.store)
    assert store["extent"] == (30, 16)


@pytest.mark.parametrize("n", [1024, 2048])
def test_a_result_wider_than_the_accumulator_is_tiled(n):
    module = lowered(cube_task(32, 512, n), cores=1)
    sums = [op.result.buffer for op in module.walk() if op.definition is tile.alloc]
    assert sum(buffer.bytes for buffer in sums if buffer.space == "L0C") <= 128 * 1024


def test_a_pin_too_large_for_the_accumulator_names_it():
    with pytest.raises(tp.Error, match="262,144 bytes of L0C, which has 131,072"):
        lowered(cube_task(32, 512, 2048), cores=1, tile_m=32, tile_n=2048)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile_m": 20}, "multiple of 16"),
        ({"tile_k": 64, "l1_k": 96}, "multiple of 'tile_k'"),
        ({"resident": "c"}, "resident operand"),
        ({"split": [0, 2]}, "positive"),
        ({"resident": "a"}, "no known bound"),
    ],
)
def test_bad_pins_are_refused(options, message):
    with pytest.raises(tp.Error, match=message):
        lowered(cube_task(8, "k", 8), at={"k": 4}, **options)


def test_a_type_that_the_cube_lacks_is_refused():
    with pytest.raises(tp.Error, match="cannot multiply i16"):
        lowered(cube_task(4, 4, 4, "i16", "i32"))


@pytest.mark.parametrize("n", [1024, 2048])
def test_parts_of_k_wider_than_the_accumulator_are_tiled(n):
    options = {"split-k": {"parts": 2}}
    compiled = checked(matmul, sizes={"m": 32, "k": 512, "n": n}, cores=1, options=options)
    assert 0 < max(k["memory"].get("L0C", 0) for k in compiled.report["kernels"]) <= 128 * 1024


@pytest.mark.parametrize(
    ("pins", "space"),
    [
        ({"tile_m": 256, "tile_k": 256, "tile_n": 16}, "L0A"),
        ({"tile_m": 16, "tile_k": 256, "tile_n": 256}, "L0B"),
        ({"tile_m": 128, "tile_n": 128, "l1_k": 1024}, "L1"),
    ],
)
def test_other_pins_that_do_not_fit_name_their_memory(pins, space):
    with pytest.raises(tp.Error, match=f"bytes of {space}, which has"):
        lowered(cube_task(512, 4096, 512), cores=1, **pins)
