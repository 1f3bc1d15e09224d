"""Many small problems in one call, on the engine that one search uses."""

from .curve_fit import curve_fit
from .minimize import minimize_many
from .result import ManyResult

__all__ = ["ManyResult", "curve_fit", "minimize_many"]
