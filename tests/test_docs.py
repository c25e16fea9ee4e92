"""The docs' `sh` and `python` examples, and the example config, run on the demo's files."""

import re
import shlex
from pathlib import Path

from cwc_spark import fitting
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def once_for_each_table_and_options(fit):
    """Several pages start with the demo's fit."""
    done = {}

    def remembered(data, options):
        key = repr((data.inputFiles(), options))
        if key not in done:
            done[key] = fit(data, options)
        return done[key]

    return remembered


def test_the_demo_and_every_example(cwc, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "fit", once_for_each_table_and_options(fitting.fit))
    demo = cwc("demo --json").json
    assert demo["fit"]["learned_terms"] and min(demo["evaluate"]["coverage"]) > 0.92
    assert "sent to review" in Path("cwc-demo/report.html").read_text()
    commands = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("cwc ")]
    assert len(commands) > 8
    for command in commands:
        cwc("", *shlex.split(command, comments=True)[1:]).ok()
    described = cwc("describe --model cwc-demo/model --json").json
    hour = next(each for each in described["effects"] if each["column"] == "hour")
    assert hour["effects"][0] > 2 > abs(hour["effects"][-1])  # fraud is likelier at night
    assert described["importance"].get("basket_items", 0) < 0.1 * described["importance"]["amount"]
    for command in ("fit", "score", "audit"):
        cwc(f"{command} --config", ROOT / "conf/payments.toml").ok()
    for block in blocks("python"):
        # The JVM was started in another folder.
        exec(block.replace("cwc-demo/", f"{tmp_path}/cwc-demo/"), {"spark": spark})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
