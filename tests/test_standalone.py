"""A standalone master and two workers on loopback, whose Python has only NumPy, pandas and pyarrow."""

import json
import os
import shutil
import signal
import subprocess
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest

from cwc_spark.warehouse.models import load_model
from tests.support import QUICK_JAVA, ROOT, customers, free_port, listens, wait_until

pytestmark = pytest.mark.process
SPARK_HOME = Path(pyspark.__file__).parent
EXECUTOR_PACKAGES = ("numpy*", "pandas*", "pyarrow*", "dateutil", "pytz", "six.py", "tzdata")


@pytest.fixture
def cluster(tmp_path):
    venv.create(tmp_path / "python", symlinks=True)
    (packages,) = (tmp_path / "python").glob("lib/*/site-packages")
    for pattern in EXECUTOR_PACKAGES:
        for package in Path(sysconfig.get_path("purelib")).glob(pattern):
            (packages / package.name).symlink_to(package)
    port = free_port()
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYSPARK_PYTHON")}
    environment |= {
        "SPARK_HOME": str(SPARK_HOME),
        "JAVA_TOOL_OPTIONS": QUICK_JAVA,
        "SPARK_DAEMON_MEMORY": "512m",
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    }

    def start(kind, *arguments):
        command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        command += ["--webui-port", str(free_port()), *arguments]
        return subprocess.Popen(
            command,
            env=environment,
            cwd=tmp_path,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    daemons = [start("master.Master", "--port", str(port))]
    try:
        wait_until(lambda: listens(port))
        url = f"spark://127.0.0.1:{port}"
        daemons += [
            start("worker.Worker", "-c", "1", "-m", "1g", "-d", str(tmp_path / f"work{n}"), url) for n in (1, 2)
        ]
        yield url, environment, daemons[1:]
    finally:
        for daemon in daemons:
            os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()


def submit(cluster, folder, job, arguments, kill_at):
    """Run a job, and kill an executor as soon as one has a Python task after the step `kill_at` begins."""
    url, environment, workers = cluster
    command = [SPARK_HOME / "bin/spark-submit", "--master", url, "--py-files", folder / "cwc_spark.zip"]
    command += ["--conf", f"spark.pyspark.python={folder}/python/bin/python", "--conf", "spark.ui.enabled=false"]
    command += [
        "--conf",
        f"spark.pyspark.driver.python={os.environ['PYSPARK_PYTHON']}",
        "--conf",
        "spark.sql.shuffle.partitions=4",
    ]
    command += [ROOT / "jobs" / f"{job}.py", *arguments.split()]
    printed, killed = [], []

    def kill_a_busy_executor():
        with suppress(psutil.NoSuchProcess):  # an executor also starts short-lived shell commands
            for executor in (child for worker in workers for child in psutil.Process(worker.pid).children()):
                if any("python" in child.name() for child in executor.children()):
                    executor.kill()
                    killed.append(executor)
                    break
        return killed

    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as driver:
        for line in driver.stdout:
            printed.append(line)
            if line.startswith(kill_at) and not killed:
                wait_until(kill_a_busy_executor)
    assert driver.returncode == 0 and killed, "".join(printed[-30:])


def test_a_cluster_that_loses_executors_agrees_with_local_mode(cwc, cluster, tmp_path):
    shutil.make_archive(str(tmp_path / "cwc_spark"), "zip", ROOT, "cwc_spark")
    (tmp_path / "in").mkdir()
    for part in range(4):
        customers(10_000, part).to_parquet(f"in/{part}.parquet")
    fit = "--input in --label churn --id id"
    submit(cluster, tmp_path, "fit", f"{fit} --model remote --json-output fit.json", "Fitting with MLlib")
    submit(cluster, tmp_path, "score", "--input in --model remote --output remote-out", "Scoring")
    local = cwc(f"fit {fit} --model local --json").json
    cwc("score --input in --model remote --output local-out").ok()

    assert json.loads(Path("fit.json").read_text())["calibration_rows"] == local["calibration_rows"]
    weights = [
        [w for term in load_model(name, None).scorer.terms for w in term.weights] for name in ("remote", "local")
    ]
    assert weights[0] == pytest.approx(weights[1], rel=1e-5)
    scored = [pd.read_parquet(name).sort_values("id", ignore_index=True) for name in ("remote-out", "local-out")]
    pd.testing.assert_frame_equal(*scored, check_exact=True)
    assert len(scored[0]) == 40_000
