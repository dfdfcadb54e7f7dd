"""The judge against what the pipeline makes."""

import re

import numpy as np
import pytest

import tilepass as tp


@tp.kernel(x="f32[100, 2000]")
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@tp.kernel(a="f16[200, 600]", b="f16[600, 300]")
def product(a, b):
    return np.matmul(a, b, dtype=np.float32)


def lines_of(kernel, target):
    compiled = tp.compile(kernel, target=target, cores=2)
    compiled.run(tp.bind(compiled.module.entry, {}))
    assert compiled.report["bound_cycles"] <= compiled.report["cycles"]
    return tp.print_module(compiled.module).splitlines()


def judge(lines, target):
    session = tp.Session({}, pipeline="none", target=target)
    compiled = session.compile(session.parse("\n".join(lines)))
    compiled.run(tp.bind(compiled.module.entry, {}, timing_only=True))


@pytest.mark.parametrize("target", ["dav_2201", "dav_3510"])
@pytest.mark.parametrize("kernel", [softmax, product], ids=["softmax", "product"])
def test_deleting_any_flag_fails(kernel, target):
    lines = lines_of(kernel, target)
    judge(lines, target)
    flags = [at for at, line in enumerate(lines) if re.match(r" *(set|wait)_flag", line)]
    assert flags
    for at in flags:
        with pytest.raises(tp.Error, match=r"race|deadlock|flag misuse"):
            judge(lines[:at] + lines[at + 1 :], target)


def test_placing_all_buffers_at_one_address_fails():
    lines = [re.sub(r"address=\d+", "address=0", line) for line in lines_of(softmax, "dav_2201")]
    with pytest.raises(tp.Error, match=r"overlap|race"):
        judge(lines, "dav_2201")
