"""The report's figures, drawn from the counts in a model and an evaluation. No pyplot state is touched."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cwc_spark.analysis.outcomes import calibration_table
from cwc_spark.analysis.plan import plan
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.scorers import Ready
from cwc_spark.fitted.thresholds import NO_SEGMENT, Segment
from cwc_spark.fitted.training import ColumnEffect
from cwc_spark.report.description import point_name
from cwc_spark.report.measurements import promised_coverage, worst_classes

if TYPE_CHECKING:
    from cwc_spark.analysis.evaluation import Evaluation

CLASS_COLOURS = ("#2166ac", "#d6604d")
REVIEW_COLOUR = "#e6b84f"
MOST_SEGMENTS, MOST_CLASSES = 12, 20
_MOST_COLUMNS, _MOST_EFFECTS = 15, 9
_INK = "#222"
_BINS = 40


def figures(spec: ModelSpec, evaluation: Evaluation | None = None) -> dict[str, Figure]:
    """`evaluation` may be an audit."""
    over_time = {"trend": trend(spec, periods)} if (periods := getattr(evaluation, "trend", None)) else {}
    evaluation = evaluation if getattr(evaluation, "labelled", True) else None
    drawn = {"trade_off": trade_off(spec), "coverage": coverage(spec, evaluation), **over_time}
    if spec.training and (columns := spec.training.effects):
        drawn["importance"] = importance(columns[:_MOST_COLUMNS])
        if plotted := [each for each in columns if each.at][:_MOST_EFFECTS]:
            drawn["effects"] = effects(plotted)
    if evaluation and evaluation.reliability:
        drawn["reliability"] = reliability(spec, evaluation.reliability)
    if profile := spec.calibration.profile.sets if spec.calibration.profile else None:
        return drawn | {"set_sizes": set_sizes(evaluation.set_sizes or [] if evaluation else profile.sizes)}
    return {"scores": scores(spec), **drawn, "outcomes": outcomes(spec, evaluation)}


def _axes(height: float = 3.0) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _text(label: object, most: int = 22) -> str:
    """A user's label, short, and never read as mathtext or hidden from a legend."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return "\u200b" + (plain if len(plain) <= most else plain[: most - 1] + "…").replace("$", r"\$")


def _name(spec: ModelSpec, label: int) -> str:
    return _text(spec.classes.labels[label], 16) + ", by amount" * bool(spec.amount and label == 1)


def _percent(share: float, _position: float) -> str:
    return f"{100 * share:.6g}%"


def _legend(figure: Figure, columns: int) -> None:
    figure.legend(loc="outside upper center", ncols=columns, frameon=False)


def scores(spec: ModelSpec) -> Figure:
    figure, axes = _axes()
    cuts, counts = spec.calibration.by_margin
    shares = counts.cumsum(axis=1) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # Each cut twice: the share below it, and the share up to it.
    points, shares = np.repeat(cuts, 2), shares[:, :-1]
    body = points[(shares.max(axis=0) > 0.002) & (shares.min(axis=0) < 0.998)]
    is_plain = not (spec.options.segment or spec.amount)
    limits = [t for t in spec.calibration.segments[0].margins if t is not None and is_plain]
    low, high = np.clip(
        [min([*body, *limits], default=cuts[0]), max([*body, *limits], default=cuts[-1])], -1e100, 1e100
    )
    pad = (high - low) * 0.02 or max(abs(low) * 0.1, 0.1)
    edges = np.linspace(low - pad, high + pad, _BINS + 1)
    for label in (0, 1):
        heights = np.diff(np.interp(edges, points, shares[label], left=0, right=1))
        axes.stairs(
            heights, edges, fill=True, alpha=0.55, color=CLASS_COLOURS[label], label=_text(spec.classes.labels[label])
        )
    if limits:
        t0, t1 = limits
        if t1 <= t0:
            axes.axvspan(t1, t0, color=REVIEW_COLOUR, alpha=0.3, zorder=0, label="ambiguous")
        for name, threshold, leans_right in (("t0", t0, t0 >= t1), ("t1", t1, t0 < t1)):
            axes.axvline(threshold, color="#333", linewidth=1)
            axes.text(
                threshold,
                0.99,
                f"\u00a0{name}\u00a0",
                transform=axes.get_xaxis_transform(),
                va="top",
                ha="left" if leans_right else "right",
            )
    axes.set(
        xlabel="score" if isinstance(spec.scorer, Ready) else "score (log-odds in training)",
        ylabel="share of the class",
    )
    axes.yaxis.set_major_formatter(_percent)
    _legend(figure, 3)
    return figure


def trade_off(spec: ModelSpec) -> Figure:
    figure, axes = _axes()
    chosen = plan(spec)
    alphas = [point.alpha or point.alpha1 or 0 for point in chosen.frontier]
    low, high = np.transpose([point.ambiguity_interval for point in chosen.frontier])
    axes.fill_between(alphas, low, high, color=REVIEW_COLOUR, alpha=0.4, label="95% interval")
    axes.plot(alphas, [point.ambiguity for point in chosen.frontier], color="#8a6500", label="sent to review")
    tied, ratio = "each class", spec.alphas[0] / spec.alphas[1]
    if not spec.classes.many:
        flagged = [point.per_million["flagged"] / 1e6 for point in chosen.frontier]
        axes.plot(alphas, flagged, color=CLASS_COLOURS[1], label="flagged")
        tied = (
            f"class 1{'’s amount' * bool(spec.amount)} (α0 = {ratio:.3g} × α1)" if ratio != 1 or spec.amount else tied
        )
    axes.plot(chosen.alpha or chosen.alpha1 or 0, chosen.ambiguity, "o", color=_INK, label="this model")
    axes.set(xscale="log", xlabel=f"share missed of {tied}", ylabel="share of rows", ylim=(0, None))
    axes.xaxis.set_major_formatter(_percent)
    axes.xaxis.set_minor_formatter(lambda *_: "")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(alphas) < 200 * min(alphas) else (1,)))
    axes.yaxis.set_major_formatter(_percent)
    _legend(figure, 2)
    return figure


def _implied(segment: Segment, label: int) -> tuple[float | None, tuple[float, float] | None]:
    if segment.thresholds[label] is None:
        return None, None if segment.is_pooled(label) else (1.0, 1.0)
    return segment.ranks[label] / (segment.totals[label] + 1), segment.coverage_interval(label)


def coverage_rows(spec: ModelSpec, evaluation: Evaluation | None) -> list[tuple[str, list[Any], list[Any]]]:
    """For two classes: (name, coverage pair, interval pair), lowest coverage first."""
    if evaluation is None:
        named = [segment for segment in spec.calibration.segments if segment.name != NO_SEGMENT]
        pairs = ((segment, list(zip(_implied(segment, 0), _implied(segment, 1), strict=True))) for segment in named)
        rows = [(each.name if spec.options.segment else "all rows", list(x), list(ends)) for each, (x, ends) in pairs]
        return sorted(rows, key=lambda row: min(low for low, _ in row[2]))
    segments = [(each["segment"] or "(unseen or null)", *promised_coverage(each)) for each in evaluation.segments]
    segments.sort(key=lambda row: min((share for share in row[1] if share is not None), default=1))
    return [("all rows", *promised_coverage(vars(evaluation))), *segments]


def class_rows(spec: ModelSpec, evaluation: Evaluation | None) -> list[tuple[int, Any, Any]]:
    """For more classes: (class, coverage, interval), for those that are least surely covered."""
    if evaluation:
        shown = worst_classes(spec, evaluation, MOST_CLASSES)
        return [(label, evaluation.coverage[label], evaluation.coverage_interval[label]) for label in shown]
    rows = []
    for label in range(len(spec.alphas)):
        implied = (_implied(segment, label) for segment in spec.calibration.segments)
        rows.append(
            (label, *min((x for x in implied if x[0] is not None), key=lambda x: x[1] or (), default=(None, None)))
        )
    return rows if len(rows) <= MOST_CLASSES else sorted(rows, key=lambda row: row[2] or (2,))[:MOST_CLASSES]


def _coverage_of_many(spec: ModelSpec, evaluation: Evaluation | None) -> Figure:
    rows = class_rows(spec, evaluation)
    figure, axes = _axes(max(2.2, 0.9 + 0.2 * len(rows)))
    pooled = () if spec.options.segment else spec.calibration.without_promise
    for place, (label, share, ends) in enumerate(rows):
        colour = "#888" if label in pooled else CLASS_COLOURS[0]
        if share is not None:
            axes.hlines(place, *ends, color=colour)
            axes.plot(share, place, "o", color=colour)
        if label not in pooled:
            axes.vlines(1 - spec.alphas[label], place - 0.5, place + 0.5, color=_INK, linewidth=1)
    axes.set_yticks(range(len(rows)), [_text(spec.classes.labels[label], 16) for label, _, _ in rows])
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel=f"coverage (black: the promise{'; grey: none' * bool(pooled)})", ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(_percent)
    return figure


def coverage(spec: ModelSpec, evaluation: Evaluation | None = None) -> Figure:
    if spec.classes.many:
        return _coverage_of_many(spec, evaluation)
    rows = coverage_rows(spec, evaluation)[: MOST_SEGMENTS + 1]
    figure, axes = _axes(max(2.2, 1.2 + 0.36 * len(rows)))
    for label, colour in enumerate(CLASS_COLOURS):
        shown = [
            (place + 0.3 * label - 0.15, row[1][label], *row[2][label])
            for place, row in enumerate(rows)
            if row[1][label] is not None
        ]
        places, shares, low, high = np.reshape(shown, (-1, 4)).T
        axes.hlines(places, low, high, color=colour)
        axes.plot(shares, places, "o", color=colour, label=_name(spec, label))
        axes.axvline(1 - spec.options.alphas[label], color=colour, linestyle=(3 * label, (3, 3)), linewidth=1)
    axes.set_yticks(range(len(rows)), [_text(name, 16) for name, _, _ in rows])
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel="coverage (dashed: the promise)", ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(_percent)
    _legend(figure, 2)
    return figure


def outcomes(spec: ModelSpec, evaluation: Evaluation | None = None) -> Figure:
    figure, axes = _axes(2.2)
    table = calibration_table(spec) if evaluation is None else np.array(evaluation.weighted_counts or evaluation.counts)
    shares = table / table.sum(axis=1, keepdims=True).clip(1e-300)
    names = [textwrap.fill(_text(label, 28), 14) for label in spec.classes.labels]
    left = np.zeros(2)
    for answer, name, colour in (
        (0, "cleared", CLASS_COLOURS[0]),
        (2, "sent to review", REVIEW_COLOUR),
        (1, "flagged", CLASS_COLOURS[1]),
    ):
        bars = axes.barh([0, 1], shares[:, answer], left=left, color=colour, label=name)
        figures = [f"{share:.0%}" if share >= 0.07 else "" for share in shares[:, answer]]
        axes.bar_label(bars, figures, label_type="center", color="#222" if answer == 2 else "white")
        left += shares[:, answer]
    axes.set_yticks([0, 1], names)
    axes.set(xlim=(0, 1), ylim=(1.6, -0.6), ylabel="true label")
    axes.xaxis.set_major_formatter(_percent)
    _legend(figure, 3)
    return figure


def set_sizes(shares: Sequence[float]) -> Figure:
    figure, axes = _axes()
    names = list(map(str, range(1, len(shares) + 1)))
    if len(shares) > MOST_SEGMENTS:
        names, shares = (
            [*names[: MOST_SEGMENTS - 1], f"{MOST_SEGMENTS}+"],
            np.add.reduceat(shares, range(MOST_SEGMENTS)).tolist(),
        )
    bars = axes.bar(names, shares, color=[CLASS_COLOURS[0], *[REVIEW_COLOUR] * (len(names) - 1)])
    axes.bar_label(bars, [f"{share:.0%}" if share >= 0.005 else "" for share in shares])
    axes.set(xlabel="labels in the set", ylabel="share of rows")
    axes.yaxis.set_major_formatter(_percent)
    return figure


def reliability(spec: ModelSpec, bands: list[dict[str, Any]]) -> Figure:
    figure, axes = _axes()
    eta, observed = ([band[name] for band in bands] for name in ("eta", "observed"))
    axes.plot([0, 1], [0, 1], color="#888", linestyle="--", linewidth=1)
    axes.vlines(eta, *np.transpose([band["interval"] for band in bands]), color=CLASS_COLOURS[0])
    axes.plot(eta, observed, "o", color=CLASS_COLOURS[0], markersize=4)
    name = "the likeliest class" if spec.classes.many else _text(spec.classes.labels[1], 16)
    axes.set(xlabel=f"η: the chance of {name}", ylabel="share that really was")
    if not spec.classes.many:  # most rows have a small η
        for set_scale in (axes.set_xscale, axes.set_yscale):
            set_scale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
        axes.set(xticks=(ticks := [0, 0.01, 0.1, 0.25, 0.5, 1]), yticks=ticks)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_percent)
    return figure


def trend(spec: ModelSpec, periods: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10.8, 2.8), layout="constrained")
    covered, answered = figure.subplots(1, 2)
    shown = [j for j in range(len(spec.alphas)) if j not in spec.calibration.without_promise or spec.options.segment]
    if spec.classes.many:
        shown = sorted(shown, key=lambda j: min((x["coverage_interval"][j] or (1, 1))[1] for x in periods))[:3]
    for offset, (label, colour) in enumerate(zip(shown, (*CLASS_COLOURS, "#5aae61"), strict=False)):
        places = np.arange(len(periods)) + 0.1 * offset
        ends = np.array([period["coverage_interval"][label] or (None, None) for period in periods], float)
        shares = np.array([period["coverage"][label] for period in periods], float)
        covered.vlines(places, *ends.T, color=colour, alpha=0.5)
        covered.plot(places, shares, "o-", markersize=4, color=colour, label=_name(spec, label))
        covered.axhline(1 - spec.alphas[label], color=colour, linestyle=(3 * offset, (3, 3)), linewidth=1)
    for key, name, colour in (("ambiguity", "sent to review", "#8a6500"), ("flagged", "flagged", CLASS_COLOURS[1])):
        if key in periods[0]:
            answered.plot([period[key] for period in periods], "o-", markersize=4, color=colour, label=name)
    ticks = range(0, len(periods), -(-len(periods) // 4))
    for axes, title in ((covered, "coverage (dashed: the promise)"), (answered, "share of rows")):
        axes.set_xticks(ticks, [periods[place]["period"].rpartition("from ")[2] for place in ticks])
        axes.set(ylabel=title)
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_formatter(_percent)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    answered.set_ylim(0, 1.1 * answered.get_ylim()[1])
    return figure


def importance(columns: Sequence[ColumnEffect]) -> Figure:
    figure, axes = _axes(0.8 + 0.26 * len(columns))
    axes.barh(range(len(columns)), [each.importance for each in columns], color="#667")
    axes.set_yticks(range(len(columns)), [_text(each.column) for each in columns])
    axes.set(xlabel="mean effect, either way", ylim=(len(columns) - 0.4, -0.6))
    return figure


def effects(columns: Sequence[ColumnEffect]) -> Figure:
    """A number's points are evenly spaced, since each stands for about as many rows."""
    rows = -(-len(columns) // 3)
    figure = Figure(figsize=(10.8, 2.6 * rows), layout="constrained")
    for place, column in enumerate(columns, 1):
        axes = figure.add_subplot(rows, 3, place, sharey=figure.axes[0] if figure.axes else None)
        places = range(len(column.at))
        if isinstance(column.at[0], str):
            axes.bar(places, column.effects, color=[CLASS_COLOURS[size > 0] for size in column.effects])
        else:
            axes.plot(places, column.effects, ".-", color=_INK)
        step = 1 + len(places) // 13
        axes.set_xticks(
            places[::step], [_text(point_name(at), 12) for at in column.at[::step]], rotation=45, ha="right", size=8
        )
        axes.axhline(0, color="#999", linewidth=0.8)
        axes.set_title(_text(column.column, 34), size=10)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
