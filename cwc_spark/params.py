"""The options as `pyspark.ml` parameters."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pyspark.ml.param import Param, Params
from pyspark.ml.param import TypeConverters as To

from cwc_spark.errors import InputError, listed
from cwc_spark.fitted.options import DECLARED, DEFAULTS, Declared, spread_alpha
from cwc_spark.values.keys import printed

Stage = TypeVar("Stage", bound="OptionParams")
_CONVERTERS: dict[str, Any] = {"column": To.toString, "columns": To.toListString, "text": str, "whole": To.toInt}
_CONVERTERS |= {"share": To.toFloat, "number": To.toFloat, "switch": To.toBoolean}
_CONVERTERS["labels"] = lambda labels: [printed(label) for label in To.toList(labels)]
_CONVERTERS["shares"] = lambda shares: {printed(label): To.toFloat(share) for label, share in dict(shares).items()}
# Parameter: (field of Options, declaration)
PARAMS = {declared.param: (name, declared) for name, declared in DECLARED.items() if declared.param}
PARAMS["featuresCol"] = "features", Declared("featuresCol", "column", "a vector, in place of inputCols", trains=True)
CALIBRATION_PARAMS = [name for name, (_, declared) in PARAMS.items() if not declared.trains]


def param(name: str) -> Param:
    declared = PARAMS[name][1]
    choices = f": {' or '.join(declared.choices)}" if declared.choices else ""
    return Param(Params._dummy(), name, declared.meaning + choices, _CONVERTERS[declared.kind])


def _default(name: str) -> Any:
    default = DEFAULTS[PARAMS[name][0]] if name in PARAMS else None
    return None if default == () else default


class OptionParams(Params):
    """A stage whose constructor takes its parameters by keyword. `takes` declares them."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{each.name: _default(each.name) for each in self.params if _default(each.name) is not None})
        self.setParams(**params)

    def setParams(self: Stage, **params: Any) -> Stage:
        """Set any of the constructor's options. None goes back to the default."""
        _check_names(params, [each.name for each in self.params], type(self).__name__)
        for name in params:
            self.clear(self.getParam(name))
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def _option_values(self) -> dict[str, Any]:
        given = {key.name: self.getOrDefault(key) for key in self.params if self.isSet(key)}
        return option_values({name: value for name, value in given.items() if name in PARAMS and value is not None})


def takes(names: Iterable[str]) -> Callable[[type[Stage]], type[Stage]]:
    def declare(stage: type[Stage]) -> type[Stage]:
        for name in names:
            setattr(stage, name, param(name))
        keywords = [name for name, value in vars(stage).items() if isinstance(value, Param)]
        shown = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_default(name)) for name in keywords]
        stage.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        return stage

    return declare


def option_values(params: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments for `Options`."""
    if params.get("inputCols") and params.get("featuresCol"):
        raise InputError("Give inputCols or featuresCol, not both.")
    values = {}
    for name, value in params.items():
        field, declared = PARAMS[name]
        value = None if value is None else _CONVERTERS[declared.kind](value)
        value = DEFAULTS[field] if value is None and declared.kind in ("labels", "switch") else value
        if value is None and DEFAULTS[field] is not None:
            continue  # an α cannot be switched off, so it stays as it was
        values[field] = (value,) if name == "featuresCol" else tuple(value) if isinstance(value, list) else value
    return spread_alpha(values)


def calibration_values(params: Mapping[str, Any]) -> dict[str, Any]:
    _check_names(params, CALIBRATION_PARAMS, "Calibration")
    return option_values(params)


def _check_names(given: Iterable[str], allowed: list[str], taker: str) -> None:
    if unknown := [name for name in given if name not in allowed]:
        raise TypeError(f"{taker} takes no {listed(unknown)}. It takes {listed(allowed, len(allowed))}.")
