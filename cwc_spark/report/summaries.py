"""What `fit`, `calibrate` and `score` print for a person."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cwc_spark.errors import listed
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.scorers import Ready
from cwc_spark.report import wording
from cwc_spark.report.description import importance_lines
from cwc_spark.report.wording import SHOWN, interval, money, percent, table

if TYPE_CHECKING:
    from cwc_spark.analysis.health import Health


def answers(spec: ModelSpec, outcomes: Mapping[str, Any]) -> list[str]:
    if spec.classes.many:
        decided = None if outcomes["ambiguity"] is None else 1 - outcomes["ambiguity"]
        return table(
            [
                ["given one label", percent(decided), f"{percent(outcomes['accuracy_when_decided'])} of them rightly"],
                ["sent to review", percent(outcomes["ambiguity"]), "with several labels"],
                ["mean set size", f"{outcomes['mean_set_size']:.3g}", f"of {len(spec.alphas):,} classes"],
            ]
        )
    first, second = spec.classes.labels
    right = [
        f"{percent(precision)} of them rightly ({interval(ends)})" if precision is not None else ""
        for precision, ends in zip(outcomes["precision"], outcomes["precision_interval"], strict=True)
    ]
    return table(
        [
            [f"cleared as {first}", percent(outcomes["cleared"]), right[0]],
            [f"flagged as {second}", percent(outcomes["flagged"]), right[1]],
            ["sent to review", percent(outcomes["ambiguity"]), "ambiguous"],
        ]
    )


def amounts(spec: ModelSpec, figures: Mapping[str, Any], scope: str) -> list[str]:
    missed = f"{money(figures['missed'])} missed: {percent(figures['missed_share'])} of {money(figures['positive'])}"
    rows = [
        ["cleared", money(figures["cleared"]), f"{missed} in {spec.class_name(1)}"],
        ["flagged", money(figures["flagged"]), f"{money(figures['wrongly_flagged'])} wrongly flagged"],
        ["sent to review", money(figures["reviewed"]), ""],
    ]
    return [f"By {spec.options.amount}, {scope}:", *table(rows)]


def confusions(confused: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [[str(pair["class"]), f"{percent(pair['share'])} of its sets hold", str(pair["with"])] for pair in confused]
    return ["Most often confused:", *table(rows[:5])] if rows else []


def model(spec: ModelSpec, facts: Mapping[str, Any]) -> str:
    unit, ends = "ids" if facts["repeated_ids"] else "rows", facts["coverage_interval"]
    lines = ["The promise:", *(f"  {line}" for line in wording.promise(spec))]
    shown, some = [label for label in range(len(ends)) if ends[label]], ""
    if len(shown) > SHOWN:
        shown, some = sorted(shown, key=lambda j: ends[j][0])[:SHOWN], f", for the {SHOWN} least certain classes"
    lines += [f"Coverage of this calibration (95% interval){some}:"] * bool(shown)
    lines += table(
        [[spec.class_name(j), interval(ends[j]), f"from {facts['calibration_rows'][j]:,} {unit}"] for j in shown]
    )
    lines += ["Expected on new rows:", *answers(spec, facts["expected"]), *confusions(facts.get("confused", ()))]
    if spec.amount:
        lines += amounts(spec, facts["amounts"], "per million rows")
    if spec.classes.many:
        lines.append(
            f"Thresholds: one for each class{' in each segment' * bool(spec.options.segment)}; --json lists them."
        )
    elif spec.options.segment:
        lines.append(f"Thresholds: a pair for each of {len(facts['segments']):,} segments; --json lists them.")
    else:
        lines.append(f"A row is {wording.rule(spec)}.")
    if "training_rows" in facts:
        lines += _training(facts)
    return "\n".join([*lines, *(f"Note: {note}" for note in wording.caveats(spec, facts))])


def _training(facts: Mapping[str, Any]) -> list[str]:
    rows = sum(facts["training_rows"])
    kind = "terms, learned ones included" if facts["learned_terms"] else "linear terms"
    lines = [f"Model: {facts['term_count']:,} {kind}, from {rows:,} rows; penalty {facts['reg_param']:.3g}"]
    if curve := facts["learning_curve"]:
        lines.append(
            "  Log-loss on held-out rows: " + "; ".join(f"{loss:.4f} from {n:,} rows" for n, loss in curve[-4:])
        )
    if facts["stopped_early"]:
        lines.append(
            f"  Training stopped there{', where that curve is flat' * bool(curve)}; --train-on all uses all the rows."
        )
    if facts["wild_columns"]:
        lines.append(f"Columns with wild values, which do not stretch their lines: {listed(facts['wild_columns'])}")
    if facts["importance"]:
        lines.append("Columns that matter most (mean effect on the log-odds; `cwc describe` shows more):")
        lines += importance_lines(dict(list(facts["importance"].items())[:SHOWN]))
    elif facts["main_terms"]:
        lines.append("Terms that matter most (weight in log-odds):")
        lines += table([[f"{term['weight']:+.3g}", term["description"]] for term in facts["main_terms"][:SHOWN]])
    if facts["categories"]:
        lines.append(f"Read as categories: {listed(facts['categories'])}")
    if facts["columns_unused"]:
        lines.append(f"Columns that earned no weight: {listed(facts['columns_unused'])}")
    if facts["columns_left_out"]:
        left_out = list(facts["columns_left_out"].items())
        more = [[f"and {len(left_out) - 2 * SHOWN:,} more", ""]] if len(left_out) > 2 * SHOWN else []
        lines += ["Columns left out:", *table([*left_out[: 2 * SHOWN], *more])]
    return lines


def changes(changed: Mapping[str, list[Any]]) -> str:
    def shown(value: Any) -> str:
        return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

    return "\n".join(
        ["Changed:", *table([[key, f"{shown(old)} -> {shown(new)}"] for key, (old, new) in changed.items()])]
    )


def scored(spec: ModelSpec, health: Health, output: str) -> str:
    lines = [f"Scored {health.rows:,} rows with model {spec.model_id} into {output}"]
    missing = (
        "Missing scores (their classes stay in the set)"
        if isinstance(spec.scorer, Ready)
        else "Missing values (scored as in training)"
    )
    for title, counts in ((missing, health.missing), ("Unseen or rare categories (pooled)", health.unseen)):
        if counts:
            lines.append(
                f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in list(counts.items())[: 3 * SHOWN])
            )
    if spec.classes.many and health.unknown_segment:
        lines.append(f"{health.unknown_segment:,} rows are in a null or unseen segment, and get every label.")
    elif health.without_promise and not spec.classes.many:
        lines.append(
            f"{health.without_promise:,} rows are in a null, unseen or small segment, "
            "and include each class not calibrated there."
        )
    return "\n".join(lines)
