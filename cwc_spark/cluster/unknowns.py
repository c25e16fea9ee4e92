"""Which cells of a row the model has no real value for."""

from collections.abc import Iterable

import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F

from cwc_spark.analysis.health import watched_inputs
from cwc_spark.cluster.cells import Cells
from cwc_spark.cluster.sql import literal
from cwc_spark.cluster.udfs import batch_udf
from cwc_spark.fitted.scorers import Scorer
from cwc_spark.values.dates import NO_TIME

MISSING, UNSEEN = "missing", "unseen"
_TEXTS_IN_SQL = 2000


def unknown_flags(scorer: Scorer, cells: Cells) -> dict[tuple[str, str], Column]:
    """A boolean for each (MISSING or UNSEEN, input). A level too rare to have been kept counts as unseen."""
    flags = {}
    for source in watched_inputs(scorer):
        cell = cells[source.name]
        flags[MISSING, source.name] = (
            F.expr(source.missing_sql(cell, literal))
            if source.kind != "time"
            else is_among(f"LOWER(TRIM({cell}))", NO_TIME)
        )
        if source.kind == "category":
            flags[UNSEEN, source.name] = ~is_among(cell, [*source.vocabulary.codes, *source.missing_keys])
    return flags


def is_among(cell: str, texts: Iterable[str]) -> Column:
    known = frozenset(texts)
    if not known:
        return F.lit(False)
    if len(known) <= _TEXTS_IN_SQL:
        return F.expr(f"{cell} IN ({', '.join(map(literal, sorted(known)))})")
    among = batch_udf(lambda cells: pd.Series([text in known for text in cells], dtype=bool), "boolean")
    return among(cell)
