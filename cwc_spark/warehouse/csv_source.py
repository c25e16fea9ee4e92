"""CSV files as a DataFrame of text. Nothing is converted, so ids and kept columns stay as they were written."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cwc_spark.cluster.sql import literal, refusal
from cwc_spark.cluster.table import DECIMAL_MARK, HOLDS_NUMBERS
from cwc_spark.cluster.workarounds import filtered_first
from cwc_spark.errors import InputError, listed
from cwc_spark.values.text import word_key
from cwc_spark.warehouse.csv_layout import OWN_OPTIONS, SAMPLE_BYTES, Header, Layout, find_layout
from cwc_spark.warehouse.encodings import spark_encoding
from cwc_spark.warehouse.file_set import FileSet, with_marks
from cwc_spark.warehouse.formulas import unescaped
from cwc_spark.warehouse.sink import SCORED_HEADER
from cwc_spark.warehouse.stores import Store

log = logging.getLogger(__name__)
# One task reads a whole file that may have line breaks in its cells. Up to this size that costs little.
_SMALL_FILE_BYTES = 32 << 20
_NOISE = " \t\r\n\0\ufffd\ufeff\"'"  # the layout holds a NUL as U+FFFD
_BAD_ROW = "_cwc_bad_row"
_TOTAL = r"\A(?i:totals?|grand total|sum)\z"


def read_csv(source: FileSet, root: str, files: list[str], header: Header) -> DataFrame:
    """Files are matched by column name. Each may have its own order, separator and title."""
    store, options = source.store, source.options
    if options.get("header", "true").lower() == "false":
        header = replace(header, present=False)
    groups = _by_layout(store, files, header, options)
    if not groups:
        raise InputError(f"The input {root} is empty. Check the export that made it.")
    source = replace(source, options={key: value for key, value in options.items() if key not in OWN_OPTIONS})
    codes = source.code_folders(files)
    frames = []
    for layout, members in groups.items():
        # The sample may have ended before the first line break in a cell.
        unsure = SAMPLE_BYTES <= store.size(members[0]) < _SMALL_FILE_BYTES
        wide_characters = b"\0" in "\n".encode(layout.encoding)
        multi_line = options.get("multiline", str(layout.line_breaks or unsure or wide_characters)).lower() == "true"
        frames.append(_read(source, members, layout, multi_line, codes))
    first, first_file = frames[0], next(iter(groups.values()))[0]
    others = [
        _aligned(frame, first, members[0], first_file) for frame, members in zip(frames, groups.values(), strict=True)
    ]
    return with_marks(reduce(lambda left, right: left.union(right), others), codes)


def _by_layout(store: Store, files: list[str], header: Header, options: Mapping[str, str]) -> dict[Layout, list[str]]:
    """The largest file that starts in a given way speaks for all that start in that way."""
    groups: dict[Layout, list[str]] = defaultdict(list)
    known: dict[bytes, Layout] = {}
    for file in sorted(files, key=lambda file: -store.size(file)):
        opening = re.split(rb"[\r\n]", store.head(file, 1 << 16), maxsplit=1)[0] if header.present else b""
        layout = known.get(opening) or find_layout(store.head(file, SAMPLE_BYTES), file, header, options)
        if layout:
            groups[layout].append(file)
            if len(layout.not_data) <= 1 and (opening.strip(b" ,;\t|") or not header.present):
                known[opening] = layout
    return groups


def _read(source: FileSet, files: list[str], layout: Layout, multi_line: bool, codes: list[T.StructField]) -> DataFrame:
    shown = files[0]
    cells = [f"_cwc_{place}" for place in range(len(layout.names))]
    kinds = zip(cells, layout.decimals, layout.numbers, strict=True)
    fields = [
        T.StructField(cell, T.StringType(), metadata={DECIMAL_MARK: mark, HOLDS_NUMBERS: is_number})
        for cell, mark, is_number in kinds
    ]
    # Rows that equal the header are skipped, but data can equal a header of 0,1,2. Spark skips just the first line.
    by_position = len(layout.not_data) == 1 and all(name.isdigit() for name in layout.not_data[0] if name)
    layout = replace(layout, not_data=()) if by_position else layout
    settings: dict[str, str | bool] = {
        "header": by_position,
        "sep": layout.separator.replace("\\", "\\\\"),
        "quote": layout.quote,
        "escape": layout.escape,
        "encoding": spark_encoding(source.spark, layout.encoding),
        "ignoreleadingwhitespace": layout.padded,
        "multiline": multi_line,
        **source.options,
        "mode": "PERMISSIVE",
        "columnnameofcorruptrecord": _BAD_ROW,
    }
    schema = T.StructType([*fields, T.StructField(_BAD_ROW, T.StringType()), *codes])
    frame = source.load("csv", schema, files, **settings)
    if len(layout.not_data) > 1:
        log.warning("Skipping %d rows of titles or units beside the header of %s", len(layout.not_data) - 1, shown)
    folders = [field for field in frame.schema if field.name not in (*cells, _BAD_ROW)]
    kept = [field for field, name in zip(fields, layout.names, strict=True) if name]
    data = filtered_first(frame, _is_data(cells, layout, shown, multi_line), kept, folders)
    names = [*filter(None, layout.names)]
    data = data.toDF(*names, *(field.name for field in folders))
    # Only a single scored file is escaped by default. In any other, a ' is data.
    is_escaped = re.match(SCORED_HEADER, ",".join(names)) and not shown.rpartition("/")[2].startswith("part-")
    return unescaped(data) if is_escaped else data


def _is_data(cells: list[str], layout: Layout, path: str, multi_line: bool) -> str:
    """False for titles, headers and empty rows. Any other row that does not fit stops the job.

    It names every column, because Spark only counts a row's cells when all of them are read.
    """
    every_cell = ", ".join(cells)
    first = f"TRIM(BOTH {literal(_NOISE)} FROM COALESCE({cells[0]}, ''))"
    joined = f"TRANSLATE(CONCAT_WS('', {every_cell}), {literal(_NOISE)}, '')"
    skipped = [("",), *layout.not_data]
    starts = ", ".join(literal(row[0].strip(_NOISE)) for row in skipped)
    contents = ", ".join(literal("".join(row).translate(dict.fromkeys(map(ord, _NOISE)))) for row in skipped)
    row = f"COALESCE({_BAD_ROW}, CONCAT_WS({literal(layout.separator)}, {every_cell}))"

    spare = [f"TRIM({cell}) != ''" for cell, name in zip(cells, layout.names, strict=True) if name is None]
    faults = {
        " OR ".join([f"{_BAD_ROW} IS NOT NULL", *spare]): (
            f"does not have its {sum(map(bool, layout.names))} cells. Correct the row"
            + ("." if multi_line else " or, if a cell holds a line break, add --input-option multiLine=true.")
        )
    }
    words = [cell for cell, is_number in zip(cells, layout.numbers, strict=True) if not is_number]
    if len(cells) > 1:
        blank = f"CONCAT_WS('', {', '.join(cell for cell in words if cell != cells[0]) or 'NULL'}) = ''"
        some_blank = f"ARRAY_CONTAINS(ARRAY({', '.join(f'{cell} IS NULL' for cell in cells)}), TRUE)"
        # Spark 4 spends a second on its first LOWER, building tables of letter case.
        totals = f"{cells[0]} RLIKE {literal(_TOTAL)}"
        faults[f"{totals} AND {blank} AND ({some_blank} OR {layout.numbers[0]})"] = "is a total, not data. Remove it."
    if multi_line and len(cells) > 2:
        mark = re.escape(layout.separator)
        whole_rows = literal(rf"(\n([^\n{mark}]*{mark}){{{len(cells) - 1}}}[^\n]*){{3}}")
        faults[f"{cells[-1]} RLIKE {whole_rows}"] = "has a quote that swallows the rows after it. Close the quote."
    if words and not layout.has_replacement_character:
        faults[" OR ".join(f"CONTAINS({cell}, {literal(chr(0xFFFD))})" for cell in words[:200])] = (
            f"is not {layout.encoding} text. Save it as UTF-8, or try --input-option encoding=windows-1252."
        )
    complaints = {test: refusal(f"In {path}, the row '", row, f"' {why}") for test, why in faults.items()}
    checks = " ".join(f"WHEN {test} THEN {complaint}" for test, complaint in complaints.items())
    return f"CASE WHEN {first} IN ({starts}) AND {joined} IN ({contents}) THEN FALSE {checks} ELSE TRUE END"


def _aligned(frame: DataFrame, first: DataFrame, path: str, first_path: str) -> DataFrame:
    """`frame` with the columns of `first`, in their order."""
    own, wanted = ({word_key(field.name): field for field in each.schema} for each in (frame, first))
    if own.keys() != wanted.keys():
        raise InputError(
            f"{path} and {first_path} differ in the columns {listed(sorted(own.keys() ^ wanted.keys()))}. "
            "Read them apart, or make them agree."
        )
    for key, field in wanted.items():
        has_numbers = field.metadata.get(HOLDS_NUMBERS) or own[key].metadata.get(HOLDS_NUMBERS)
        if has_numbers and field.metadata.get(DECIMAL_MARK) != own[key].metadata.get(DECIMAL_MARK):
            raise InputError(
                f"{path} and {first_path} write {field.name!r} with different decimal marks. Make them agree."
            )
    places = {key: place for place, key in enumerate(own)}
    renamed = frame.toDF(*(f"c{place}" for place in places.values()))
    return renamed.selectExpr(*(f"c{places[key]}" for key in wanted)).toDF(*first.columns)
