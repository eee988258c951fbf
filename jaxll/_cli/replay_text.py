"""A report of `jaxll replay`, as it reads in a terminal."""

from collections.abc import Sequence
from typing import Any

from jaxll._results.text import one_line

Report = dict[str, Any]

_SHOWN_EXPERTS = 10
_SHOWN_FORECASTS = 48
_RIVALS = ("uniform", "best expert", "best convex")


def as_text(report: Report) -> str:
    if "series" in report:
        return "\n".join(_of_series(report))
    parts = [_headline(report), _experts(report), _rivals(report), _forecasts(report)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _headline(report: Report) -> list[str]:
    lines = [
        f"{report['learner']} on {report['rounds']:,} rounds",
        f"regret {report['regret']:.6g}",
    ]
    if "tasks" in report:
        lines[0] += f" in {report['tasks']:,} tasks"
        lines[1] += f" = meta {report['meta_regret']:.6g} + within {report['within_regret']:.6g}"
    if report.get("mean_loss") is not None:
        lines.append(_mean_loss(report))
    for name, value in report.get("metrics", {}).items():
        shown = value if isinstance(value, list) else _number(value, "is not finite")
        lines.append(f"{one_line(name)} {shown}")
    return lines


def _mean_loss(report: Report) -> str:
    return (
        f"mean {report['loss']} loss of the combined forecast {report['mean_loss']:.6g} "
        f"({'cutoffs, ' * report['cutoffs']}delay {report['delay']}, block {report['block']})"
    )


def _experts(report: Report) -> list[str]:
    """An expert that slept is set beside the learner on the same rounds."""
    weights, counts = report["last_weights"], report["awake_rounds"]
    top = sorted(range(len(weights)), key=lambda j: -weights[j])[:_SHOWN_EXPERTS]
    rows = [["representation" if "tasks" in report else "expert", "last weight", "mean loss"]]
    has_sleepers = min(counts) < report["rounds"]
    rows[0] += ["rounds", "learner's on those"] * has_sleepers
    for j in top:
        mean = _number(report["mean_losses"][j], "never awake")
        rows.append([report["experts"][j], f"{weights[j]:.4f}", mean])
        rows[-1] += [f"{counts[j]:,}", _number(report["learner_mean_losses"][j])] * has_sleepers
    hidden = len(weights) - len(top)
    return _aligned(rows) + [f"and {hidden:,} more with less weight"] * bool(hidden)


def _rivals(report: Report) -> list[str]:
    if "summary" not in report:
        return []
    rows = [["compared with", "mean loss", "combined less that", "95% interval", "p"]]
    for name in _RIVALS:
        row = report["summary"][name]
        caption = f"{name} ({report['best_expert']})" if name == "best expert" else name
        interval = "-" if row["low"] is None else f"{row['low']:.3g} to {row['high']:.3g}"
        p_value = "-" if row["p_value"] is None else f"{row['p_value']:.2g}"
        rows.append([caption, *map(_number, (row["mean_loss"], row["difference"])), interval])
        rows[-1].append(p_value)
    return _aligned(rows)


def _forecasts(report: Report) -> list[str]:
    ahead = report.get("forecasts")
    if not ahead:
        return []
    rows = [[" ".join(row["labels"]), f"{row['forecast']:.8g}"] for row in ahead[:_SHOWN_FORECASTS]]
    hidden = len(ahead) - len(rows)
    more = [f"and {hidden:,} more; --save-forecast writes all"] * bool(hidden)
    return _aligned([["still to come", "forecast"], *rows]) + more


def _of_series(report: Report) -> list[str]:
    count = len(report["series"])
    lines = [
        f"{report['learner']} on {report['rounds']:,} rounds in {count:,} series",
        _mean_loss(report),
        f"mean {report['loss']} loss of the plain mean {report['uniform_mean_loss']:.6g}",
        f"ahead of the plain mean in {report['series_ahead_of_uniform']:,} of {count:,} series",
    ]
    if ahead := sum(len(one["forecasts"]) for one in report["series"].values()):
        lines.append(f"forecasts of rows still to come: {ahead:,}; --save-forecast writes them")
    return lines


def _number(value: float | None, absent: str = "-") -> str:
    return absent if value is None else f"{value:.6g}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names to the left, and numbers to the right."""
    from jaxll._results.tables import TextTable

    return TextTable(rows[0], rows[1:], 1, "").plain().splitlines()
