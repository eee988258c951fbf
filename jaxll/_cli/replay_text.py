"""A report of `jaxll replay`, as it reads in a terminal."""

from typing import Any

from jaxll._results.tables import TextTable
from jaxll._results.text import one_line

Report = dict[str, Any]

_SHOWN_EXPERTS = 10
_RIVALS = ("uniform", "best expert", "best convex")


def as_text(report: Report) -> str:
    parts = [_headline(report)]
    if "series" not in report:
        parts += [_experts(report), _rivals(report), _forecasts(report.get("forecasts", []))]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _headline(report: Report) -> list[str]:
    lines = ["{learner} on {rounds:,} rounds"] + ["regret {regret:.6g}"] * ("regret" in report)
    if "tasks" in report:
        lines[0] += " in {tasks:,} tasks"
        lines[1] += " = meta {meta_regret:.6g} + within {within_regret:.6g}"
    if report.get("mean_loss") is not None:
        timing = "cutoffs, " * report["cutoffs"] + "delay {delay}, block {block}"
        lines.append("mean {loss} loss of the combined forecast {mean_loss:.6g} " + f"({timing})")
    if series := report.get("series", {}):
        lines[0] += " in {count:,} series"
        lines.append("mean {loss} loss of the plain mean {uniform_mean_loss:.6g}")
        lines.append("ahead of the plain mean in {series_ahead_of_uniform:,} of {count:,} series")
    if ahead := sum(len(one["forecasts"]) for one in series.values()):
        lines.append(f"forecasts of rows still to come: {ahead:,}; --save-forecast writes them")
    return [line.format(**report, count=len(series)) for line in lines] + [
        f"{one_line(name)} {value if isinstance(value, list) else _number(value, 'is not finite')}"
        for name, value in report.get("metrics", {}).items()
    ]


def _experts(report: Report) -> list[str]:
    """An expert that slept is set beside the learner on the same rounds."""
    weights, counts = report["last_weights"], report["awake_rounds"]
    header = ["representation" if "tasks" in report else "expert", "last weight", "mean loss"]
    header += ["rounds", "learner's on those"] * (min(counts) < report["rounds"])
    rows = []
    for j in sorted(range(len(weights)), key=lambda j: -weights[j]):
        mean, own = report["mean_losses"][j], _number(report["learner_mean_losses"][j])
        row = [report["experts"][j], f"{weights[j]:.4f}", _number(mean, "never awake")]
        rows.append([*row, f"{counts[j]:,}", own][: len(header)])
    return _table(header, rows, _SHOWN_EXPERTS, " with less weight")


def _rivals(report: Report) -> list[str]:
    rows = []
    for name in _RIVALS if "summary" in report else ():
        row = report["summary"][name]
        caption = f"{name} ({report['best_expert']})" if name == "best expert" else name
        test = ["-", "-"]
        if row["p_value"] is not None:
            test = [f"{row['low']:.3g} to {row['high']:.3g}", f"{row['p_value']:.2g}"]
        rows.append([caption, _number(row["mean_loss"]), _number(row["difference"]), *test])
    return _table(["compared with", "mean loss", "combined less that", "95% interval", "p"], rows)


def _forecasts(ahead: list[Report]) -> list[str]:
    rows = [[" ".join(row["labels"]), f"{row['forecast']:.8g}"] for row in ahead]
    return _table(["still to come", "forecast"], rows, more="; --save-forecast writes all")


def _number(value: float | None, absent: str = "-") -> str:
    return absent if value is None else f"{value:.6g}"


def _table(header: list[str], rows: list[list[str]], limit: int = 48, more: str = "") -> list[str]:
    """Align the first rows, and count the others."""
    lines = TextTable(header, rows[:limit], 1, "").plain().splitlines() if rows else []
    return lines + [f"and {len(rows) - limit:,} more{more}"] * (len(rows) > limit)
