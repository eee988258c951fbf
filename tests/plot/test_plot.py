import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxll
from jaxll import Math, Replay, plot
from tests.results.examples import AWKWARD, from_regret, own_metrics, study


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(autouse=True)
def headless():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def colours(ax):
    return {line.get_label(): line.get_color() for line in ax.lines}


def grid(*learners):
    regret = np.random.default_rng(0).random((len(learners), 2, 3, 4, 20))
    axes = (("learner", learners), ("env.gap", (0.1, 0.2)), ("env.tau", (2, 30, 60)))
    return from_regret(regret, axes=axes)


def captions(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def one_learner():
    return study().select(learner="=1+1", gap=0.1)


def test_regret_draws_means_bands_and_bounds(ax):
    result = study().select(gap=0.2)
    assert plot.regret(result, confidence=0.8, bounds={"2t": lambda t: 2 * t}, ax=ax) is ax
    mean = result.mean(confidence=0.8)
    np.testing.assert_array_equal(ax.lines[2].get_xydata().T, [result.save_at, mean.value[2]])
    band = ax.collections[2].get_paths()[0].vertices[:, 1]
    assert set(band) == {*mean.low[2], *mean.high[2]}
    assert ax.lines[3].get_ydata().tolist() == [4, 8, 16, 32, 64]
    assert captions(ax) == ["=1+1", "a_b & 50%", r"\$x\$", "2t"]
    assert ax.get_xlabel() == "task"


def test_series_differ_without_colour_across_calls(ax):
    plot.regret({"first": one_learner()}, spread=1.0, ax=ax)
    plot.regret({"second": one_learner().quantile(0.5)}, ax=ax)
    assert len({line.get_linestyle() for line in ax.lines}) == 2
    assert len({line.get_color() for line in ax.lines}) == 2
    spread = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (spread.min(), spread.max()) == (1, 35)


def test_split_adds_up_and_shows_negative_parts_on_a_log_axis(ax):
    plot.split(study().select(learner=["=1+1"], gap=0.1), log_y=True, ax=ax)
    total, meta, within = (line.get_ydata() for line in ax.lines)
    np.testing.assert_array_equal(total, meta + within)
    assert captions(ax) == ["total", "meta", "within-task"]
    assert ax.get_yscale() == "symlog" and ax.get_ylim()[0] < meta.min() < 0


def test_weights_of_a_result(ax):
    result = one_learner()
    plot.weights(result, ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), result.meta_weights[..., 1].mean(0))
    assert [caption.strip() for caption in captions(ax)] == ["_pca", "größe"]
    rows = plot.weights(result, as_heatmap=True, ax=Figure().add_subplot())
    np.testing.assert_allclose(rows.collections[0].get_array(), result.meta_weights.mean(0).T)


def test_weights_of_a_long_replay(ax):
    played = Replay(weights=np.tile([0.1, 0.6, 0.05, 0.25], (5000, 1)), regret=np.zeros(5000))
    plot.weights(played, names=["a", "b", "c", "d"], top=2, ax=ax)
    assert captions(ax) == ["b", "d", "other 2"]
    np.testing.assert_allclose([line.get_ydata()[-1] for line in ax.lines], [0.6, 0.25, 0.15])
    assert len(ax.lines[0].get_xdata()) == 2000


def test_weights_of_a_lifelong_replay(ax):
    within = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3, 2))
    within[1, 2] = 0  # the second task is short
    regrets = dict.fromkeys(("regret", "meta_regret", "within_regret"), np.ones(2))
    played = Replay(weights=within, meta_weights=np.array([[0.5, 0.5], [0.2, 0.8]]), **regrets)
    assert plot.weights(played, ax=ax).lines[1].get_xydata().tolist() == [[1, 0.5], [2, 0.8]]
    inner = plot.weights(played, representation=1, ax=Figure().add_subplot()).lines[3]
    np.testing.assert_allclose(inner.get_xdata(), np.arange(1, 6) / 3)
    np.testing.assert_allclose(inner.get_ydata(), within[:, :, 1, 3].ravel()[:5])
    assert plot.split(played, ax=Figure().add_subplot()).get_xlabel() == "task"


def test_sweep_sorts_its_points_with_their_bounds(ax):
    plot.sweep(study().select(gap=[0.2, 0.1]), bounds={"bound": [2, 1]}, ax=ax)
    assert ax.lines[1].get_xydata().tolist() == [[0.1, 1020], [0.2, 1120]]
    assert ax.lines[3].get_xydata().tolist() == [[0.1, 1], [0.2, 2]]
    assert ax.collections[1].get_segments()[0][:, 1] == pytest.approx([999.46, 1040.54], abs=0.01)


def test_heatmap_orientation_and_scale(ax):
    plot.heatmap(study(), "meta_regret", x="learner", ax=ax)
    assert ax.images[0].get_array().tolist() == [[-95, 155, 405], [-70, 180, 430]]
    assert ax.images[0].get_clim() == (-430, 430)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("learner", "env.gap")


def test_differences_fill_only_clear_markers(ax):
    regret = np.array([[0, 0, 0], [-1, 0, 2], [10, 10.1, 10.2]])[..., None]
    plot.differences(from_regret(regret, axes=(("learner", "abc"),)), baseline="a", ax=ax)
    _, filled, hollow = ax.lines
    np.testing.assert_allclose(filled.get_xydata(), [[10.1, 1]])
    np.testing.assert_allclose(hollow.get_xydata(), [[1 / 3, 0]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b - a", "c - a"]


def test_new_axes_fit_a_column_and_change_no_settings():
    before = dict(mpl.rcParams)
    names = (*AWKWARD, r"$\broken{$", "a rather long name for a learner")
    figure = plot.regret(from_regret(np.ones((5, 1, 3)), axes=(("learner", names),))).figure
    figure.canvas.draw()
    legend = figure.axes[0].get_legend().get_window_extent()
    assert figure.get_figwidth() == 3.4
    assert legend.x1 <= figure.bbox.x1 and legend.y1 <= figure.bbox.y1
    assert dict(mpl.rcParams) == before


def test_facets_put_each_cell_in_its_panel(tmp_path):
    result, labels = grid("a", "b"), {"tau": Math(r"\tau^*"), "b": "$b$", "round": "day"}
    figure = plot.regret(
        {"": result, "base": result.select(learner="a", gap=0.1, tau=[30])},
        row="gap",
        col="tau",
        labels=labels,
        bounds=lambda panel: {"bound": panel["env.tau"]},
    )
    middle = figure.axes[4]
    assert (middle.get_title(), middle.get_xlabel()) == (r"gap = 0.2, $\tau^*$ = 30", "day")
    assert [len(ax.lines) for ax in figure.axes] == [3, 4, 3] * 2
    np.testing.assert_allclose(middle.lines[1].get_ydata(), result.regret[1, 1, 1].mean(0))
    assert set(middle.lines[3].get_ydata()) == {30}
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["a", r"\$b\$", "bound", "base"]
    figure.savefig(tmp_path / "figure.pdf")
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()


def test_sweep_facets_over_instances_on_given_axes():
    result, panels = grid("a", "b"), Figure().subplots(1, 2)
    assert plot.sweep(result, col="learner", over="tau", ax=panels) is panels[0].figure
    means = result.regret[1, ..., -1].mean(-1)
    np.testing.assert_allclose(panels[1].lines[0].get_ydata(), means.mean(-1))
    ends = [segment[1, 1] for segment in panels[1].collections[0].get_segments()]
    np.testing.assert_allclose(ends, result.mean(over="tau").final.high[1])


def test_a_learner_keeps_its_colour():
    result = grid("a", "b", "c").select(gap=0.1)
    usual = colours(plot.regret(result.select(tau=2)))
    assert len(set(usual.values())) == 3
    assert all(colours(ax) == usual for ax in plot.regret(result, col="tau").axes)
    part = result.select(learner=["c", "b"])
    assert colours(plot.sweep(part)).items() < usual.items()
    alone = plot.regret(part.mean().select(learner="c", tau=2))
    assert alone.lines[0].get_color() == usual["c"]
    lines = plot.regret(part).lines
    assert [line.get_color() for line in lines] == [usual["c"]] * 3 + [usual["b"]] * 3
    assert [line.get_linestyle() == "-" for line in lines] == [True, False, False] * 2
    left, right = Figure().subplots(1, 2)
    plot.sweep(result, ax=left)
    plot.sweep(grid("new", "a").select(gap=0.1), ax=right)
    assert colours(right)["a"] == usual["a"] and colours(right)["new"] not in usual.values()


@pytest.mark.parametrize("kept", ["c", ["c", "b"]])
def test_a_saved_selection_keeps_its_colours(tmp_path, kept):
    result = grid("a", "b", "c").select(gap=0.1, tau=2)
    result.select(learner=kept).save(tmp_path / "part.npz")
    first = plot.regret(jaxll.load(tmp_path / "part.npz")).lines[0]
    assert first.get_color() == colours(plot.regret(result))["c"]


def test_panels_of_other_things_take_no_colour_from_the_learners():
    result, panels = study().select(gap=0.1), Figure().subplots(1, 4)
    plot.split(one_learner(), ax=panels[0])
    plot.weights(one_learner(), ax=panels[1])
    plot.regret(study().select(learner="$x$"), ax=panels[2])
    assert colours(plot.regret(result, ax=panels[3])) == colours(plot.regret(result))


def test_a_swept_value_keeps_its_colour_across_panels():
    result = from_regret(np.ones((3, 1, 2)), axes=(("learner.rate", (1, 2, 4)),))
    panels = Figure().subplots(1, 3)
    for ax, rates in zip(panels, ([1, 2, 4], [2, 4], [4]), strict=True):
        assert (
            colours(plot.regret(result.select(rate=rates), ax=ax)).items()
            <= colours(panels[0]).items()
        )
    assert len(set(colours(panels[0]).values())) == 3


@pytest.mark.parametrize("count", [4, 40])
def test_an_expert_keeps_its_colour_across_panels(count):
    panels = Figure().subplots(1, 2)
    for ax, heavy in zip(panels, ([0, 1, -1], [1, -2, -1]), strict=True):
        weights = np.zeros((5, count))
        weights[:, heavy] = 1 / 3
        plot.weights(Replay(weights=weights, regret=np.zeros(5)), top=3, ax=ax)
    both = {*colours(panels[0]).items(), *colours(panels[1]).items()}
    assert len(both) == len({colour for _, colour in both}) == 5  # four experts, and the others


def test_an_expert_has_one_colour_in_every_kind_of_figure():
    result = one_learner()
    assert colours(plot.regret(result, "meta_weights")) == colours(plot.weights(result))
    frame = pd.DataFrame({"y": [2.0, 2.5, 2], "far": [9.0, 9, 9], "near": [2.5, 3.0, 2]})
    combined = jaxll.data.combine(
        jaxll.learners.MLPoly(), jaxll.data.read_forecasts(frame, target="y")
    )
    assert colours(plot.weights(combined)).items() < colours(plot.cumulative_loss(combined)).items()


@pytest.mark.parametrize("draw", [plot.heatmap, plot.differences])
def test_thirty_long_names_neither_touch_nor_leave_the_figure(draw):
    result = grid(*(f"a learner with a long name, number {n}" for n in range(31))).select(gap=0.1)
    if draw is plot.differences:
        result = result.select(tau=2).differences(baseline=result.axes["learner"][0])
    ax = draw(result)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert len(boxes) >= 30 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert min(box.x0 for box in boxes) >= 0 and ax.bbox.width > ax.figure.dpi


def test_no_figure_hides_a_nan_or_a_missing_interval():
    result = grid("a", "b", "c").select(gap=0.1)
    result.regret[0, 1, 2, 5:], result.regret[1] = np.nan, 1
    for ax in (plot.regret(result.select(tau=30)), plot.sweep(result)):
        assert ax.texts[0].get_text() == "NaN: a\nno interval: b"
    assert not plot.regret(result.select(learner="c")).texts
    assert plot.heatmap(result).texts[1].get_text() == "NaN"
    assert plot.differences(result).get_yticklabels()[1].get_text() == "a - b, tau = 30 (NaN)"
    assert (
        plot.heatmap(from_regret(np.full((9, 2, 1, 1), np.nan))).get_title("right") == "grey: NaN"
    )
    played = Replay(weights=np.array([[0.5, 0.5], [np.nan, 1]]), regret=np.zeros(2))
    assert plot.weights(played, top=1).texts[0].get_text() == "NaN: 0"


def test_a_metric_with_axes_of_its_own():
    figure = plot.regret(own_metrics().select(learner="b"), "a/b", col="index0")
    assert figure.axes[1].lines[2].get_ydata().tolist() == [96, 102, 108, 114]
    played = Replay(weights=np.ones((3, 2)), regret=np.zeros(3), metrics={"m": np.eye(3, 2)})
    assert plot.regret(played, "m").lines[1].get_xydata().tolist() == [[1, 0], [2, 1], [3, 0]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.split(study()), "select"),
        (lambda ax: plot.regret(study(), row="gap", col="env.gap"), "both name env.gap"),
        (lambda ax: plot.regret(study(), col="gap", ax=ax), "2 panels, but ax holds 1"),
        (lambda ax: plot.regret(study().mean(), over="gap"), "estimated already"),
        (lambda ax: plot.sweep(study(), x="gap", col="gap"), "both x and a facet"),
        (lambda ax: plot.regret(from_regret(np.ones((121, 2, 2))), row="axis0"), "limit of 120"),
        (lambda ax: plot.weights(study()), "select"),
        (lambda ax: plot.weights(from_regret(np.ones((2, 2)))), "record="),
        (lambda ax: plot.heatmap(one_learner()), "needs two axes"),
        (lambda ax: plot.sweep(one_learner()), "needs a result with an axis"),
        (lambda ax: plot.regret(from_regret(np.ones((41, 2, 2)))), "41 series"),
        (lambda ax: plot.regret(one_learner(), bounds={"B": np.inf}, ax=ax), "nowhere finite"),
        (lambda ax: plot.regret(one_learner(), bounds={"B": [1, 2]}, ax=ax), "there are 5 points"),
    ],
)
def test_refusals(draw, message, ax):
    with pytest.raises(ValueError, match=message):
        draw(ax)


def test_the_time_axis_says_so_if_any_pair_differs_in_its_saves():
    points, axes = np.array([[1, 2], [10, 20]]), (("num_rounds", (2, 20)),)
    result = from_regret(np.ones((2, 3, 2)), save_at=points, axes=axes)
    ax = plot.regret({"gap": result.differences(), "mean": result.mean()})
    assert ax.get_xlabel() == "round of the first in each pair"


def test_twelve_rounds_have_no_tick_between_two_rounds():
    assert not (plot.regret(from_regret(np.ones((1, 12)))).get_xticks() % 1).any()
