"""`jaxll demo`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxll
from jaxll._cli import output, report
from jaxll._cli.run import Cache, Overwrite, use_cache

_DEFAULT_FILE = Path("jaxll-demo.png")
_FIRST_PASS = 45  # the pairs of digits; later tasks repeat them with new draws
_CAPTIONS = {"transfer": "transfer_lifelong()", "alone": "each task alone"}
_FIELDS = ("regret", "meta_regret", "within_regret", "pseudo_regret")


def demo(
    seeds: Annotated[int, typer.Option(min=1, help="Independent runs of each learner.")] = 8,
    out: Annotated[Path, typer.Option(help="The figure to write.")] = _DEFAULT_FILE,
    overwrite: Overwrite = False,
    cache: Cache = None,
) -> None:
    """Learn across tasks on handwritten digits, beside learning each task alone."""
    if out.suffix.lower() not in (".png", ".pdf", ".svg") or out.is_dir():
        raise ValueError(f"--out must name a .png, .pdf or .svg file, got {out}")
    output.claim(out.parent, [out.name], overwrite=overwrite or out == _DEFAULT_FILE)
    use_cache(cache)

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
    saves = [1, *range(5, env.num_tasks + 1, 5)]
    result = jaxll.run(learners, env, key=0, seeds=seeds, save_at=saves)

    print(f"\nRegret after the last task\n{result._table(_FIELDS, 0.95).plain()}")
    print(f"\nPaired by seed\n{result.differences(baseline='alone')!r}")
    print(f"\n{_summary(result)}")
    print(f"\n{report.throughput(result)}", flush=True)
    verb = "Replaced" if out.exists() else "Wrote"
    out.parent.mkdir(parents=True, exist_ok=True)
    _draw(result, out)
    print(f"{verb} {out}")


def _summary(result: "jaxll.Result") -> str:
    ours, alone = (result.select(learner=name).mean().value for name in ("transfer", "alone"))
    first, last = (ours / alone)[[list(result.save_at).index(_FIRST_PASS), -1]]
    return (
        f"Transfer has {last:.2f} of the regret of learning each task alone, and "
        f"{first:.2f}\nover the first {_FIRST_PASS} tasks, none of which repeats."
    )


def _draw(result: "jaxll.Result", path: Path) -> None:
    from matplotlib.figure import Figure

    from jaxll.plot._style import for_paper, save_figure

    figure = Figure(figsize=(6.0, 3.4), dpi=160, layout="constrained")
    ax = jaxll.plot.regret(result, labels=_CAPTIONS, ax=for_paper(figure.subplots()))
    ax.axvline(_FIRST_PASS, color="grey", linestyle=":", linewidth=0.8)
    ax.annotate(
        "pairs of digits start to recur",
        (_FIRST_PASS, 0),
        xycoords=("data", "axes fraction"),
        xytext=(4, 5),
        textcoords="offset points",
        fontsize=8,
        color="grey",
    )
    ax.set_title("Each task is to tell two handwritten digits apart", fontsize=9)
    save_figure(figure, path)
