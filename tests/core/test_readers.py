"""Whatever a reader is given, nothing but `tp.Error` comes out of it."""

import os
import random
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

import tilepass as tp
from tests.environments import EXAMPLES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|\s+|.')
ODD = [
    *"()[]{}|,:=%@\"'\\#-+*/<>\n\0é٣²",
    *("0", "-1", "1e999", "nan", "inf", "1.5", "true", '""', "[]", "{}", "[[]]", "//", "min()"),
    *("9" * 30, "9" * 5000, "(" * 2000, "[" * 2000, "{a=" * 2000, "-" * 2000, '"\\ud800"'),
    *("2024-01-01", '"a.b"', '"/"', '"\\u0000"'),
]
CONFIGURATION = """
target = "dav_2201"
cores = 4
debug = false
plugins = { paths = [], disable = ["native"] }
check = { f32 = 1e-4 }
instruments.dump = { after = ["dce"] }
passes.loop-unroll.functions = ["f"]
targets.dav_2201.pipeline.disable = ["dce"]
[pipeline]
extends = "default"
insert = [{ pass = "loop-unroll", after = "cse", options = { functions = [] } }]
"""
PLATFORM = """
[version]
SoC_version=Invented1
NpuArch=2201
[SoCInfo]
cube_core_cnt=2
vector_core_cnt=4
support_bf16=1
[AICoreSpec]
cube_freq=1000
cube_m_size=16
ub_size=65536
l1_size=524288
[AICoreMemoryRates]
ddr_rate=32
l1_to_l0_a_rate=256
[DtypeMKN]
Default=16,16,16
"""


def mutants(text, rounds=ROUNDS):
    """Copies of `text` with a few tokens or lines dropped, doubled or replaced."""
    choose = random.Random(len(text))
    for _ in range(rounds):
        parts = TOKEN.findall(text) if choose.random() < 0.85 else text.splitlines(keepends=True)
        for _ in range(choose.choice((1, 1, 1, 2, 3))):
            at = choose.randrange(len(parts))
            alike = [p for p in parts if p[:1].isalpha() == parts[at][:1].isalpha() and p.strip()]
            other = choose.choice(choose.choice((ODD, alike or ODD, alike or ODD)))
            parts[at] = choose.choice(("", other, other, other, parts[at] + other))
        yield "".join(parts)


@cache
def forms():
    """A program with loops, branches and products, after the passes that change its form."""
    texts = []

    class Keep:
        @tp.hookimpl
        def tilepass_after_pass(self, step, module):
            if step.name in ("cse", "outline", "choose-tiling", "mark-allocs"):
                texts.append(tp.print_module(module, locations=False))

    for example, sizes in ("running_sum", {}), ("linear_gelu", {"inputs": 64, "outputs": 32}):
        tp.Session({}, watchers=[Keep()]).compile(EXAMPLES / f"{example}.py", sizes)
    return list(dict.fromkeys(texts))


def test_tile_text():
    session, accepted = tp.Session({}), 0
    for text in forms():
        for mutant in mutants(text, ROUNDS // 5):
            with suppress(tp.Error):
                module = session.parse(mutant)
                accepted += 1
                assert str(session.parse(str(module))) == str(module)
    assert accepted, "the mutants are too wild to reach the verifier's end"


@pytest.mark.parametrize("text", ["f32[rows, 64]", "UB f16[min(4, n - i) // 2, 16] by [32, 1]"])
def test_type_strings(text):
    refused = 0
    for mutant in mutants(text):
        try:
            tp.parse_type(mutant)
            tp.kernel(x=mutant)(lambda x: x)
        except tp.Error:
            refused += 1
    assert refused > ROUNDS // 2


def settings_files():
    profile = tp.Plugins().get("targets", "dav_2201").read_text()
    yield "config", "a.toml", CONFIGURATION
    yield "target", "a.toml", re.sub(r"#.*", "", profile)
    yield "target", "a.ini", PLATFORM


@pytest.mark.parametrize(
    ("argument", "name", "text"), list(settings_files()), ids=["config", "profile", "ini"]
)
def test_settings(argument, name, text, tmp_path):
    path, module, refused = tmp_path / name, tp.Session({}).parse(forms()[0]), 0

    def read(text):
        Path(path).write_text(text)
        session = tp.Session(**{"config": {}, argument: path})
        session.passes(module, session.target())

    read(text)
    for mutant in mutants(text):
        try:
            read(mutant)
        except tp.Error as error:
            refused += 1
            assert error.exit_status == 1, mutant
    assert refused > ROUNDS // 4
