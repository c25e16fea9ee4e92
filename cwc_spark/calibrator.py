"""A promise around any pyspark.ml estimator. Saved pipelines name this module, so it cannot move."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyspark
from pyspark.ml import Estimator, PipelineModel, Transformer
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame

from cwc_spark.cluster.calibration.copies import survey
from cwc_spark.cluster.calibration.held_out import calibrate_score
from cwc_spark.cluster.calibration.split import CALIBRATION, TRAINING, Split, split_rows
from cwc_spark.cluster.cells import storage
from cwc_spark.cluster.labelled import ID, choose_probes, read_for_split, read_labels
from cwc_spark.cluster.pipelines import check_earlier_stages
from cwc_spark.cluster.sql import plain_errors
from cwc_spark.cluster.table import Table
from cwc_spark.cluster.workarounds import to_pandas
from cwc_spark.errors import InputError
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.output import added_names
from cwc_spark.fitted.ready import as_one_text
from cwc_spark.fitted.training import MOST_SAVED_IDS, Fingerprint, Training, pack_hashes
from cwc_spark.model import ConfidenceModel, require_spark_frame
from cwc_spark.params import CALIBRATION_PARAMS, OptionParams, takes

_RENAMED = "estimator_"


@takes(CALIBRATION_PARAMS)
class ConfidenceCalibrator(OptionParams, Estimator, DefaultParamsReadable, DefaultParamsWritable):
    """Splits the rows, fits `estimator` on one side, and calibrates its `scoreCol` on the other.

    The result is a PipelineModel, whose last stage is the ConfidenceModel. Where the estimator adds a column of the
    same name as one of that model's, such as `prediction`, it is renamed to `estimator_prediction`.
    """

    estimator: Param = Param(Params._dummy(), "estimator", "any estimator or Pipeline that adds scoreCol")
    scoreCol = Param(Params._dummy(), "scoreCol", "a score or probabilities; probability if unset", as_one_text)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(scoreCol="probability")

    def _fit(self, dataset: DataFrame) -> PipelineModel:
        require_spark_frame(dataset, "fit")
        if not self.isSet("estimator"):
            raise InputError("ConfidenceCalibrator needs an estimator, such as estimator=GBTClassifier().")
        check_earlier_stages(self, dataset.columns)
        options, table, estimator = Options(**self._option_values()), Table(dataset), self.getOrDefault("estimator")
        if estimator.hasParam("labelCol") and not estimator.isSet("labelCol") and not table.has("label"):
            estimator = estimator.copy({estimator.getParam("labelCol"): options.label})
        if options.weight and estimator.hasParam("weightCol") and not estimator.isSet("weightCol"):
            estimator = estimator.copy({estimator.getParam("weightCol"): options.weight})
        with plain_errors(), ExitStack() as held:
            split, copies_agree_in = _split(table, options, held)
            refs = [table.refs[place] for place in table.top_level]
            training, held_out = (
                split.side(side).select(*refs).toDF(*dataset.columns) for side in (TRAINING, CALIBRATION)
            )
            stages = [estimator.fit(training)]
            scored, score = stages[0].transform(held_out), self.getOrDefault("scoreCol")
            added = set(scored.columns) - set(dataset.columns)
            if clashes := sorted(added.intersection(added_names(options, len(split.rows.rows)))):
                stages.append(RenameColumns(names=clashes))
                scored, score = stages[-1].transform(scored), _RENAMED * (score in clashes) + score
            unsplit = replace(options, time=None, label_delay=None)  # the split used those
            spec = calibrate_score(scored, score, unsplit, split.rows)
            # By its scores, which a recalibration is sure to be given.
            every_row = Table(PipelineModel(stages).transform(dataset))
            whole = read_labels(every_row, unsplit, spec.classes, choose_probes(spec.scorer.inputs)).fingerprint
            spec = replace(spec, training=_record(split, options, whole, bool(copies_agree_in)))
        left_out = dict(Counter(split.rows.left_out) + Counter(spec.calibration.left_out))
        calibration = replace(spec.calibration, left_out=left_out, copies_agree_in=copies_agree_in, since=split.cutoff)
        spec = replace(spec, options=replace(options.for_classes(spec.classes), score=score), calibration=calibration)
        return PipelineModel([*stages, ConfidenceModel(spec)])

    def copy(self, extra: dict | None = None) -> "ConfidenceCalibrator":
        """A grid search may vary the estimator's parameters too."""
        copied = super().copy(extra)
        if copied.isSet("estimator"):
            copied._set(estimator=copied.getOrDefault("estimator").copy(extra))
        return copied

    def write(self) -> DefaultParamsWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        return _Reader(cls)


def _split(table: Table, options: Options, held: ExitStack) -> tuple[Split, tuple[str, ...]]:
    roles = {table.place(name) for name in (options.label, options.id, options.time, options.weight) if name}
    fields = [table.fields[place] for place in table.leaves(table.top_level) if place not in roles]
    inputs = [
        Input(field.name, "category" if stored == "text" else "number", stored)
        for field in sorted(fields, key=lambda field: field.name)
        if (stored := storage(field.dataType))
    ]
    rows = read_for_split(table, options, inputs)
    found = survey(rows, rows.with_label, options)
    columns = dict.fromkeys([*table.refs, *(found.copies.columns if found.copies else ())])
    return split_rows(rows, found.frame, list(columns), options, held, found.copies), found.names


def _record(split: Split, options: Options, whole: Fingerprint, has_copies: bool) -> Training:
    rows = tuple(split.training_rows.astype(int).tolist())
    training = Training(rows, options.seed, split.fraction, split.fraction, whole, until=split.cutoff)
    if not options.id or split.rows.without_id or has_copies:  # then ids would find only some of the training rows
        return training
    ids = to_pandas(split.side(TRAINING).select(ID).distinct().limit(MOST_SAVED_IDS + 1))[ID].to_numpy("int64")
    return replace(training, id=options.id, id_hashes=pack_hashes(ids) if len(ids) <= MOST_SAVED_IDS else None)


class RenameColumns(OptionParams, Transformer, DefaultParamsReadable, DefaultParamsWritable):
    """Puts `estimator_` before the names of some columns."""

    names = Param(Params._dummy(), "names", "the columns to rename", TypeConverters.toListString)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return dataset.withColumnsRenamed({name: _RENAMED + name for name in self.getOrDefault("names")})


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:
        plain = self.instance.copy()
        plain.clear(plain.getParam("estimator"))
        DefaultParamsWriter(plain).session(self.sparkSession).saveImpl(path)
        self.instance.getOrDefault("estimator").write().session(self.sparkSession).save(f"{path}/estimator")


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> ConfidenceCalibrator:
        context = self.sparkSession if pyspark.__version__ >= "4" else self.sc
        return super().load(path).setParams(estimator=self.loadParamsInstance(f"{path}/estimator", context))
