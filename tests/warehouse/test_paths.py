import glob
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from cwc_spark import calibrate
from cwc_spark.cluster.platforms import is_classic
from cwc_spark.errors import InputError
from cwc_spark.warehouse.journal import Journal
from cwc_spark.warehouse.locations import Location
from cwc_spark.warehouse.path_sink import DirectSink
from cwc_spark.warehouse.request import WriteRequest
from cwc_spark.warehouse.sinks import open_sink
from cwc_spark.warehouse.stores import ConnectStore
from tests.support import CWC, customers, save_local_model, two_normals, wait_until

SCORE = "score --input in.parquet --model m"


@pytest.fixture(autouse=True)
def rows(cwc_without_spark):
    frame = two_normals(300).assign(id=np.arange(300), day=np.arange(300) % 3)
    frame.to_parquet("in.parquet")
    save_local_model("m")
    return frame


def files(folder):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("output", ["out", "out.orc", "out.jsonl", "out.csv", "out.tsv", "out.csv.gz"])
def test_each_format_reads_back(cwc, output):
    cwc(f"{SCORE} --output {output}").ok()
    cwc(f"{SCORE} --output {output}").refused("exists", "--mode")
    cwc(f"{SCORE} --output {output} --mode append").ok()
    assert cwc(f"evaluate --input {output} --model m --json").json["rows"] == 600
    assert Path(output).is_file() == ("sv" in output)


@pytest.mark.portable
def test_one_day_is_rescored_and_the_others_stay(cwc, rows):
    nightly = "--output out --partition-by day --keep id --mode overwrite"
    cwc(f"{SCORE} {nightly}").ok()
    other_days = files("out/day=0") | files("out/day=2")
    new = save_local_model("m", alpha0=0.2)
    for where in ("day = 1", "id % 3 = 1"):
        cwc(f"{SCORE} {nightly} --where", where).ok()
    scored = pd.read_parquet("out")
    assert sorted(scored.id) == rows.id.tolist()
    assert ((scored.model_id == new.model_id) == (scored.day == 1)).all()
    assert files("out/day=0") | files("out/day=2") == other_days

    before = files("out")
    cwc(f"{SCORE} {nightly} --where", "day = 1 AND id < 50").refused("erase the rest")
    cwc(f"{SCORE} {nightly} --where", "day = 9").refused("no rows")
    cwc(f"{SCORE} {nightly} --where", "dya = 1").refused("--where", "dya")
    cwc(f"{SCORE} --output out --mode overwrite --where day=1").refused("partitioned by 'day'")
    cwc(f"{SCORE} --output out --mode overwrite --partition-by day").refused("other columns")
    cwc(f"{SCORE} --output out2 --mode overwrite --partition-by ambiguous").refused("old partition")
    assert files("out") == before and sorted(os.listdir()) == ["in.parquet", "m", "out"]


def test_a_filter_sees_csv_numbers_and_raw_cells_keep_their_text(cwc):
    Path("in.csv").write_text('id,s,note\n01,9.50," =1+1"\n02,10.25,"a ""b"",\nc"\n03,-1.0,x\n')
    cwc("score --input in.csv --model m --output out.csv --where s>9 --raw-cells").ok()
    assert pd.read_csv("out.csv", dtype=str).iloc[:, :3].values.tolist() == [
        ["01", "9.50", " =1+1"],
        ["02", "10.25", 'a "b",\nc'],
    ]


@pytest.mark.portable
def test_a_single_csv_escapes_formulas_and_counts_them(cwc):
    formulas = ["=1+1", " =A1", "\t@SUM(A1)", "+cmd|x", "-2+3", "-1\n=A1", "'=x"]
    harmless = ["-1.0", "+5", " -1 234,5", "-1e-3", "-5%", "-inf", "-", "a=b", "'x", "'-1"]
    pd.DataFrame({"=name": formulas + harmless, "s": -1.5}).to_parquet("text.parquet")
    score = "score --input text.parquet --model m --output"
    assert "before 8 cells" in cwc(f"{score} out.csv").ok().out
    assert cwc(f"{score} out.csv --mode append --raw-cells --json").json["escaped_cells"] == 0
    escaped, written = ["'" + text for text in formulas], pd.read_csv("out.csv", dtype=str)
    assert written["'=name"].tolist() == escaped + harmless + formulas + harmless and set(written.s) == {"-1.5"}
    for option, expected in (("", formulas), ("--escape-formulas", escaped)):
        run = cwc(f"{score} folder --output-format csv --mode overwrite --json {option}")
        assert run.json["escaped_cells"] == (7 if option else 0)
        assert pd.read_csv(*glob.glob("folder/part-*"), dtype=str)["=name"].tolist() == expected + harmless
    cwc(f"{score} other.csv --raw-cells --escape-formulas").refused("contradict")


@pytest.mark.portable
def test_a_scored_csv_is_read_back_as_it_was_before_escaping(cwc):
    def rows(seed):
        return two_normals(1000, seed).assign(**{"@g": np.tile(["@shop", "'@shop", "'a", "'-1"], 250)})

    save_local_model("signs", rows(0), labels=("-ve", "+ve"), segment="@g")
    rows(1).replace({"y": {0: "-ve", 1: "+ve"}}).to_csv("new.csv", index=False)
    for output in ("scored.csv", "folder --output-format csv"):
        cwc(f"score --input new.csv --model signs --output {output}").ok()
    raw, *scored = (
        cwc(f"audit --input {name} --model signs --json").json for name in ("new.csv", "scored.csv", "folder")
    )
    assert scored == [raw, raw] and raw["coverage_tests"] == 8


@pytest.mark.portable
def test_keeping_some_columns_of_a_csv_changes_no_cell(cwc):
    history = customers(900).assign(id=lambda frame: "0" + frame.id)
    history.loc[::9, "amount"] = np.nan
    history.to_csv("in.csv", index=False, sep=";", decimal=",", float_format="%.4f", na_rep="NA")
    cwc("fit --input in.csv --label churn --segment city --exclude id --terms linear --model fitted").ok()
    score = "score --input in.csv --model fitted --json --where age>30 --output"
    health, every_column = cwc(f"{score} all").json, pd.read_parquet("all")
    for kept in (["id"], ["amount", "id"]):
        assert cwc(f"{score} some --keep {','.join(kept).upper()}").json["missing"] == health["missing"]
        assert (
            pd.read_parquet("some")
            .drop(columns="label_set")
            .equals(every_column[[*kept, "eta", "prediction", "ambiguous", "model_id"]])
        )
        shutil.rmtree("some")
    assert health["missing"] == {"amount": history.amount[history.age > 30].isna().sum()}

    history.assign(age=history.age.where(history.index != 800, "old")).to_csv("bad.csv", index=False)
    cwc("score --input bad.csv --model fitted --keep id --output some").refused("'age'", "old")
    assert not Path("some").exists()


def test_a_csv_is_recognised_as_the_training_input_by_its_cells(cwc):
    history = customers(600)
    history.to_csv("in.csv", index=False)
    history[::-1].to_csv("reversed.csv", index=False)
    history.assign(age=history.age + 1).to_csv("other.csv", index=False)
    cwc("fit --input in.csv --label churn --exclude id --terms linear --model fitted").ok()
    for command in ("evaluate", "audit"):
        assert cwc(f"{command} --input reversed.csv --model fitted --json").json["training_input"]
        assert not cwc(f"{command} --input other.csv --model fitted --json").json["training_input"]


@pytest.mark.parametrize("output", ["data/in", "data/in/scored", "data", "link"])
def test_an_output_that_overlaps_the_input_is_refused(cwc, rows, output):
    os.makedirs("data/in")
    os.symlink("data/in", "link")
    rows.to_parquet("data/in/part.parquet")
    cwc(f"score --input data/in --model m --mode overwrite --output {output}").refused("the input")
    assert list(files("data")) == ["data/in/part.parquet"]


def test_an_overwrite_deletes_only_earlier_output(cwc):
    cwc(f"{SCORE} --output out").ok()
    for name in ("out/notes.txt", "mine.csv"):
        Path(name).write_text("mine")
    before = files(".")
    cwc(f"{SCORE} --output out --mode overwrite").refused("notes.txt")
    cwc(f"{SCORE} --output m --mode overwrite").refused("not an earlier output")
    cwc(f"{SCORE} --output mine.csv --mode overwrite").refused("not an earlier output")
    cwc("calibrate --input in.parquet --label y --score s --mode overwrite --model out").refused("other files")
    assert files(".") == before


@pytest.mark.parametrize("output", ["out", "out.csv"])
def test_a_failure_halfway_leaves_the_old_output_whole(cwc, spark, output):
    cwc(f"{SCORE} --output {output}").ok()
    before = files(".")
    failing = spark.range(0, 100, 1, 4).select(F.when(F.col("id") < 90, 1).otherwise(F.raise_error("boom")).alias("x"))
    with pytest.raises(Exception, match="boom"):
        open_sink(spark, WriteRequest(Location(output), "overwrite")).write(failing, lambda: 100)
    assert files(".") == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: rows.drop(columns="s"), "no feature or score column 's'"),
        (lambda rows: rows.assign(s=pd.Timestamp(2024, 1, 1).date()), "'s' has changed type"),
        (lambda rows: rows.assign(s=rows.s.where(rows.id < 3)), "'s' is missing in 99%"),
    ],
)
def test_a_broken_column_stops_the_job(cwc, rows, damage, message):
    damage(rows).to_parquet("in.parquet")
    cwc(f"{SCORE} --output out").refused(message)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "contents"), [("t.parquet", "PAR1 broken"), ("t.jsonl", '{"s": 1}\n{"s": \n'), ("t.csv", "")]
)
def test_an_unreadable_input_is_bad_input(cwc, name, contents):
    Path(name).write_text(contents)
    cwc(f"score --input {name} --model m --output out").refused(name)


@pytest.mark.portable
def test_models_and_outputs_on_a_hadoop_file_system(cwc, spark):
    root = "viewfs://test/data"
    for alpha in (0.05, 0.2):
        saved = cwc(
            f"calibrate --input in.parquet --label y --score s --model {root}/m --mode overwrite --json --alpha", alpha
        ).json
    score = f"score --input in.parquet --model {root}/m --output {root}/out --output-format csv --partition-by day"
    assert cwc(f"{score} --json").json["model_id"] == saved["model_id"]
    again = cwc(f"{score} --mode overwrite")
    if is_classic(spark):
        again.ok()
    else:
        again.refused("Spark Connect cannot rename")
    assert cwc(f"evaluate --input {root}/out --model {root}/m --where day=1 --json").json["rows"] == 100


@pytest.mark.process
def test_a_killed_driver_leaves_the_old_rows_and_the_next_run_cleans_up(cwc):
    cwc(f"{SCORE} --output out").ok()
    before = files("out")
    two_normals(2_000_000).to_parquet("big.parquet")
    command = [*CWC, *["score", "--input", "big.parquet", "--model", "m", "--output", "out", "--mode", "overwrite"]]
    with subprocess.Popen(command, start_new_session=True) as driver:
        wait_until(lambda: glob.glob("out/.cwc-*/new/**/part-*", recursive=True))
        os.killpg(driver.pid, signal.SIGKILL)
    assert {name: data for name, data in files("out").items() if ".cwc-" not in name} == before
    cwc(f"{SCORE} --output out --mode overwrite").ok()
    assert sorted(os.listdir()) == ["big.parquet", "in.parquet", "m", "out"] and not glob.glob("out/.cwc-*")


@pytest.mark.portable
def test_empty_text_and_null_are_one_partition(cwc, rows):
    rows.assign(k=["", None, "a/b"] * 100).to_parquet("in.parquet")
    nightly = f"{SCORE} --output out --partition-by k --mode overwrite"
    cwc(nightly).ok()
    for where in ("k = ''", "k IS NULL", "id % 3 = 0"):
        cwc(f"{nightly} --where", where).refused("100 of the 200 rows")
    for where in ("k = '' OR k IS NULL", "k = 'a/b'"):
        cwc(f"{nightly} --where", where).ok()
    assert sorted(pd.concat(map(pd.read_parquet, glob.glob("out/*/part-*"))).id) == rows.id.tolist()


@pytest.mark.parametrize(("output", "mode"), [("out", 0o700), ("out.csv", 0o600)])
def test_an_output_keeps_its_permissions(cwc, output, mode):
    Path(output).touch(mode) if "csv" in output else Path(output).mkdir(mode)
    for _ in range(2):
        cwc(f"{SCORE} --output {output} --mode overwrite").ok()
        assert Path(output).stat().st_mode & 0o777 == mode


@pytest.mark.portable
def test_an_empty_mount_point_at_the_top_of_a_file_system(cwc, spark):
    for mode in ("error", "append", "overwrite") if is_classic(spark) else ("append",):
        cwc(f"{SCORE} --output viewfs://test/empty --mode {mode}").ok()
    assert spark.read.parquet("viewfs://test/empty").count() == 300


@pytest.mark.parametrize("output", ["out", "out.csv", "out.orc", "out.jsonl", "viewfs://test/data/counted.csv"])
def test_rows_that_did_not_all_arrive_are_not_published(cwc, spark, output):
    cwc(f"{SCORE} --output {output}").ok()
    sink = open_sink(spark, WriteRequest(Location(output), "overwrite"))
    with pytest.raises(InputError, match="99 of 100 rows arrived"):
        sink.write(spark.range(99).selectExpr("id", "'a\\nb' AS text"), lambda: 100)
    assert cwc(f"evaluate --input {output} --model m --json").json["rows"] == 300


def test_a_half_published_folder_is_not_read_and_the_rerun_mends_it(cwc, monkeypatch):
    def kill(*arguments):
        raise OSError("killed")

    cwc(f"{SCORE} --output out").ok()
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "finish", kill)
        assert cwc(f"{SCORE} --output out --mode overwrite").status == 1
    cwc("evaluate --input out --model m").refused("run that job again")
    cwc(f"{SCORE} --output out --mode overwrite").ok()
    assert cwc("evaluate --input out --model m --json").json["rows"] == 300


def test_appends_that_spark_commits_itself_keep_out_of_each_others_way(spark, tmp_path):
    """As behind a remote Connect server. One task of the slow job has finished when the quick job commits."""
    path = str(tmp_path / "out")
    request = WriteRequest(Location(path), "append")
    slow, quick = (DirectSink(request, "parquet", ConnectStore(spark), path) for _ in range(2))
    go = tmp_path / "go"

    def held(number):
        while number and not go.exists():
            time.sleep(0.02)
        return number

    waiting = spark.range(0, 2, 1, 2).select(F.udf(held, "long")("id").alias("id"))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(slow.write, waiting, 2)
        try:
            wait_until(lambda: glob.glob("out/_temporary/*/task_*/part-*"))
            quick.write(spark.range(2, 4, 1, 1), lambda: 2)
            assert sorted(pd.read_parquet(path).id) == [2, 3]
        finally:
            go.touch()
        job.result()
    assert sorted(pd.read_parquet(path).id) == [0, 1, 2, 3]


def test_a_whole_overwrite_may_change_the_layout(cwc):
    cwc(f"{SCORE} --output out --partition-by day").ok()
    cwc(f"{SCORE} --output out --output-format json --mode overwrite").ok()
    cwc(f"{SCORE} --output out --output-format json --mode append").ok()
    assert not glob.glob("out/day=*") and cwc("evaluate --input out --model m --json").json["rows"] == 600


@pytest.mark.parametrize(
    ("kind", "given", "partitions", "added"),
    [
        ("iceberg", {}, ("day",), {"overwrite-mode": "dynamic"}),
        ("delta", {}, ("day",), {"partitionOverwriteMode": "dynamic"}),
        ("delta", {"replaceWhere": "day = 1"}, ("day",), {}),
        ("delta", {"overwriteSchema": "true"}, (), {}),
        ("delta", {"overwriteSchema": "true"}, ("day",), None),
        ("hudi", {}, ("day",), None),
    ],
)
def test_a_table_format_is_told_to_keep_other_partitions_or_is_refused(spark, kind, given, partitions, added):
    request = WriteRequest(Location("out", kind, given), "overwrite", partitions)
    if added is None:
        with pytest.raises(InputError, match="erase every partition"):
            open_sink(spark, request)
    else:
        assert open_sink(spark, request).options == given | added


def test_a_json_column_of_nulls_is_missing_and_one_of_text_is_read(cwc):
    Path("nulls.jsonl").write_text('{"a.b": null, "s": null}\n' * 3)
    assert cwc("score --input nulls.jsonl --model m --output out --json").json["missing"] == {"s": 3}
    Path("text.jsonl").write_text('{"s": null}\n' * 6000 + '{"s": "high"}\n')
    cwc("score --input text.jsonl --model m --output other").refused("'high'")


@pytest.mark.portable
def test_a_batch_that_fails_its_check_while_it_is_written_replaces_nothing(cwc, rows):
    nightly = f"{SCORE} --output out --mode overwrite"
    cwc(nightly).ok()
    before = files("out")
    cwc(f"{nightly} --where false").refused("no rows")
    rows.assign(s=np.nan).to_parquet("in.parquet")
    cwc(nightly).refused("missing in 100% of 300 rows")
    assert files("out") == before


@pytest.mark.parametrize(("settings", "option"), [({"amountCol": "value"}, ""), ({}, "--spot-check 0.3")])
def test_keeping_few_columns_of_a_csv_changes_no_answer(cwc, rows, settings, option):
    rows = rows.assign(value=rows.id + 1.5, s=1 / (1 + np.exp(-rows.s)))
    rows.to_csv("in.csv", index=False)
    calibrate(rows, scoreCol="s", labelCol="y", **settings).save("desk")
    score = f"score --input in.csv --model desk {option}"
    cwc(f"{score} --output all").ok()
    cwc(f"{score} --output few --keep id").ok()
    few = pd.read_parquet("few")
    pd.testing.assert_frame_equal(few, pd.read_parquet("all")[few.columns])
