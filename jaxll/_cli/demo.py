"""The work of `jaxll demo`."""

from pathlib import Path

import jaxll
from jaxll._cli.report import throughput
from jaxll.plot._style import figure_for_file, save_figure

_FIRST_PASS = 45  # the pairs of digits; later tasks repeat them with new draws
_CAPTIONS = {"transfer": "transfer_lifelong()", "alone": "each task alone"}
_FIELDS = ("regret", "meta_regret", "within_regret", "pseudo_regret")


def compare(seeds: int) -> jaxll.Result:
    env = jaxll.datasets.digits()
    num_representations, num_hypotheses = env.space.loss_shape
    print(
        f"Handwritten digits: {env.num_tasks} tasks of {env.num_rounds} rounds, "
        f"{num_representations} representations of {num_hypotheses} hypotheses, {seeds:,} seeds.",
        flush=True,
    )
    learners = {
        "transfer": jaxll.learners.transfer_lifelong(),
        "alone": jaxll.learners.Alone(jaxll.learners.adaptive_lifelong()),
    }
    saves = [1, *range(5, env.num_tasks + 1, 5)]  # type: ignore[operator]
    result = jaxll.run(learners, env, key=0, seeds=seeds, save_at=saves)

    print(f"\nRegret after the last task\n{result._table(_FIELDS, 0.95).plain()}")
    print(f"\nPaired by seed\n{result.differences(baseline='alone')!r}")
    ours, alone = result.mean().value
    first, last = (ours / alone)[[saves.index(_FIRST_PASS), -1]]
    print(f"\nTransfer has {last:.2f} of the regret of learning each task alone, and {first:.2f}")
    print(f"over the first {_FIRST_PASS} tasks, none of which repeats.")
    print(f"\n{throughput(result)}", flush=True)
    return result


def draw(result: jaxll.Result, path: Path) -> None:
    figure, (ax,) = figure_for_file((6.0, 3.4))
    jaxll.plot.regret(result, labels=_CAPTIONS, ax=ax)
    ax.axvline(_FIRST_PASS, color="grey", linestyle=":", linewidth=0.8)
    # The x is in tasks, and the y a share of the height.
    place = ax.get_xaxis_transform()
    ax.text(_FIRST_PASS, 0.03, " pairs of digits start to recur", transform=place, c="grey", size=8)
    ax.set_title("Each task is to tell two handwritten digits apart", fontsize=9)
    verb = "Replaced" if path.exists() else "Wrote"
    save_figure(figure, path)
    print(f"{verb} {path}")
