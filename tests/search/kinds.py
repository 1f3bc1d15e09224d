"""One objective as each kind that `minimize` takes, and a few objectives that tests share."""

import ctypes

import numpy as np
from scipy import LowLevelCallable

import adamplus_native as ap

CALLED = ["point", "vectorized", "c"]  # the kinds that run the Python function at every point
KINDS = [*CALLED, "jit"]

_C_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_double, ctypes.POINTER(ctypes.c_double), ctypes.c_ssize_t, ctypes.c_void_p
)


def as_kind(kind, fun):
    """The options that give `fun`, which works on (d,) and on (d, m), in one form."""
    if kind == "c":
        pointer = _C_FUNCTION(lambda x, d, _: float(fun(np.array(x[:d]))))
        return {"fun": LowLevelCallable(pointer)}
    return {"fun": ap.jit(fun) if kind == "jit" else fun, "vectorized": kind == "vectorized"}


def solve(kind, fun, bounds=None, **options):
    small = {"n_seeds": 8, "maxiter": 40} if kind == "c" and "x0" not in options else {}
    return ap.minimize(**as_kind(kind, fun), bounds=bounds, **{"rng": 0, **small, **options})


def numba_function(loop):
    """`loop(x, d)` compiled, so that it runs without the GIL."""
    import numba

    fun, types = numba.njit(loop), numba.types
    signature = types.float64(types.CPointer(types.float64), types.intp, types.voidptr)
    return LowLevelCallable(numba.cfunc(signature)(lambda x, d, _: fun(x, d)).ctypes)


def bowl(x):
    return (x[0] - 10) ** 2 + (x[1] - 20) ** 2


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(axis=0)


def rastrigin(x):
    return (10 + (x - 1) ** 2 - 10 * np.cos(2 * np.pi * (x - 1))).sum(axis=0)


def same_bits(a, b):
    names = ("x", "fun", "xs", "funs", "status", "history", "nit")
    return all(np.array_equal(getattr(a, n), getattr(b, n), equal_nan=True) for n in names)
