"""From a table's columns to the cells of a model's inputs: doubles, keys, text or vector structs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cwc_spark.cluster.sql import literal, plain_errors, refusal
from cwc_spark.cluster.table import FOLDER_TYPE, HOLDS_NUMBERS, Table, decimal_mark, extend, is_untyped
from cwc_spark.errors import InputError, each_checked
from cwc_spark.fitted.inputs import MEND_NUMBERS, NOT_A_NUMBER, Input, Storage
from cwc_spark.values.calendar import with_offset_sql
from cwc_spark.values.keys import printed_sql
from cwc_spark.values.numbers import Notation, double, tidy_sql
from cwc_spark.values.vocabulary import Vocabulary, lost_zeros

Cells = dict[str, str]  # the column of a frame that holds each input, by the input's name
_ROLE = "feature or score column"


def storage(kind: T.DataType) -> Storage | None:
    """How a Spark type is read, or None if no input can be made of it."""
    if isinstance(kind, T.NumericType):
        return "number"
    if isinstance(kind, T.BooleanType):
        return "boolean"
    if isinstance(kind, T.StringType | T.CharType | T.VarcharType):
        return "text"
    return "vector" if type(kind).__name__ == "VectorUDT" else None


def is_moment(kind: T.DataType) -> bool:
    return isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType)


def with_cells(table: Table, frame: DataFrame, inputs: Sequence[Input]) -> tuple[DataFrame, Cells]:
    """Add a column for each input to `frame`, which derives from `table.frame`."""
    sql = each_checked(lambda source: cell_sql(table, source), inputs)
    for source in {source.column: source for source in inputs if source.stored == "vector"}.values():
        frame = _with_vector(table, frame, source)
    cells = {source.name: f"x{place}" for place, source in enumerate(inputs)}
    return extend(frame, dict(zip(cells.values(), sql, strict=True))), cells


def with_parsed_numbers(table: Table, inputs: Sequence[Input], as_written: Sequence[str]) -> DataFrame:
    """Only the columns of `inputs`, with text turned into numbers, and those that must stay `as_written`."""
    sql = each_checked(lambda source: cell_sql(table, source), inputs)
    columns = {
        table.place(source.column): cell if source.kind == "number" and not source.size else table.ref(source.column)
        for source, cell in zip(inputs, sql, strict=True)
    }
    # Without its %, a number would be refused when it is read again.
    as_written = [*as_written, *(source.column for source in inputs if source.notation.scales)]
    columns |= {table.place(name): table.ref(name) for name in as_written}
    return table.frame.selectExpr(*columns.values()).toDF(*(table.fields[place].name for place in columns))


def cell_sql(table: Table, source: Input) -> str:
    field, ref = table.field(source.column, _ROLE), table.ref(source.column)
    if isinstance(field.dataType, T.NullType) and source.stored != "vector":
        return "CAST(NULL AS DOUBLE)" if source.kind == "number" else "''"
    _check_type(field, source)
    if source.stored == "vector":
        return f"{ref}_vector" if source.slot is None else f"{ref}_vector[{source.slot}]"
    if source.kind == "category":
        return key_sql(ref, field, source.vocabulary)
    if source.kind in ("time", "words"):
        return printed_sql(with_offset_sql(ref) if isinstance(field.dataType, T.TimestampType) else ref)
    if storage(field.dataType) == "text" or source.notation.scales:
        return number_from_text(ref, field, source.notation)
    return f"CAST({ref} AS DOUBLE)"


def text_sql(ref: str, field: T.StructField, vocabulary: Vocabulary) -> str:
    """A category, a segment or an id as text. The numbers of a CSV get a decimal point."""
    if field.metadata.get(HOLDS_NUMBERS) and decimal_mark(field) == "," and not vocabulary.as_written:
        return f"REGEXP_REPLACE({printed_sql(ref)}, {literal('^( *-?[0-9]+),(?=[0-9]+ *$)')}, {literal('$1.')})"
    if storage(field.dataType) == "number" and vocabulary.unpadded:
        (before, after), codes = lost_zeros(field.name), ", ".join(map(double, sorted(vocabulary.unpadded)))
        return f"IF(CAST({ref} AS DOUBLE) IN ({codes}), {refusal(before, ref, after)}, {printed_sql(ref)})"
    if FOLDER_TYPE in field.metadata and vocabulary.levels and not vocabulary.unpadded:
        return printed_sql(f"CAST({ref} AS {field.metadata[FOLDER_TYPE]})")  # the model knows month=01 as 1
    return printed_sql(ref)


def key_sql(ref: str, field: T.StructField, vocabulary: Vocabulary) -> str:
    text = text_sql(ref, field, vocabulary)
    return text if isinstance(field.dataType, T.IntegralType | T.BooleanType) else vocabulary.key_sql(text, literal)


def _check_type(field: T.StructField, source: Input) -> None:
    now = storage(field.dataType)
    if source.stored == "vector":
        fits = now == "vector" or (source.slot is not None and holds_arrays(field))
    elif source.kind == "time":
        fits = now == "text" or is_moment(field.dataType)
    else:
        fits = now not in (None, "vector") if source.kind == "number" else isinstance(field.dataType, T.AtomicType)
    if not fits:
        raise InputError(
            f"Column {source.column!r} has changed type: it is {field.dataType.simpleString()}, and the model "
            f"was made on {source.stored} values. Cast it back, or fit a new model."
        )


def number_from_text(ref: str, field: T.StructField, notation: Notation | None = None, bad: str | None = None) -> str:
    """Words such as NA are missing. Any other text that is no number gives `bad` or, by default, stops the job."""
    notation = notation or Notation()
    if is_untyped(field):  # a CSV shows its own decimal mark
        notation = replace(notation, decimal=decimal_mark(field))
    bad = bad or refusal(f"Column {field.name!r} {NOT_A_NUMBER} '", ref, f"'. {notation.advice or MEND_NUMBERS}")
    careful = notation.sql(tidy_sql(ref, literal), literal, bad, own_mark_only=is_untyped(field))
    # Java's parser is the fast way, but it would also read "30d" and "5f" as numbers.
    quick = f"CASE WHEN RIGHT({ref}, 1) <= '9' THEN TRY_CAST({ref} AS DOUBLE) END"
    return f"COALESCE({quick}, {careful})" if notation.decimal == "." and not notation.units else careful


@contextmanager
def naming_bad_cells(table: Table, inputs: Sequence[Input]) -> Iterator[None]:
    """Spark stops at the first cell that is no number. One more pass then finds one in every column."""
    try:
        with plain_errors():
            yield
    except InputError as error:
        numbers = [each for each in inputs if each.kind == "number" and table.has(each.column)]
        texts = [each for each in numbers if storage(table.field(each.column).dataType) == "text"]
        if NOT_A_NUMBER not in str(error) or len(texts) < 2:
            raise
        tests = []
        for source in texts:
            ref = table.ref(source.column)
            number = number_from_text(ref, table.field(source.column), source.notation, bad=double(float("nan")))
            tests.append(f"MIN(IF(ISNAN({number}), LEFT({ref}, 80), NULL))")
        with plain_errors():
            examples = zip(texts, table.frame.selectExpr(*tests).collect()[0], strict=True)
        faults = [
            f"Column {each.column!r} {NOT_A_NUMBER} {cell!r}. {each.notation.advice}".rstrip()
            for each, cell in examples
            if cell is not None
        ]
        raise InputError(" ".join([*faults, MEND_NUMBERS]) if faults else str(error)) from None


def holds_arrays(field: T.StructField) -> bool:
    """Arrays of numbers, or the JSON text that they become in a CSV or a database."""
    kind = field.dataType
    return storage(kind.elementType) == "number" if isinstance(kind, T.ArrayType) else storage(kind) == "text"


def vector_and_size(ref: str, field: T.StructField, sparse: bool = False) -> tuple[Column, Column]:
    if holds_arrays(field):
        is_text = storage(field.dataType) == "text"
        array = F.from_json(ref, "array<double>") if is_text else F.col(ref).cast("array<double>")
        return array, F.when(array.isNotNull(), F.size(array))
    from pyspark.ml.functions import vector_to_array  # pyspark.ml is slow to import

    parts = F.unwrap_udt(F.col(ref))
    entries = F.struct(parts["indices"].alias("indices"), parts["values"].alias("values"))
    return entries if sparse else vector_to_array(F.col(ref)), F.coalesce(parts["size"], F.size(parts["values"]))


def _with_vector(table: Table, frame: DataFrame, source: Input) -> DataFrame:
    ref = table.ref(source.column)
    value, size = vector_and_size(ref, table.field(source.column), source.kind == "sparse")
    complaint = refusal(
        f"Column {source.column!r} should hold vectors of size {source.size}, but one has size ",
        f"{ref}_size",
        ". Assemble it as it was for the model.",
    )
    checked = F.when(F.col(ref).isNotNull(), F.when(size == F.lit(source.size), value).otherwise(F.expr(complaint)))
    return frame.withColumn(f"{ref}_size", size).withColumn(f"{ref}_vector", checked)


def csv_mark(field: T.StructField) -> str | None:
    return decimal_mark(field) if is_untyped(field) else None
