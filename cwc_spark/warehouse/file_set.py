"""The files of an input, and the columns that their folders stand for, as in day=2024-01-31."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from cwc_spark.cluster.table import DECIMAL_MARK, FOLDER_TYPE
from cwc_spark.cluster.workarounds import listed_files
from cwc_spark.warehouse.sink import NULL_PARTITION
from cwc_spark.warehouse.stores import Store, is_hidden, no_glob

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_JAVA_NUMBER = re.compile(rf" *{_NUMBER.pattern}[dDfF]? *")  # so Spark reads the codes 12D and 5f as numbers


@dataclass(frozen=True)
class FileSet:
    spark: SparkSession
    store: Store
    roots: list[str]  # the path, or what the glob matches
    first: str  # one of the files
    options: Mapping[str, str]  # the user's, in lower case

    @property
    def base(self) -> str | None:
        """The folder below which folders are columns, if any are."""
        if self.options.get("recursivefilelookup", "").lower() == "true":
            return None
        if "basepath" in self.options:
            return self.store.resolve(self.options["basepath"])
        return self.roots[0] if len(self.roots) == 1 and _folder_cells(self.first, self.roots[0]) else None

    @property
    def folder_names(self) -> list[str]:
        return list(_folder_cells(self.first, self.base)) if self.base else []

    def load(self, kind: str, schema: T.StructType | None, files: Sequence[str] = (), **settings: Any) -> DataFrame:
        """All the files, or some of them."""
        base = {"basepath": self.store.url(self.base)} if files and self.base else {}
        urls = [self.url(file) for file in files or self.roots]
        return self.spark.read.options(**{**self.options, **base, **settings}).load(urls, kind, schema)

    def url(self, file: str) -> str:
        return no_glob(file if file.startswith("file:") else self.store.url(file))

    def code_folders(self, files: Iterable[str]) -> list[T.StructField]:
        """The folder columns to read as text, because Spark would make numbers of them and turn 007 into 7."""
        names, values = self.folder_names, defaultdict(set)
        for folder in {file.rpartition("/")[0] for file in files} if names else ():
            for name, value in _folder_cells(f"{folder}/", "").items():
                values[name].add(value)
        fields = (_code_field(name, values[name] - {NULL_PARTITION}) for name in names)
        return [field for field in fields if field is not None]

    def with_codes(
        self, frame: DataFrame, kind: str, schema: T.StructType, files: Sequence[str] = (), **settings: Any
    ) -> DataFrame:
        """`frame`, which `load` made, loaded again if it lacks `schema` or has lost its folders' codes."""
        codes = {field.name: field for field in self.code_folders(files_of(frame) if self.base else ())}
        if not codes and schema == frame.schema:
            return frame
        schema = T.StructType([codes.get(field.name, field) for field in schema])
        return with_marks(self.load(kind, schema, files, **settings), codes.values())


def _folder_cells(file: str, base: str) -> dict[str, str]:
    folders = file.partition(base)[2] if base else file
    pairs = (name.split("=", 1) for name in folders.split("/")[:-1] if "=" in name)
    return {unquote(name): unquote(value) for name, value in pairs}


def _code_field(name: str, values: set[str]) -> T.StructField | None:
    if all(map(_is_plain_number, values)) or not any(map(_JAVA_NUMBER.fullmatch, values)):
        return None
    metadata = {}
    # Filters may go on comparing with numbers, unless that would confuse two codes.
    if all(map(_NUMBER.fullmatch, values)) and len(set(map(float, values))) == len(values):
        digits = max(map(len, values)) if all(value.lstrip("+-").isdigit() for value in values) else 99
        metadata = {DECIMAL_MARK: ".", FOLDER_TYPE: "INT" if digits < 10 else "BIGINT" if digits < 19 else "DOUBLE"}
    return T.StructField(name, T.StringType(), metadata=metadata)


def _is_plain_number(text: str) -> bool:
    """Whether it is written as Python or Spark would write that number, so that nothing is lost."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,37}|-?[1-9]\.[0-9]+E-?[0-9]+", text):
        return True
    return _NUMBER.fullmatch(text) is not None and repr(float(text)) == text


def with_marks(frame: DataFrame, fields: Iterable[T.StructField]) -> DataFrame:
    """Spark takes a folder column's type from a schema, but not its metadata."""
    marks = {field.name: field.metadata for field in fields if field.metadata}
    if not marks:
        return frame
    names = frame.columns
    marked = frame.toDF(*(f"c{place}" for place in range(len(names))))
    for place, name in enumerate(names):
        if name in marks:
            marked = marked.withMetadata(f"c{place}", marks[name])
    return marked.toDF(*names)


def files_of(frame: DataFrame) -> list[str]:
    """The files that Spark has listed for this frame."""
    return sorted(file for file in map(unquote, listed_files(frame)) if not is_hidden(file.rpartition("/")[2]))
