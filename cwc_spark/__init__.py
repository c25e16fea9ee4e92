"""Classification with confidence on Apache Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cwc_spark.calibrator import ConfidenceCalibrator
    from cwc_spark.classifier import ConfidenceClassifier
    from cwc_spark.errors import ConvergenceError, InputError
    from cwc_spark.evaluator import AmbiguityEvaluator
    from cwc_spark.fitted.predictor import Predictor
    from cwc_spark.model import ConfidenceModel, calibrate

__version__ = "2.1.0"
__all__ = [
    "AmbiguityEvaluator",
    "ConfidenceCalibrator",
    "ConfidenceClassifier",
    "ConfidenceModel",
    "ConvergenceError",
    "InputError",
    "Predictor",
    "calibrate",
]

# Imported on first use, so that executors and commands without data load none of the driver's libraries.
_MODULES = {
    "AmbiguityEvaluator": "evaluator",
    "ConfidenceCalibrator": "calibrator",
    "ConfidenceClassifier": "classifier",
    "ConfidenceModel": "model",
    "ConvergenceError": "errors",
    "InputError": "errors",
    "Predictor": "fitted.predictor",
    "calibrate": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
