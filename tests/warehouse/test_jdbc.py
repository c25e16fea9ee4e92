import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from pyspark.sql import DataFrameWriter

from cwc_spark.warehouse import jdbc_source
from cwc_spark.warehouse.locations import Location
from cwc_spark.warehouse.sources import read_source
from tests.support import CWC, save_local_model, two_normals, wait_until


@pytest.fixture
def score(cwc, postgres, monkeypatch):
    monkeypatch.setenv("CWC_JDBC_USER", "cwc")
    monkeypatch.setenv("CWC_JDBC_PASSWORD", postgres.password)
    two_normals(300).assign(id=np.arange(300), day=np.arange(300) % 3).to_csv("in.csv", index=False)
    save_local_model("m")
    postgres.run("DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s")
    return f"score --input in.csv --model m --keep id,day --output {postgres.url} --output-table s.scored"


def tables(postgres):
    return [row[0] for row in postgres.run("SELECT tablename FROM pg_tables WHERE schemaname = 's'")]


def test_an_overwrite_keeps_indexes_grants_and_other_days(cwc, postgres, score):
    postgres.run(
        "CREATE TABLE s.scored (id int PRIMARY KEY, day int, eta float8, label_set jsonb, prediction int, "
        "ambiguous bool, model_id text, at timestamp DEFAULT now()); GRANT SELECT ON s.scored TO PUBLIC"
    )
    definition = "SELECT oid, relacl::text, relhasindex FROM pg_class WHERE oid = 's.scored'::regclass"
    before = postgres.run(definition)
    cwc(score).ok()
    cwc(score).refused("exists")
    new = save_local_model("m", alpha0=0.2)
    cwc(f"{score} --mode overwrite --partition-by day --where day=1").ok()
    cwc(f"{score} --mode append").refused("duplicate key")
    by_day = postgres.run(
        f"SELECT count(*), bool_and(model_id = '{new.model_id}') FROM s.scored GROUP BY day ORDER BY day"
    )
    assert by_day == [(100, False), (100, True), (100, False)]
    assert postgres.run(definition) == before and tables(postgres) == ["scored"]


def test_tasks_that_commit_twice_leave_no_duplicates(cwc, postgres, score, monkeypatch):
    write = DataFrameWriter.jdbc
    monkeypatch.setattr(DataFrameWriter, "jdbc", lambda *arguments: [write(*arguments) for _ in range(2)])
    cwc(score).ok()
    assert postgres.run("SELECT count(*), count(DISTINCT id) FROM s.scored") == [(300, 300)]
    assert {row[0] for row in postgres.run("SELECT label_set FROM s.scored")} == {"[0]", "[1]", "[0,1]"}


@pytest.mark.parametrize("key", ["n", "md5(n::text)"])
def test_large_reads_are_partitioned(spark, postgres, score, monkeypatch, key):
    monkeypatch.setattr(jdbc_source, "ROWS_PER_PARTITION", 250)
    postgres.run(
        f"CREATE TABLE s.big AS SELECT CASE WHEN n > 5 THEN {key} END id, n / 7.0 s FROM generate_series(1, 1000) n"
    )
    frame = read_source(
        spark, Location(postgres.url, table="s.big", credentials={"user": "cwc", "password": postgres.password})
    )
    sizes = frame.rdd.glom().map(len).collect()
    assert sum(sizes) == 1000 and len(sizes) == 4 and min(sizes) > 150


def test_passwords_reach_no_log_error_or_model(cwc, postgres, score, monkeypatch):
    postgres.run("CREATE TABLE s.t AS SELECT n % 2 y, n % 2 + random() s FROM generate_series(1, 200) n")
    monkeypatch.setenv("CWC_JDBC_PASSWORD", "wrong-Pa55")
    command = f"calibrate --input {postgres.url} --input-table s.t --label y --score s --model db"
    wrong = cwc(command)
    wrong.refused("password authentication failed")
    Path("login.toml").write_text(f'user = "cwc"\npassword = "{postgres.password}"')
    right = cwc(f"{command} --credentials login.toml --verbose").ok()
    in_url = cwc(command.replace("/postgres ", f"/postgres?password={postgres.password} "))
    in_url.refused("CWC_JDBC_PASSWORD")
    assert "Pa55" not in wrong.err + right.err + right.out + in_url.err + Path("db/model.json").read_text()
    cwc(command.replace("s.t", "s.t;DROP")).refused("not a table name")


@pytest.mark.process
def test_a_driver_killed_while_publishing_leaves_the_old_rows(cwc, postgres, score):
    cwc(score).ok()
    before = postgres.run("SELECT * FROM s.scored ORDER BY id")
    postgres.run(
        "CREATE FUNCTION s.slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3); RETURN NULL; END';"
        "CREATE TRIGGER slow AFTER INSERT ON s.scored EXECUTE FUNCTION s.slow()"
    )
    save_local_model("m", alpha0=0.2)
    with subprocess.Popen([*CWC, *score.split(), "--mode", "overwrite"], start_new_session=True) as driver:
        wait_until(lambda: postgres.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        commands = []
        for child in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # Python workers exit at any time
                commands.append(" ".join(child.cmdline()))
        os.killpg(driver.pid, signal.SIGKILL)
    assert commands and postgres.password not in " ".join(commands)
    assert postgres.run("SELECT * FROM s.scored ORDER BY id") == before and len(tables(postgres)) == 2
    cwc(f"{score} --mode overwrite").ok()
    assert tables(postgres) == ["scored"] and postgres.run("SELECT count(*) FROM s.scored") == [(300,)]
