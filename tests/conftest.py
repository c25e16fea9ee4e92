"""One lazy Spark session, and `cwc` in this process."""

import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from cwc_spark.cli.main import main
from tests.databases import JDBC_JARS, database, mariadb, postgres  # noqa: F401  fixtures
from tests.support import QUICK_JAVA

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
# Test processes share the cores, and threads that wait for each other would spin.
os.environ["LOKY_MAX_CPU_COUNT"] = os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest files first, or one process would end with them while the other idles."""
    items.sort(key=lambda item: item.path.name not in ("test_docs.py", "test_standalone.py"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Classic Spark, or Spark Connect with CWC_TEST_CONNECT=1."""
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    config = {
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": QUICK_JAVA,
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder / "ware house"),  # some Spark releases show it URL-encoded
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    # Hadoop's viewfs is a second real file system: not `file:`, and with no server to start.
    for mount in ("data", "empty"):
        config[f"spark.hadoop.fs.viewfs.mounttable.test.link./{mount}"] = (folder / mount).as_uri()
        (folder / mount).mkdir()
    if os.environ.get("CWC_TEST_CONNECT"):
        config |= {"spark.connect.grpc.binding.address": "127.0.0.1"}
        session = SparkSession.builder.remote("local[2]").config(map=config).getOrCreate()
    else:
        if iceberg := os.environ.get("CWC_TEST_ICEBERG_JAR"):
            config["spark.driver.extraClassPath"] = iceberg
            config["spark.sql.catalog.ice"] = "org.apache.iceberg.spark.SparkCatalog"
            config |= {"spark.sql.catalog.ice.type": "hadoop", "spark.sql.catalog.ice.warehouse": str(folder / "ice")}
        config |= {"spark.jars": JDBC_JARS} if JDBC_JARS else {}
        session = SparkSession.builder.master("local[2]").config(map=config).getOrCreate()
        session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 3), self.err
        return json.loads(self.out)

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        assert self.status == 2, self.err + self.out
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err


@pytest.fixture
def cwc_without_spark(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        capsys.readouterr()
        status = main([*line.split(), *map(str, more)])
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def cwc(spark, cwc_without_spark):
    return cwc_without_spark
