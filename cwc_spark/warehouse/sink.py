"""What every kind of output offers to a scoring job."""

from abc import ABC, abstractmethod

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cwc_spark.cluster.table import Table
from cwc_spark.warehouse.request import CheckedRows, WriteRequest

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
SCORED_HEADER = r"[^\n]*label_set[^\n]*model_id"


class Sink(ABC):
    """Opening one refuses what it can before the work. `write` decides again, when no other run can interfere."""

    flat = False  # whether nested values must be JSON text
    stages_files = False  # whether `write` leaves no trace until it has computed every row and then called `rows`

    def __init__(self, request: WriteRequest) -> None:
        self.request, self.partition_by = request, request.partition_by

    @abstractmethod
    def write(self, scored: DataFrame, rows: CheckedRows) -> None: ...

    def partition_key(self, table: Table, name: str) -> str:
        """SQL that is equal for the rows that share a partition."""
        shared = self.shares_partition(table, name)
        return f"IF({shared}, NULL, {table.ref(name)})" if shared else table.ref(name)

    def shares_partition(self, table: Table, name: str) -> str | None:
        """SQL for the values that have no partition of their own. A folder's name cannot tell empty text from null."""
        ref, is_text = table.ref(name), isinstance(table.field(name).dataType, T.StringType)
        return f"({ref} IS NULL OR {ref} IN ('', '{NULL_PARTITION}'))" if is_text else None
