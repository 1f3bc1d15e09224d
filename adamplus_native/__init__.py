"""Minimise a function from thousands of starting points on a CPU."""

import importlib
from types import ModuleType

from ._adam_plus import Optimizer_Adam
from ._config import show_config
from ._jit import TraceError, jit
from ._many import ManyResult, curve_fit, minimize_many
from ._minimize import minimize, scipy_method
from ._problem.problem import Status
from ._rule import Adam
from ._search.lr_check import LearningRateWarning
from ._search.multistart import MultiStart
from ._search.result import Result

__all__ = [
    "Adam",
    "LearningRateWarning",
    "ManyResult",
    "MultiStart",
    "Optimizer_Adam",
    "Result",
    "Status",
    "TraceError",
    "curve_fit",
    "jit",
    "minimize",
    "minimize_many",
    "scipy_method",
    "show_config",
]


def __getattr__(name: str) -> ModuleType:
    """Import on first use the parts that need SciPy, matplotlib or scikit-learn."""
    if name in ("filters", "models", "plot", "updaters"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
