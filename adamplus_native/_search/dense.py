"""Objectives that are called at every probe: Python of one point or of a batch, and C."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from _adamplus_native.float64 import Evaluator, Function

from .._typing import Floats, Indices, Precision, Reals
from .objective import Constraints, Data, Objective, kernels

_C_SIGNATURE = (
    r"double \(double \*, (intptr_t|npy_intp|s?size_t|Py_ssize_t|long( long)?|int64_t), void \*\)"
)

# Rough nanoseconds for one evaluation.
_C_COST, _BATCH_COST, _PYTHON_COST = 20, 30, 3000


def is_c_function(fun: object) -> bool:
    """Whether this is a `scipy.LowLevelCallable`. Asking by name spares the import of SciPy."""
    return any(kind.__name__ == "LowLevelCallable" for kind in type(fun).__mro__)


@dataclass
class DenseObjective(Objective):
    fun: Any
    n_parameters: int
    args: tuple[Any, ...]
    constraints: Constraints
    vectorized: bool
    data: Data = ()

    def __post_init__(self) -> None:
        in_c = is_c_function(self.fun)
        if in_c:
            self._check_c_function()
        elif not callable(self.fun):
            raise TypeError(f"fun must be callable or a scipy.LowLevelCallable, got {self.fun!r}")
        self.native = in_c and not self.constraints.functions
        self.runs_in_dtype, self.traced, self.sum_of_squares = self.vectorized, False, False
        per_point = _C_COST if self.native else _BATCH_COST if self.vectorized else _PYTHON_COST
        self.cost = per_point * (2 * self.n_parameters + 1)

    def _check_c_function(self) -> None:
        if not re.fullmatch(_C_SIGNATURE, self.fun.signature):
            raise ValueError(
                "a LowLevelCallable must have the signature 'double (double *, intptr_t, void *)', "
                f"got {self.fun.signature!r}"
            )
        if self.args or self.data or self.vectorized:
            raise ValueError(
                "a LowLevelCallable takes no args or data and is not vectorized; "
                "pass what it needs as its user_data"
            )

    def with_data(self, data: Data) -> Self:
        return replace(self, data=data)

    def evaluator(self, dtype: Precision, lanes: int) -> Evaluator:
        native, d, constraints = kernels(dtype), self.n_parameters, self.constraints
        if is_c_function(self.fun):
            functions = [native.CFunction(d, tuple.__getitem__(self.fun, 0))]
        else:
            functions = [self._wrap(dtype, self.fun, "fun", 1, self.data, self.args)]
        for function, size in zip(constraints.functions, constraints.sizes, strict=True):
            functions.append(self._wrap(dtype, function, "a constraint", size, (), ()))
        if len(constraints.matrix):
            functions.append(native.LinearFunction(constraints.matrix))
        width = native.BatchFunction.best_width(d) if self.vectorized else 32
        return native.Dense(d, functions, min(lanes, width))

    def _wrap(
        self,
        dtype: Precision,
        function: Callable[..., Any],
        name: str,
        size: int,
        data: Data,
        args: tuple[Any, ...],
    ) -> Function:
        def row_arguments(problem: int) -> tuple[Any, ...]:
            return (*(array[problem] for array in data), *args)

        def call_batch(x: Reals, problems: Indices) -> Floats:
            m = x.shape[1]
            # As in `x`, the batch is the last axis of each row.
            rows = (np.moveaxis(array[np.resize(problems, m)], 0, -1) for array in data)
            return _checked(function(x, *rows, *args), name, (size, m))

        if self.vectorized:
            return kernels(dtype).BatchFunction(size, call_batch)
        check = functools.partial(_checked, name=name, shape=(size,))
        return kernels(dtype).PythonFunction(
            self.n_parameters, size, function, row_arguments, check
        )


def _checked(result: object, name: str, shape: tuple[int, ...]) -> Floats:
    """What the user's function returned, as contiguous float64 of `shape`."""
    values = np.asarray(result)
    if values.dtype == object and all(hasattr(v, "__float__") for v in values.flat):
        values = values.astype(np.float64)  # Fraction, Decimal, a huge int
    if values.dtype.kind in "fiub" and _long_axes(values.shape) == _long_axes(shape):
        return np.ascontiguousarray(values, np.float64).reshape(shape)
    wanted = shape[1:] if shape[0] == 1 else shape
    expected = f"real numbers of shape {wanted}" if wanted else "one real number"
    came = f"{values.dtype} of shape {values.shape}" if values.ndim else repr(result)
    error = ValueError if values.dtype.kind in "fiub" else TypeError
    raise error(f"{name} must return {expected}, but it returned {came}")


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
