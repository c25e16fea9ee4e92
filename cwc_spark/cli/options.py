"""The commands and their options, from the command line and from a TOML file."""

import argparse
import csv
import difflib
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from cwc_spark import __version__
from cwc_spark.analysis.periods import CALENDAR_PERIODS
from cwc_spark.errors import InputError, listed
from cwc_spark.fitted.options import DECLARED, DEFAULTS, Declared, spread_alpha

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _names(text: str) -> tuple[str, ...]:
    """Comma-separated; a name that holds a comma goes in double quotes."""
    return tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name.strip())


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key.strip(), value


def _class_share(text: str) -> tuple[str, float]:
    label, _, share = text.rpartition("=")  # a label such as <=50K has one too
    with suppress(ValueError):
        if label:
            return label.strip(), float(share)
    raise argparse.ArgumentTypeError("write it as LABEL=0.01")


def _columns(meaning: str) -> dict[str, Any]:
    return {"metavar": "COLS", "type": _names, "help": meaning}


def _number(meaning: str) -> dict[str, Any]:
    return {"metavar": "X", "type": float, "help": meaning}


def _pairs(meaning: str) -> dict[str, Any]:
    return {"metavar": "KEY=VALUE", "type": _pair, "action": "append", "help": meaning}


def _switch(meaning: str) -> dict[str, Any]:
    return {"action": "store_true", "help": meaning}


def _of_model(declared: Declared, default: Any) -> dict[str, Any]:
    meaning = declared.meaning + (f" ({default})" if default not in (None, "", (), False, "label") else "")
    if declared.choices:
        return {"choices": declared.choices, "help": meaning}
    simple: dict[str, dict[str, Any]] = {
        "column": {"metavar": "COL"},
        "text": {"metavar": "TEXT"},
        "whole": {"metavar": "N", "type": int},
        "labels": {"metavar": "LABELS", "type": _names},
        "shares": {"metavar": "LABEL=X", "type": _class_share, "action": "append"},
    }
    if declared.kind in simple:
        return {**simple[declared.kind], "help": meaning}
    return {"columns": _columns, "switch": _switch}.get(declared.kind, _number)(meaning)


OPTIONS: dict[str, dict[str, Any]] = {
    **{name.replace("_", "-"): _of_model(declared, DEFAULTS[name]) for name, declared in DECLARED.items()},
    "input": {"metavar": "SRC", "help": "a path, table:db.name or a jdbc: URL"},
    "input-format": {"metavar": "NAME", "help": "any Spark format; by default from the extension or contents"},
    "input-option": _pairs("passed to Spark's reader; may be repeated"),
    "input-table": {"metavar": "NAME", "help": "the table behind a jdbc: input"},
    "no-header": _switch("the CSV has no header: its columns are _c0, _c1, ..."),
    "header-row": {"metavar": "N", "type": int, "help": "the CSV's header line, from 1, where it cannot be found"},
    "where": {"metavar": "SQL", "help": "a filter on the input"},
    "credentials": {
        "metavar": "FILE",
        "help": "TOML with user and password; or set CWC_JDBC_USER and CWC_JDBC_PASSWORD",
    },
    "model": {"metavar": "DIR", "help": "the model's folder"},
    "from": {"metavar": "DIR", "help": "a saved model to give new thresholds, with its settings"},
    "without": {
        "metavar": "NAMES",
        "type": _names,
        "help": "settings of the saved model to turn off, such as delta,segment",
    },
    "output": {"metavar": "DST", "help": "where to write"},
    "output-format": {"metavar": "NAME", "help": "any Spark format; by default from the extension, or Parquet"},
    "output-option": _pairs("passed to Spark's writer; may be repeated"),
    "output-table": {"metavar": "NAME", "help": "the table behind a jdbc: output"},
    "partition-by": _columns("an overwrite replaces only the partitions that it writes"),
    "keep": _columns("input columns to copy to the output (all)"),
    "escape-formulas": _switch("in a CSV folder too, put ' before text that a spreadsheet would run"),
    "raw-cells": _switch("in a single CSV file, leave formula-like text as it is"),
    "mode": {"choices": ("error", "overwrite", "append"), "help": "when the output or model exists (error)"},
    "max-ambiguity": _number("the share of rows that can be reviewed"),
    "max-flagged": _number("the share of rows that can be flagged"),
    "max-set-size": _number("the mean number of labels that a row can have"),
    "cost-review": _number("what reviewing one row costs"),
    "cost-miss": _number("what one missed row costs; with an amount, the row's own if unset"),
    "cost-false-flag": _number("what one wrongly flagged row costs"),
    "against": {"metavar": "DIR", "help": "the model that --model would replace"},
    "level": _number("the chance of a false alarm (0.01)"),
    "period": {"choices": CALENDAR_PERIODS, "help": "of the tests by time (month)"},
    "fail-on": {"metavar": "STATUSES", "type": _names, "help": "which exit 3: fail, drift, inconclusive, or none"},
    "dialect": {"metavar": "NAME", "help": "spark, postgres, duckdb, snowflake, snowflake-quoted, bigquery or trino"},
    "table": {"metavar": "NAME", "help": "the table that the SELECT reads"},
    "config": {"metavar": "FILE", "help": "TOML with these options; flags win"},
    "json": _switch("print one JSON object"),
    "json-output": {"metavar": "PATH", "help": "write that object, or the error, to a file"},
    "master": {"metavar": "URL", "help": "Spark's master, when not under spark-submit"},
    "jars": {"metavar": "FILES", "help": "comma-separated, such as a JDBC driver"},
    "spark-conf": _pairs("a Spark setting; may be repeated"),
    "quiet": _switch("print no progress"),
    "verbose": _switch("print Spark's logs and stack traces"),
}
_COMMON = "config json json-output master jars spark-conf quiet verbose"
_INPUT = "input input-format input-option input-table no-header header-row where credentials"
_LABELS = "label id weight without segment time time-format label-delay as-of"
_PROMISE, _TRAINING = (
    " ".join(name.replace("_", "-") for name, each in DECLARED.items() if each.trains == trains and name != "score")
    for trains in (False, True)
)
# Command: (what it does, its required options, its others)
COMMANDS = {
    "demo": ("fit, score, evaluate and report on generated data", "", "output"),
    "fit": ("learn a model and its thresholds", "input label model", f"{_PROMISE} {_TRAINING} mode {_INPUT}"),
    "score": (
        "answer each row with the labels that are possible",
        "input model output",
        "mode keep prefix p-values priority spot-check reasons id partition-by output-format output-option "
        f"output-table raw-cells escape-formulas {_INPUT}",
    ),
    "evaluate": ("measure coverage and ambiguity on labelled rows", "input model", f"{_LABELS} prevalence {_INPUT}"),
    "calibrate": (
        "thresholds for any model's score, or new ones for a saved model",
        "input model",
        f"score from without {_PROMISE} mode {_INPUT}",
    ),
    "plan": (
        "the trade-off between α and ambiguity",
        "model",
        "max-ambiguity max-flagged max-set-size cost-review cost-miss cost-false-flag alpha alpha0 alpha1 prevalence",
    ),
    "audit": ("test whether the promise still holds", "input model", f"level period fail-on prefix {_LABELS} {_INPUT}"),
    "compare": ("what would change if one model replaced another", "input model against", f"{_LABELS} {_INPUT}"),
    "report": ("write one HTML page about a model", "model output", f"mode level period prefix {_LABELS} {_INPUT}"),
    "describe": ("the summary, each column's effect, and every term", "model", ""),
    "export": ("print the model as one SELECT", "model dialect table", "keep prefix priority spot-check id"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _option_names(command: str) -> list[str]:
    _, required, others = COMMANDS[command]
    return list(dict.fromkeys(f"{required} {others} {_COMMON}".split()))


def _parser() -> _Parser:
    parser = _Parser(prog="cwc", description="Classification with confidence, on Apache Spark.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"cwc-spark {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, (purpose, required, _) in COMMANDS.items():
        own = commands.add_parser(
            command, help=purpose, description=purpose, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        groups = {True: own.add_argument_group("required"), False: own}
        for name in _option_names(command):
            groups[name in required.split()].add_argument(f"--{name}", **OPTIONS[name])
    return parser


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The options that were given, and `command`, under names with underscores."""
    parser = _parser()
    given = _layer(parser, arguments)
    command = given["command"]
    if "config" in given:
        saved = _layer(parser, [command, *_config_arguments(given["config"], command)])
        given = saved | given | {key: saved[key] | given[key] for key in given if isinstance(saved.get(key), dict)}
    missing = [f"--{name}" for name in COMMANDS[command][1].split() if name not in given]
    if missing:
        raise InputError(f"`cwc {command}` needs {' and '.join(missing)}. See `cwc {command} --help`.")
    return given


def salvage(arguments: Sequence[str]) -> dict[str, Any]:
    """The paths among options that `parse` refused, so that the failure can still be recorded."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in ("json-output", "config", "input", "output", "model"):
        parser.add_argument(f"--{name}", nargs="?")
    found = {key: value for key, value in vars(parser.parse_known_args(arguments)[0]).items() if value}
    with suppress(KeyError, InputError):
        config = read_toml(found["config"])
        for section in (config.get(arguments[0], {}), config):
            found = {key.replace("-", "_"): value for key, value in section.items() if isinstance(value, str)} | found
    return found | {"command": arguments[0]}


def _layer(parser: _Parser, arguments: Sequence[str]) -> dict[str, Any]:
    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        name = unknown[0].partition("=")[0]  # its value could be a password
        raise InputError(f"`cwc {parsed.command}` has no option {name}.{_suggestion(name.lstrip('-'), parsed.command)}")
    given = {key: dict(value) if isinstance(value, list) else value for key, value in vars(parsed).items()}
    return spread_alpha(given)


def _suggestion(name: str, command: str) -> str:
    close = difflib.get_close_matches(name, _option_names(command), 1)
    return f" Did you mean {close[0]}?" if close else f" See `cwc {command} --help`."


def read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML: {error}") from None


def _config_arguments(path: str, command: str) -> list[str]:
    """Top-level keys serve every command that has them; a table named after a command serves that one."""
    config = read_toml(path)
    sections = {name: config.pop(name) for name in COMMANDS if isinstance(config.get(name), dict)}
    for section, keys in [(None, config), *sections.items()]:
        known = _option_names(section) if section else list(OPTIONS)
        unknown = [key for key in keys if key.replace("_", "-") not in known or key == "config"]
        if unknown:
            raise InputError(f"Unknown key {listed(unknown)} in {path}.{_suggestion(unknown[0], section or command)}")
    arguments: list[str] = []
    for key, value in [*config.items(), *sections.get(command, {}).items()]:
        name = key.replace("_", "-")
        if name not in _option_names(command):
            continue
        if OPTIONS[name].get("action") == "store_true" and isinstance(value, bool):
            arguments = [*arguments, f"--{name}"] if value else [other for other in arguments if other != f"--{name}"]
        elif isinstance(value, dict):
            arguments += [f"--{name}={inner}={_text(setting)}" for inner, setting in value.items()]
        elif isinstance(value, list) and OPTIONS[name].get("action") == "append":
            arguments += [f"--{name}={item}" for item in value]
        elif isinstance(value, list) and OPTIONS[name].get("type") is _names:
            arguments.append(f"--{name}=" + ",".join('"' + _text(item).replace('"', '""') + '"' for item in value))
        else:
            arguments.append(f"--{name}={','.join(map(_text, value)) if isinstance(value, list) else _text(value)}")
    return arguments


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
