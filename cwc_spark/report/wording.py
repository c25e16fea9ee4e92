"""The promise and its caveats in plain words, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cwc_spark.errors import listed, rows_left_out
from cwc_spark.fitted.calibrating import COPY, NO_LABEL
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.scorers import Ready
from cwc_spark.stats.ranks import least_rows

SHOWN = 10
_NO_SEPARATION, _HEAVY_TIE, _MUCH_ABOVE_CAP = 0.02, 0.01, 0.005


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{100 * share:.2g}%" if 0 < share < 0.01 else f"{share:.2%}" if 0.995 < share < 1 else f"{share:.1%}"


def exact_percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def interval(ends: Sequence[float] | None) -> str:
    return "n/a" if ends is None else f"{percent(ends[0])} to {percent(ends[1])}"


def money(amount: float) -> str:
    return f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]


def error(spec: ModelSpec, label: int) -> str:
    """What α is a share of."""
    if spec.classes.many or label == 1:
        return f"the {spec.options.amount} of " * bool(spec.amount) + f"{spec.class_name(label)} missed"
    return f"{spec.class_name(label)} wrongly flagged"


def promise(spec: ModelSpec) -> list[str]:
    options = spec.options
    how = "on average" if options.delta is None else f"with {exact_percent(1 - options.delta)} confidence"
    where = f" in each {options.segment}" if options.segment else ""
    # Where rejected applicants never get a label, nothing is known of rows like them.
    whose = (
        ", among rows like those that have a label" if spec.training and NO_LABEL in spec.calibration.left_out else ""
    )
    terms = f"{where}, {how}{whose}"
    if spec.classes.many:
        return _promise_of_many(spec, terms)
    cap = f", counting each {options.amount} up to {money(spec.amount.cap)}" if spec.amount else ""
    return [f"at most {exact_percent(spec.alphas[j])} of {error(spec, j)}{terms}{cap * j}" for j in (1, 0)]


def _promise_of_many(spec: ModelSpec, terms: str) -> list[str]:
    calibration, options, count = spec.calibration, spec.options, len(spec.alphas)
    named, pooled = options.named_alphas(spec.classes), calibration.without_promise
    lines = [f"at most {exact_percent(alpha)} of {error(spec, label)}{terms}" for label, alpha in named.items()]
    lines = lines[:SHOWN] + [f"and {len(lines) - SHOWN:,} more classes have an α of their own"] * (len(lines) > SHOWN)
    if usual := count - len(named) - len(pooled):
        which = (
            f"each of the {count:,} classes" if usual == count else f"each of {usual:,} {'other ' * bool(named)}classes"
        )
        which = which if usual > 1 else spec.class_name(min(set(range(count)) - {*named, *pooled}))
        lines.append(f"at most {exact_percent(options.alpha)} of {which} missed{terms}")
    if pooled:
        names = listed((spec.classes.labels[label] for label in sorted(pooled, key=lambda j: -spec.class_shares[j])), 5)
        need = f"fewer than {least_rows(options.alpha, spec.risk):,} calibration rows" + ", by weight" * bool(
            calibration.weighted
        )
        if options.segment:
            lines.append(
                f"the same for {len(pooled):,} of {count:,} classes, except in each {options.segment} "
                f"where they have {need}: {names}"
            )
        else:
            share = percent(float(spec.class_shares[pooled].sum()))
            lines.append(
                f"no promise for {len(pooled):,} of {count:,} classes ({share} of rows), which have {need}: {names}"
            )
    return lines


def rule(spec: ModelSpec) -> str:
    """The thresholds of a model with two classes and no segments."""
    t0, t1 = spec.threshold(0), spec.threshold(1)
    if spec.amount:
        return (
            f"cleared below an expected loss (eta × {spec.options.amount}) of {t1:.6g}, flagged above an eta of "
            f"{t0:.6g}; reviewed if neither applies, and given the likelier class if both do"
        )
    if lowered := spec.calibration.segments[0].lowered:
        cut = float(spec.chances(np.array(-(lowered[0] or 0.0))))
        return f"cleared up to an eta of {cut:.6g}, and flagged above it (t0 = {t0:.6g}, t1 = {t1:.6g})"
    return f"cleared below an eta of {t1:.6g} (t1), flagged above {t0:.6g} (t0), and reviewed in between"


def caveats(spec: ModelSpec, facts: Mapping[str, Any]) -> list[str]:
    """What a reader must know beside the figures. `facts` are from `summarise`."""
    options, notes = spec.options, []
    if facts.get("likely_leaks"):
        notes.append(
            f"Likely leak: {listed(facts['likely_leaks'])} alone separates the classes. "
            "If it is not known when a row is scored, fit again with --exclude."
        )
    notes += [] if spec.classes.many else _score_notes(spec, facts)
    if facts["classes_without_promise"]:
        notes.append(
            "A class with too few rows takes the threshold of all the rows together, and may be missed far more "
            "often than α. Label more of its rows, or merge it with others."
        )
    if spec.amount:
        notes.append(
            f"A negative {options.amount} counts by its size. A missing one counts for nothing, and is never cleared."
        )
        if facts["above_cap"] >= _MUCH_ABOVE_CAP:
            notes.append(
                f"{percent(facts['above_cap'])} of the {options.amount} of {spec.class_name(1)} lies above the cap, "
                "and so outside the promise. A higher --amount-cap takes in more, and needs more calibration rows."
            )
    if options.weight:
        notes.append(f"The promise and the figures are for the rows that these stand for, by {options.weight}.")
    if facts["gap"]:
        notes.append(_gap_note(spec, facts["gap"]))
    if options.segment:
        short = [segment for segment in facts["segments"] if not all(segment["calibrated"])]
        if spec.classes.many:
            notes.append(f"Rows of a null, unseen or very small {options.segment} get every label.")
        elif short:
            rows = sum(sum(segment["calibration_rows"]) for segment in short)
            notes.append(
                f"{len(short):,} of {len(facts['segments']):,} segments ({rows:,} calibration rows) are null or too "
                f"small to calibrate a class: {listed((segment['segment'] for segment in short), 4)}. "
                "Their rows always include that class, and rows of an unseen segment get both."
            )
    if facts["repeated_ids"]:
        notes.append(f"Values of {options.id} repeat, so the promise is for a random row of a new {options.id}.")
    if facts["rows_without_id"]:
        notes.append(f"{facts['rows_without_id']:,} rows have no {options.id}, and each counts as one of its own.")
    if COPY in facts["rows_left_out"]:
        notes.append(
            f"{facts['rows_left_out'][COPY]:,} rows are copies that chance cannot explain, as after oversampling, "
            "a double load or a join. Each row counts once, so the promise is for a new row, however often copied."
        )
    if options.time:
        notes.append(f"Calibrated on the latest rows by {options.time}. The promise assumes no drift from there on.")
    if options.prevalence:
        what = "eta and the expected figures" if getattr(spec.scorer, "eta_shift", 0) else "Expected figures"
        notes.append(f"{what} assume that {exact_percent(options.prevalence)} of rows are {spec.class_name(1)}.")
    if isinstance(spec.scorer, Ready):
        score = "the probabilities" if spec.classes.many else options.score
        notes.append(f"The promise holds only if the model behind {score} was fitted without these rows.")
    if facts["rows_left_out"]:
        notes.append(rows_left_out(facts["rows_left_out"]))
    return notes


def _score_notes(spec: ModelSpec, facts: Mapping[str, Any]) -> list[str]:
    notes = []
    if abs(facts["auc"] - 0.5) < _NO_SEPARATION:
        notes.append("The score separates nothing: the classes score alike, so nearly every row goes to review.")
    elif facts["auc"] < 0.5:
        notes.append(f"The score is higher for {spec.class_name(0)}, not {spec.class_name(1)}. Check --positive.")
    for label, tied in enumerate(facts["tied_at_threshold"]):
        if tied >= _HEAVY_TIE:
            notes.append(
                f"{percent(tied)} of {spec.class_name(label)} is tied at t{label}. Ties only raise coverage, "
                "but they cost reviews, and a small change of α may change nothing or a lot."
            )
    for label, flat in enumerate(facts["flat_at_threshold"]):
        if flat:
            notes.append(
                f"Few scores of {spec.class_name(label)} lie near t{label}, so that threshold, and the ambiguity "
                "with it, may move far between calibrations. Coverage is not affected."
            )
    return notes


def _gap_note(spec: ModelSpec, gap: Mapping[str, Any]) -> str:
    scope = (
        f"In {gap['segments']:,} segments t0 < t1, so nothing there" if spec.options.segment else "t0 < t1, so nothing"
    )
    saved = f"about {round(1e6 * gap['needless_errors']):,} needless errors per million rows"
    if gap["rule"] == "fewest-errors":
        note = f"{scope} is ambiguous. Dividing the gap between them saves {saved}."
    else:
        note = f"{scope} is ambiguous. The gap goes to {spec.class_name(1)}; --gap fewest-errors would save {saved}."
    if gap["alpha_at_no_cost"]:
        note += " α could be as tight as {:g} and {:g} at no cost.".format(*gap["alpha_at_no_cost"])
    return note
