"""`tune` writes a configuration that gives the cycles that it reports."""

from pathlib import Path

from tests.environments import EXAMPLES

PLUGIN = '''
import attrs
import tilepass as tp
from tilepass_plugins.dialects import tensor

@attrs.frozen
class Waste(tp.Pass):
    """Negates each result back and forth, least of all at rounds = 2."""
    name = "waste"
    rounds: int = attrs.field(default=9, metadata={"tune": (0, 2, 5)})

    def run(self, module, context):
        end = module.entry.body.terminator
        (value,), build = end.operands, context.rewriter.before(end)
        for _ in range(8 * abs(self.rounds - 2)):
            value = build(tensor.neg, value)
        context.rewriter.set_operands(end, [value])
'''
ADD = EXAMPLES / "add.py", "--size", "rows=64", "--size", "cols=512", "--cores", 2


def configure():
    Path("waste.py").write_text(PLUGIN)
    Path("tilepass.toml").write_text(
        'plugins.paths = ["waste.py"]\n'
        'pipeline.insert = [{ pass = "waste", before = "partition" }]\n'
    )


def test_the_winner_replays_from_another_folder(tilepass):
    configure()
    tuned = tilepass("tune", *ADD, "-o", "out/best.toml", "--check", "--json").json
    assert tuned["options"]["waste"] == {"rounds": 2}
    assert tuned["cycles"] < tuned["baseline_cycles"]
    again = tilepass("run", *ADD[:-2], "--config", "out/best.toml", "--json").json
    assert again["cycles"] == tuned["cycles"]


def test_given_values_are_searched_in_processes(tilepass):
    configure()
    tuned = tilepass("tune", *ADD, "--option", "waste.rounds=7,3", "--jobs", 2, "--json").json
    assert (tuned["options"], tuned["trials"]) == ({"waste": {"rounds": 3}}, 2)


def test_a_misspelt_option_is_named(tilepass):
    configure()
    done = tilepass("tune", *ADD, "--option", "waste.round=1")
    assert (done.status, "did you mean 'waste.rounds'" in done.err) == (1, True)


def test_a_value_of_the_wrong_type_is_refused_before_the_search(tilepass):
    configure()
    done = tilepass("tune", *ADD, "--option", 'waste.rounds=1,"two"')
    assert (done.status, "rounds" in done.err, Path("tuned.toml").exists()) == (1, True, False)


def test_ctrl_c_keeps_the_best_so_far(tilepass):
    configure()
    stop = "        if self.rounds == 5:\n            raise KeyboardInterrupt\n        end ="
    Path("waste.py").write_text(PLUGIN.replace("        end =", stop))
    done = tilepass("tune", *ADD, "--option", "waste.rounds=3,5,2")
    assert done.status == 130
    assert "rounds = 3" in Path("tuned.toml").read_text()
