"""Scored rows into one CSV file on the driver's disk."""

import csv
import gzip
import io
import os
import re
import shutil
import stat
from collections.abc import Iterable

from pyspark.sql import DataFrame

from cwc_spark.errors import InputError
from cwc_spark.warehouse.folders import stage_rows
from cwc_spark.warehouse.path_sink import PathSink
from cwc_spark.warehouse.request import CheckedRows, WriteRequest
from cwc_spark.warehouse.sink import SCORED_HEADER
from cwc_spark.warehouse.staging import staged
from cwc_spark.warehouse.stores import LocalStore


class CsvFileSink(PathSink):
    stages_files = True

    def __init__(self, request: WriteRequest, store: LocalStore, path: str) -> None:
        super().__init__(request, "csv")
        self.store, self.path = store, path
        self.separator = self.options.get("sep", "\t" if ".tsv" in path.lower()[-7:] else ",")
        if request.partition_by:
            raise InputError("One CSV file has no partitions. Give a folder, with --output-format csv.")
        if os.path.ismount(path):
            raise InputError(f"{path} is a mount point, which cannot be replaced. Mount the folder that holds it.")
        self._old_start()

    def write(self, scored: DataFrame, rows: CheckedRows) -> None:
        store, packed = self.store, self.path.lower().endswith(".gz")
        options = {
            **self.options,
            "header": "false",
            "sep": self.separator,
            "compression": "gzip" if packed else "none",
        }
        self._extends_file(scored.columns)  # refuses before the work
        with staged(store, self.path, is_file=True) as stage:
            if store.exists(self.path) and not os.stat(self.path).st_mode & stat.S_IROTH:
                os.chmod(stage.folder, 0o700)  # the staged rows are as private as the file
            parts = [f"{stage.new}/{file}" for file in stage_rows(stage, scored, rows, "csv", (), options)]
            stage.lock()
            appending, whole = self._extends_file(scored.columns), f"{stage.new}/whole"
            with open(whole, "wb") as joined:
                if not appending:
                    header = self._header(scored.columns)
                    joined.write(gzip.compress(header) if packed else header)
                for part in [self.path, *parts] if appending else parts:
                    with open(part, "rb") as file:
                        shutil.copyfileobj(file, joined)
            store.replace_file(whole, self.path)  # atomic, so it needs no journal

    def _header(self, names: Iterable[str]) -> bytes:
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator, lineterminator="\n").writerow(names)
        return line.getvalue().encode()

    def _old_start(self) -> bytes:
        if not self.store.exists(self.path) or not self.store.size(self.path):
            return b""
        if self.request.mode == "error":
            raise self.request.already_exists()
        old = b"" if self.store.is_folder(self.path) else self.store.head(self.path, 1 << 20)
        if not re.match(SCORED_HEADER.encode(), old):
            raise self.request.not_an_output()
        return old

    def _extends_file(self, names: list[str]) -> bool:
        old = self._old_start()
        if not old or self.request.mode != "append":
            return False
        # The file's header may have been escaped or not, whatever this run does.
        old_names = next(csv.reader(io.StringIO(old.decode(errors="replace")), delimiter=self.separator))
        if [name.lstrip("'") for name in old_names] != [name.lstrip("'") for name in names]:
            raise InputError(f"{self.path} has other columns than these rows. Make them agree with --keep.")
        return True
