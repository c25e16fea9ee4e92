"""The whole fit: read the labels, split, learn η, calibrate."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import DataFrame
from threadpoolctl import threadpool_limits

from cwc_spark.analysis.evaluation import Evaluation
from cwc_spark.cluster.calibration.split import CALIBRATION, TEST, TRAINING, Split, split_rows
from cwc_spark.cluster.calibration.thresholds import check_segment_count, find_thresholds
from cwc_spark.cluster.cells import naming_bad_cells, with_cells
from cwc_spark.cluster.labelled import ID, read_for_split
from cwc_spark.cluster.measuring.evaluation import evaluate_rows
from cwc_spark.cluster.table import Table
from cwc_spark.cluster.training.estimate import Estimate
from cwc_spark.cluster.training.features import Features, choose_features, require_inputs
from cwc_spark.cluster.training.learn import learn_eta
from cwc_spark.cluster.training.pilot import Pilot, Samples
from cwc_spark.cluster.training.rows import KEY, TrainingRows, columns_of
from cwc_spark.cluster.workarounds import to_pandas
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.seen import record_rows
from cwc_spark.fitted.training import MOST_SAVED_IDS, Training, pack_hashes
from cwc_spark.learning import diagnostics
from cwc_spark.learning.copies import Copies

log = logging.getLogger(__name__)
TAKEN_AS_ID = "an id whose rows tend to share a label, so it was used as --id"


@dataclass(frozen=True)
class _Prepared:
    options: Options
    split: Split
    every_row: TrainingRows
    pilot: Pilot
    copies: Copies | None
    left_out: dict[str, str]


def fit(data: DataFrame, options: Options) -> tuple[ModelSpec, Evaluation | None]:
    """The model and, with a test fraction, its evaluation on the rows set aside."""
    log.info("Reading the labels")
    table = Table(data)
    features = choose_features(table, options)
    with naming_bad_cells(table, features.inputs), ExitStack() as held:
        prepared = _prepare(table, features, options, held)
        split, cells = prepared.split, prepared.every_row.cells
        options = prepared.options.for_classes(split.rows.classes)
        samples = prepared.pilot.samples(prepared.left_out)
        constant = dict.fromkeys(diagnostics.constant_inputs(samples.pilot), "constant")
        varying = [source for name, source in samples.pilot.batch.inputs.items() if name not in constant]
        require_inputs(varying, samples.left_out | constant)
        # Threads add in a different order each time, which would change the model. LightGBM's do not.
        with threadpool_limits(1):
            estimate = learn_eta(prepared.pilot, samples, options)
        training = _record(estimate, prepared, samples, constant)
        spec = find_thresholds(split.rows, split.side(CALIBRATION), cells, estimate.scorer, options)
        shared = prepared.copies.columns if prepared.copies else ()
        names = tuple(dict.fromkeys(source.column for source in features.inputs if cells[source.name] in shared))
        spec = replace(
            spec, calibration=replace(spec.calibration, since=split.cutoff, copies_agree_in=names), training=training
        )
        if not options.test_fraction:
            return spec, None
        log.info("Evaluating on the test rows")
        return spec, evaluate_rows(split.side(TEST), cells, spec, sum(split.rows.rows), split.rows.sampling)


def _prepare(table: Table, features: Features, options: Options, held: ExitStack) -> _Prepared:
    """Split, and draw the pilot. If that shows copies or entities on both sides, split again."""
    rows, copies, taken = None, None, dict[str, str]()
    while True:
        if rows is None:
            rows = read_for_split(table, options, [source for source in features.inputs if source.kind != "time"])
            if options.segment:
                check_segment_count(rows, options)
        frame, cells = with_cells(table, rows.with_label, features.inputs)
        split = split_rows(rows, frame, list(cells.values()), options, held, copies)
        log.info("Drawing a pilot sample")
        weighted, shares = options.reg_param is not None, np.ones(len(rows.rows))
        every_row = TrainingRows(
            split.side(TRAINING), cells, split.training_rows, shares, weighted, split.cheap_to_read
        )
        pilot = Pilot.draw(every_row, features)

        identifiers = pilot.identifiers(split.rows)
        ignored = {name for name, each in identifiers.items() if not each.groups_labels}
        found = None if copies else pilot.copies(rows, ignored)
        # Copies make any column with many values look like an entity, so only a name outranks them.
        entities = [name for name, each in identifiers.items() if each.groups_labels and (each.by_name or not found)]
        if entities and not (taken or options.time or (options.id and not rows.distinct)):
            options, taken, rows = replace(options, id=entities[0]), {entities[0]: TAKEN_AS_ID}, None
            log.info("Using %r as --id. If new rows have the same values there, give it as --categorical.", entities[0])
        elif found:
            copies = found
        else:
            left_out = {name: each.reason for name, each in identifiers.items()} | taken
            return _Prepared(options, split, every_row, pilot, copies, left_out)
        held.close()


def _record(estimate: Estimate, prepared: _Prepared, samples: Samples, constant: dict[str, str]) -> Training:
    options, split, pilot, sample = prepared.options, prepared.split, prepared.pilot, samples.pilot
    hashed = [source.name for source in estimate.scorer.inputs]
    used, columns = set(hashed), {source.name for source in columns_of(sample.batch)}
    if prepared.copies:  # the copies that were left out may differ in the other columns
        hashed = [name for name in hashed if prepared.every_row.cells[name] in prepared.copies.columns]
    ids = None if pilot.ids is None else pilot.ids.to_numpy(np.int64)
    left_out = samples.left_out | {name: why for name, why in constant.items() if name not in used}
    return Training(
        rows=tuple(estimate.rows.astype(int).tolist()),
        stopped_early=not estimate.complete,
        seed=options.seed,
        calibration_fraction=split.fraction,
        held_out=(options.test_fraction or 0.0) + split.fraction,
        reg_param=estimate.reg_param,
        learned_terms=estimate.learned_terms,
        iterations=estimate.iterations,
        kkt_violation=estimate.kkt_violation,
        main_terms=estimate.main_terms,
        left_out={name: why for name, why in left_out.items() if name != options.time},
        unused=tuple(sorted(columns - used - constant.keys() - {options.time})),
        likely_leaks=diagnostics.likely_leaks(sample),
        fingerprint=split.rows.fingerprint,
        seen=record_rows(sample.batch, hashed, pilot.labels, sample.classes, ids, pilot.fresh is None)
        if hashed
        else None,
        id=options.id,
        id_hashes=None if ids is None else _id_hashes(estimate, pilot),
        effects=diagnostics.column_effects(estimate.scorer, sample, pilot.training.offset),
        curve=tuple((int(rows.sum()), float(f"{loss:.6g}")) for rows, loss in estimate.curve),
        until=split.cutoff,
    )


def _id_hashes(estimate: Estimate, pilot: Pilot) -> str | None:
    if estimate.beyond_pilot is None:
        return pack_hashes(np.concatenate([rows[KEY] for rows in (pilot.rows, pilot.fresh_rows) if rows is not None]))
    ids = estimate.beyond_pilot.frame.select(ID).dropna()
    hashes = to_pandas(
        ids.distinct().limit(MOST_SAVED_IDS + 1) if estimate.beyond_pilot.rows.sum() > 0.9 * MOST_SAVED_IDS else ids
    )
    return pack_hashes(hashes[ID].to_numpy(np.int64)) if len(hashes) <= MOST_SAVED_IDS else None
