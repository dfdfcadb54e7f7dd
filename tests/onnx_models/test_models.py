import json

import numpy as np
import onnx
import pytest

import tilepass as tp
from tests.onnx_models.models import agrees, encoder, model, random, saved

SCALE = "scale (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"


@pytest.mark.parametrize("target", ["dav_2201", "dav_3510"])
def test_one_compilation_of_a_transformer_serves_every_shape(tmp_path, target):
    # So many layers that the host code holds its launches in a table.
    path = saved(encoder(12), tmp_path)
    compiled = tp.compile(path, target=target)
    assert compiled.module.entry.size_names == ["batch_size", "sequence"]
    for shape in (1, 1), (3, 21):
        agrees(compiled, path, ids=np.random.default_rng(0).integers(-50, 50, shape))


def test_layers_share_kernels(tmp_path):
    few, many = (tp.compile(saved(encoder(n), tmp_path)).report["kernels"] for n in (2, 6))
    assert len(few) == len(many)


@pytest.mark.parametrize("opset", [11, 13, 18, 22])
def test_a_convolutional_network(tmp_path, opset):
    graph = """net (float[n, 3, 12, 12] x) => (float[n, 5] y) {
      a = Conv<pads=[1, 1, 1, 1]>(x, filters, bias)
      b = BatchNormalization(a, bias, bias, bias, variance)
      c = Relu(b)
      d = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(c)
      e = GlobalAveragePool(d)
      f = Flatten(e)
      g = Gemm<transB=1>(f, last)
      y = Softmax(g)
    }"""
    weights = {"filters": random(8, 3, 3, 3), "bias": random(8), "last": random(5, 8)}
    path = saved(model(graph, opset, variance=abs(random(8)), **weights), tmp_path)
    engines = ["machine", "native"] if opset == 18 else ["machine"]
    agrees(tp.compile(path), path, engines, x=random(2, 3, 12, 12))


def test_inputs_and_outputs_keep_their_order(tmp_path):
    graph = "f (float[2] z, float[2] a) => (float[2] y, float[2] b) { b = Add(z, a) y = Sub(z, a) }"
    z, a = np.float32([5, 7]), np.float32([1, 2])
    results = tp.compile(saved(model(graph), tmp_path))(z, a)
    np.testing.assert_array_equal(results, [z - a, z + a])


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_written_once_and_never_printed(tilepass, tmp_path, is_external):
    w = random(64, 64)
    path = saved(model(SCALE, w=w), tmp_path, save_as_external_data=is_external)
    assert tilepass("run", path, "--check", "--at", "n=3").status == 0
    files = tilepass("compile", path, "-o", "out", "--json").json["files"]
    contents = {name: (tmp_path / name).read_bytes() for name in files}
    assert [name for name, data in contents.items() if w.tobytes() in data] == ["out/constants.bin"]
    digits = f"{w[0, 0]:.4f}"[:-1]
    assert digits not in tilepass("opt", path).out
    assert not any(digits.encode() in data for data in contents.values())
    assert json.loads(contents["out/manifest.json"])["entry"]["inputs"][0]["name"] == "x"


def test_external_data_stays_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(random(64, 64).tobytes())
    proto = model(SCALE, w=random(64, 64))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../private")
    proto.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(tp.Error, match="cannot read the tensor 'w'"):
        tp.compile(folder / "model.onnx")


def test_one_message_lists_every_unsupported_operator(tmp_path):
    proto = model("""f (float[4, 4] x) => (float[?] y, float z) {
      a = custom.Magic(x)
      y = Unique(a)
      z = Det(x)
    }""")
    for node, name in zip(proto.graph.node, ("first", "second", "third"), strict=True):
        node.name = name
    with pytest.raises(tp.Error) as caught:
        tp.compile(saved(proto, tmp_path))
    for line in "custom.Magic (node 'first')", "Unique (node 'second')", "Det (node 'third')":
        assert line in str(caught.value)


def test_a_damaged_file_is_refused_or_read(tmp_path):
    data, choose = encoder(1).SerializeToString(), np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = bytearray(data)
        damaged[choose.integers(1000)] = choose.integers(256)
        (path := tmp_path / "model.onnx").write_bytes(damaged[: choose.choice([len(data), 900])])
        try:
            tp.Session({}).load(path)
        except tp.Error as error:
            assert not isinstance(error, tp.InternalError), error
            refused += 1
    assert refused > 75


def test_names_stay_text(tmp_path):
    proto = model("f (float[n] x) => (float[n] y) { y = Relu(x) }")
    name = 'int */ "\n#error <b>'
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.name = name
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    path = saved(proto, tmp_path)
    agrees(tp.compile(path), path, **{name: random(5)})


@pytest.mark.parametrize("node", ["Softmax", "LogSoftmax<axis=0>", "Hardmax<axis=-2>"])
def test_the_check_knows_the_old_meaning_of_softmax(tilepass, tmp_path, node):
    path = saved(
        model(f"old (float[2, 3, 4] x) => (float[2, 3, 4] y) {{ y = {node}(x) }}", 11), tmp_path
    )
    agrees(tp.compile(path), path, ["machine"], x=random(2, 3, 4))
    assert tilepass("run", path, "--check").status == 0
