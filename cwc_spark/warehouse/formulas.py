"""Keeping text from running as a formula when a CSV is opened in a spreadsheet."""

import re

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cwc_spark.cluster.sql import literal
from cwc_spark.cluster.table import Table, extend

# Read by both Java and Python. A signed number, however it is grouped, is not a formula.
# One that has a ' already gets another, so that taking one off always gives back the cell.
_NUMBER = r"[-+](?:[0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?%?|(?i:inf|infinity))"
_FORMULA = rf"^'*(?!\s*{_NUMBER}\s*$)\s*[-=+@]"
_FIRST_CHARACTERS = ", ".join(str(ord(character)) for character in "'-=+@ \t\n\v\f\r")


def inert(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) else text


def unescaped(frame: DataFrame) -> DataFrame:
    """The cells and names that `Escaped` was given."""
    table, pattern = Table(frame), f"^'(?={_FORMULA.removeprefix('^')})"
    columns = []
    for ref, field in zip(table.refs, frame.schema, strict=True):
        cell = f"IF(STARTSWITH({ref}, CHR(39)), REGEXP_REPLACE({ref}, {literal(pattern)}, ''), {ref})"
        is_text = isinstance(field.dataType, T.StringType)
        columns.append(F.expr(cell if is_text else ref).alias(re.sub(pattern, "", field.name), metadata=field.metadata))
    return table.frame.select(*columns)


class Escaped:
    """`frame` has ' before each cell that a spreadsheet would run and, with `header`, before each such name."""

    def __init__(self, source: DataFrame, header: bool) -> None:
        table, self._observation = Table(source), Observation()
        # Most cells are cleared by their first character, which is far cheaper than the pattern.
        marks = {
            f"mark_{ref}": f"IF(ASCII({ref}) IN ({_FIRST_CHARACTERS}) AND {ref} RLIKE {literal(_FORMULA)}, CHR(39), '')"
            for ref, field in zip(table.refs, table.fields, strict=True)
            if isinstance(field.dataType, T.StringType)
        }
        cells = [f"CONCAT(mark_{ref}, {ref}) AS {ref}" if f"mark_{ref}" in marks else ref for ref in table.refs]
        changed = f"OCTET_LENGTH(CONCAT({', '.join(marks)})) AS changed"  # a long sum would not parse
        marked = extend(table.frame, marks).selectExpr(*cells, changed)
        counted = marked.observe(self._observation, F.sum("changed").alias("cells"))
        names = [inert(name) if header else name for name in source.columns]
        self._names_changed = sum(new != old for new, old in zip(names, source.columns, strict=True))
        self.frame = counted.drop("changed").toDF(*names)

    def count(self) -> int:
        """Waits until `frame` has been written."""
        return self._names_changed + (self._observation.get["cells"] or 0)
