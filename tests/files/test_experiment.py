import functools
import inspect
import sys
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest

import jaxll
from jaxll import envs, learners
from jaxll._experiments import experiment
from jaxll._experiments.catalogue import built_ins
from jaxll._experiments.experiment import read_experiment
from jaxll._experiments.imports import Origin
from jaxll._experiments.names import Place, make, make_learner
from jaxll._study.grid.cells import make_grid

VERSION_1 = Path(__file__).parent / "fixtures" / "experiment-v1.toml"
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
BASE = 'seeds = 2\nlearner = "squint"\nenv = "bernoulli([0.3, 0.5])"\nnum_rounds = 5\n'


def grid_of(path):
    arguments = read_experiment(path).build()
    options = {key: arguments.get(key) for key in ("num_rounds", "num_tasks", "save_at")}
    return make_grid(arguments["learner"], arguments["env"], arguments.get("sweep"), options)


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return tmp_path / "study.toml"

    return write


def test_version_1_means_what_it_did():
    arguments = read_experiment(VERSION_1).build()
    plain = {"key": 7, "seeds": 12, "num_rounds": 20, "save_at": [1, 2, 4], "confidence": 0.9}
    assert {key: arguments[key] for key in plain} == plain
    assert arguments["record"] == ["meta_weights"]
    grid = grid_of(VERSION_1)
    assert list(grid.axes.items()) == [
        ("learner", ("Algorithm 5", "Größe €")),
        ("env.env.gap", (0.1, 0.2, 0.3)),
        ("learner.within", ("squint", "hedge(rate=2)")),
    ]
    last = grid.cells[-1]
    assert eqx.tree_equal(last.learner, learners.Lifelong(learners.Hedge(0.5), learners.Hedge(2)))
    inner = envs.sca_lifelong(num_tasks=4, num_representations=2, num_hypotheses=3, gap=0.3)
    assert eqx.tree_equal(last.env, envs.Perturbed(inner, "uniform", epsilon=0.01))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_are_valid(path):
    assert grid_of(path).cells


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    text = VERSION_1.read_text("utf-8").replace("num_rounds", "Num-Rounds")
    (tmp_path / "saved.toml").write_text(text, encoding=encoding, newline=newline)
    assert read_experiment(tmp_path / "saved.toml").table == read_experiment(VERSION_1).table


def test_keys_are_arguments_of_run():
    not_in_files = {"learner", "env", "state", "shard", "same_code", "devices", "progress"}
    assert set(experiment._RUN_KEYS) == set(inspect.signature(jaxll.run).parameters) - not_in_files


def test_every_public_class_can_be_named():
    for module, kind, base in (
        (learners, "learner", jaxll.Learner),
        (envs, "environment", jaxll.Environment),
    ):
        classes = [getattr(module, name) for name in module.__all__]
        classes = {one for one in classes if inspect.isclass(one) and issubclass(one, base)}
        assert classes and classes <= set(built_ins(kind).values())
    assert {"algorithm5", "adaptive-lifelong", "decreasing-hedge"} <= set(built_ins("learner"))
    assert {"digits", "weather", "sca", "from-examples", "supervised"} <= set(
        built_ins("environment")
    )
    assert "squint-weight" not in built_ins("learner")


@pytest.mark.parametrize(
    "description",
    [
        "Lifelong(DecreasingHedge(3), Squint(), meta_update='round')",
        "lifelong(decreasing-hedge(scale=3), squint, meta_update=round)",
        {
            "Type": "LIFELONG",
            "meta": "decreasing_hedge(3)",
            "within": "squint",
            "Meta-Update": "round",
        },
        {
            "type": "jaxll.learners:Lifelong(DecreasingHedge(3), learners.Squint)",
            "meta_update": "round",
        },
    ],
)
def test_spellings_of_one_learner(description):
    expected = learners.Lifelong(
        learners.DecreasingHedge(3), learners.Squint(), meta_update="round"
    )
    assert eqx.tree_equal(make_learner(description), expected)


def test_own_learner_and_data_beside_the_file(tmp_path, written):
    (tmp_path / "my_rules.py").write_text(
        "import jaxll\ndef slow(rate): return jaxll.learners.Hedge(rate / 10)\n"
    )
    (tmp_path / "losses.csv").write_text("a;b\n0,5;4\n2;0\n")
    path, before = (
        written(
            'seeds = 1\nlearners = ["squint", {type = "my_rules:slow", rate = 5, label = "mine"}]\n'
            'checkpoint = "kept"\n[env]\nfile = "losses.csv"\nrescale = true\n'
        ),
        list(sys.path),
    )
    with pytest.warns(UserWarning, match="rescaled"):
        arguments = read_experiment(path).build()
    assert list(arguments["learner"]) == ["squint", "mine"]
    assert arguments["learner"]["mine"].rate == 0.5
    np.testing.assert_array_equal(arguments["env"].losses, [[0.125, 1], [0.5, 0]])
    assert arguments["checkpoint"] == tmp_path / "kept"
    assert sys.path == before


def test_sweeps_and_labels_ignore_case_and_hyphens(written):
    grid = grid_of(
        written(
            'seeds = 2\nnum_rounds = 5\nenv = "sca(gap=0.1)"\n'
            'learners = [{Type = "hedge", Label = "mine"}, {Type = "squint"}]\n'
            "[Sweep]\nEnv.Num-Experts = {LinSpace = [2, 3, 2]}\n"
        )
    )
    assert list(grid.axes.items()) == [
        ("learner", ("mine", "squint")),
        ("env.num_experts", (2, 3)),
    ]


def test_a_swept_horizon_reaches_the_environment(written):
    grid = grid_of(
        written(
            'seeds = 2\nlearner = "fixed-share(rate=1)"\n'
            'envs.small = "sca(num_experts=2, gap=0.1)"\n'
            '[sweep]\nnum_rounds = {geomspace = [10, 40, 3]}\n"learner.share" = {low = 0.01}\n'
        )
    )
    assert list(grid.axes.values()) == [
        ("small",),
        (10, 20, 40),
        ("low",),
    ]
    assert [cell.env.num_rounds for cell in grid.cells] == [10, 20, 40]
    assert grid.cells[0].learner.share == 0.01


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "sweeps = 1", "unknown key 'sweeps'; did you mean 'sweep'"),
        (BASE.replace("env", "environment"), "did you mean 'env'"),
        (BASE + "Seeds = 3", "'seeds' is given twice"),
        (BASE + "version = 2\nnovelty = 1", "newer format version 2"),
        (BASE + "key =\xa00", "line 5.*non-breaking space"),
        (BASE + "key = “0”", "line 5.*key = “0”.*curly quotes"),
        (BASE + r'checkpoint = "C:\Users"' + "\n", "line 5.*write paths with /"),
        (BASE + r'checkpoint = "runs\try"', "checkpoint is .*write paths with /"),
        (BASE + "sweep = {num_tasks = [1], NumTasks = [2]}", "num_tasks is given twice"),
        (BASE + "sweep = {env.means = [1], 'env.means' = [2]}", "env.means is given twice"),
        (BASE + "sweep.learner.prior = 1", "sweep.learner.prior must be a list"),
        (BASE + "save_at = {geomspace = [0, 5, 3]}", "ends of one sign"),
        (BASE + 'learners = ["hedge"]', "either learner or learners"),
        (BASE.replace('"squint"', '["hedge", "hedge"]'), "two learners are called 'hedge'"),
        (
            BASE.replace("squint", "sqint"),
            "learner: unknown learner 'sqint'; did you mean 'squint'",
        ),
        (BASE.replace("squint", "lifelong(hedge(rat=1), squint)"), "learner.meta: .*mean 'rate'"),
        (BASE.replace("squint", "hedge(rate=-1)"), "learner: rate is -1"),
        (BASE.replace("squint", "fixed-share"), "FixedShare needs rate, share"),
        (BASE.replace("squint", "hedge(1"), "cannot read"),
        (BASE.replace("squint", "no_such_module:Mine"), "cannot import"),
        (BASE.replace("squint", "jaxll.envs:Bernoulli([0.5, 0.5])"), "must be a jaxll.Learner"),
        ('learner = "squint"\n[env]\ntype = "digits"\nseeds = 2', r"move it from under \[env\]"),
        (BASE + "sweep.learner.prior = {}", "sweep.learner.prior must be a list"),
        (BASE + "save_at = {linspace = [1, inf, 3]}", "finite ends"),
        (BASE + 'record = ["meta_wieghts"]', "did you mean 'meta_weights'"),
        (BASE + 'record.top = "quantile-regret"', "record.top: QuantileRegret needs quantile"),
        (BASE + 'record.top = "squint"', "record.top: unknown metric 'squint'"),
        (BASE + 'record = {type = "dynamic-regret"}', "record takes fields"),
        (BASE + "record = 1", "record takes fields"),
        ("", "learner is missing"),
        (BASE.replace("squint", "hedge(rate=1, rate=2)"), "cannot read"),
    ],
)
def test_mistakes_are_named(written, text, message):
    with pytest.raises(ValueError, match=rf"study\.toml.*{message}"):
        read_experiment(written(text)).build()


def test_a_huge_file_is_refused(written, monkeypatch):
    monkeypatch.setattr(experiment, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="past the limit"):
        read_experiment(written(BASE))


def test_environment_by_name(tmp_path):
    (tmp_path / "losses.csv").write_text("a,b\n0.5,1\n0,0.25\n")
    make_env = functools.partial(make, kind="environment", place=Place("env", Origin(tmp_path)))
    assert make_env({"type": "table", "file": "losses.csv"}).names == ("a", "b")
    assert make_env("bandit(bernoulli([0.1, 0.2]))").feedback == "bandit"


@pytest.mark.parametrize(
    "line",
    [
        "a" + ".a" * 40_000 + " = 1",
        "[" + "'a' . " * 40_000 + "a]",
        "sweep = {" + '"a=".' * 40_000 + "a = 1}",
        "save_at = " + "[" * 1000 + "]" * 1000,
        "sweep = " + "{a = " * 1000 + "1" + "}" * 1000,
        "sweep = " + "{a.b.c.d.e.f = " * 20 + "1" + "}" * 20,
        "sweep.learner.learner = ['" + "alone(" * 150 + "squint" + ")" * 150 + "']",
        "sweep.learner.learner = ['hedge(prior=" + "[" * 1000 + "]" * 1000 + ")']",
    ],
    ids=lambda line: line[:30],
)
def test_deep_nesting_is_refused_at_a_stated_limit(written, line):
    with pytest.raises(ValueError, match="past the limit of 32"):
        read_experiment(written(BASE + line)).build()


def test_strings_comments_and_numbers_are_not_nesting(written):
    noise = "[{." * 50
    text = f"""{BASE}# {noise}
        checkpoint = '''{noise}'{noise}'''
        sweep."learner.rate" = {{"\\"{noise}" = {[0.5] * 50}}}"""
    assert read_experiment(written(text)).build()["sweep"]["learner.rate"] == {
        f'"{noise}': [0.5] * 50
    }


@pytest.mark.parametrize("chain", ["-" * 5000 + "1", "1+" * 5000 + "1", "a." * 5000 + "a"], ids=len)
def test_a_typed_chain_of_operators_is_refused(chain):
    with pytest.raises(ValueError, match="cannot read"):
        make_learner(f"hedge({chain})")
