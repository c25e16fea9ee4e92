import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark.sql import DataFrameWriter

from cwc_spark.errors import InputError
from cwc_spark.warehouse import jdbc_source
from cwc_spark.warehouse.locations import Location
from cwc_spark.warehouse.request import WriteRequest
from cwc_spark.warehouse.sinks import open_sink
from cwc_spark.warehouse.sources import read_source
from tests.support import CWC, save_local_model, two_normals, wait_until

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
on_mariadb = pytest.mark.parametrize("database", ["mariadb"], indirect=True)


@pytest.fixture
def score(cwc, database):
    two_normals(300).assign(id=np.arange(300), day=np.arange(300) % 3).to_csv("in.csv", index=False)
    save_local_model("m")
    return f"score --input in.csv --model m --keep id,day --output {database.url} --output-table s.scored"


@on_postgres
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
    assert postgres.run(definition) == before and postgres.tables() == ["scored"]


def test_tasks_that_commit_twice_leave_no_duplicates(cwc, database, score, monkeypatch):
    write = DataFrameWriter.jdbc
    monkeypatch.setattr(DataFrameWriter, "jdbc", lambda *arguments: [write(*arguments) for _ in range(2)])
    cwc(score).ok()
    assert database.run("SELECT count(*), count(DISTINCT id) FROM s.scored") == [(300, 300)]
    assert {row[0] for row in database.run("SELECT label_set FROM s.scored")} == {"[0]", "[1]", "[0,1]"}


@pytest.mark.parametrize("key", ["n", "md5(n::text)"])
@on_postgres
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


@on_postgres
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
@on_postgres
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
    assert postgres.run("SELECT * FROM s.scored ORDER BY id") == before and len(postgres.tables()) == 2
    cwc(f"{score} --mode overwrite").ok()
    assert postgres.tables() == ["scored"] and postgres.run("SELECT count(*) FROM s.scored") == [(300,)]


def test_later_writes_and_reading_back(cwc, database, score):
    keys = ["a", "A", "a ", "á", "", None, "日本"]
    rows = two_normals(70).assign(id=np.arange(70), day=keys * 10)
    rows.to_parquet("all.parquet")
    name = "s.`Order`" if "maria" in database.url else 's."Order"'
    score = score.replace("in.csv", "all.parquet").replace("id,day", "id,day,y").replace("s.scored", name)
    first = cwc(f"{score} --json").json["model_id"]
    save_local_model("m", alpha0=0.2)
    for key in ("a", ""):
        cwc(f"{score} --mode overwrite --partition-by day --where", f"day = '{key}'").ok()
    found = database.run(f"SELECT day, model_id <> '{first}' FROM {name} ORDER BY id")
    assert found == [(key, key in ("a", "")) for key in keys * 10]
    cwc(f"{score} --mode append").ok()
    read = f"calibrate --input {database.url} --input-table {name} --label y --score eta --model again --json"
    facts = cwc(read).json
    assert (sum(facts["calibration_rows"]), facts["rows_left_out"]) == (70, {"a copy of another row": 70})


@on_mariadb
def test_mariadb_keeps_a_tables_definition_and_its_rows_when_a_write_fails(cwc, database, score):
    database.run(
        "CREATE TABLE s.scored (id int PRIMARY KEY, day varchar(1), eta double, label_set json, prediction int, "
        "ambiguous bool, model_id text, at timestamp DEFAULT now()) ENGINE=MyISAM"
    )
    cwc(score).refused("no transactions", "InnoDB")
    database.run("ALTER TABLE s.scored ENGINE=InnoDB")
    cwc(score).ok()
    before = [database.run(sql) for sql in ("SHOW CREATE TABLE s.scored", "SELECT * FROM s.scored ORDER BY id")]
    rows = pd.read_csv("in.csv")
    for bad, message in ((rows.assign(id=1), "Duplicate entry"), (rows.assign(day="long"), "too long")):
        bad.to_csv("in.csv", index=False)
        cwc(f"{score} --mode overwrite").refused(message)
    assert before == [database.run(sql) for sql in ("SHOW CREATE TABLE s.scored", "SELECT * FROM s.scored ORDER BY id")]
    assert database.tables() == ["scored"]


def test_a_drivers_error_does_not_echo_the_urls_parameters(cwc):
    save_local_model("m")
    url = "jdbc:postgresql://127.0.0.1:port/db?pin=Pa55"
    run = cwc(f"evaluate --input {url} --input-table t --model m --verbose --json-output r.json")
    assert run.status == 2 and "Pa55" not in run.err + Path("r.json").read_text()


def test_a_database_that_cannot_copy_a_tables_shape_is_refused_before_any_row_is_scored(spark, tmp_path):
    """Derby, which comes with Spark. The kept column fails if it is ever computed."""
    spark._jvm.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    sink = open_sink(spark, WriteRequest(Location("jdbc:derby:memory:cwc;create=true", table="scored")))
    with pytest.raises(InputError, match=r"CREATE TABLE \.\.\. AS SELECT"):
        sink.write(spark.range(9).selectExpr("IF(id < 0, 1, RAISE_ERROR('scored')) AS x"), lambda: 9)


@pytest.mark.parametrize(("key", "parts"), [("n", 4), ("code", 4), (None, 1)])
@on_postgres
def test_rows_updated_during_a_read_are_read_once(spark, postgres, score, monkeypatch, key, parts):
    monkeypatch.setattr(jdbc_source, "ROWS_PER_PARTITION", 250)
    postgres.run('CREATE TABLE s."Big" AS SELECT n balance, n, md5(n::text) code FROM generate_series(1, 1000) n')
    if key:
        postgres.run(f'ALTER TABLE s."Big" ADD PRIMARY KEY ({key})')
    login = {"user": "cwc", "password": postgres.password}
    frame = read_source(spark, Location(postgres.url, table='s."Big"', credentials=login)).select("n")
    before = frame.rdd.glom().collect()
    postgres.run('UPDATE s."Big" SET balance = 1000 - balance')
    after = frame.rdd.glom().collect()
    assert len(before) == parts and sorted(row.n for part in before[:1] + after[1:] for row in part) == [
        *range(1, 1001)
    ]
