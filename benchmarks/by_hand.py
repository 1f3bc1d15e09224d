"""The peers: finite-difference Adam with bounds and a best point, as one writes it by hand."""

import numba
import numpy as np

BETA1, BETA2, EPS = 0.9, 0.999, 1e-9


def numpy_adam(fun, starts, low, high, lr, h, steps):
    """All probes of all seeds in one call, in float32. Returns the best points and their values."""
    x = np.ascontiguousarray(starts.T, np.float32)
    d, n = x.shape
    m, v, best_x, best = np.zeros_like(x), np.zeros_like(x), x.copy(), np.full(n, np.inf, x.dtype)
    points, j = np.empty((d, 2 * d + 1, n), x.dtype), np.arange(d)
    for t in range(1, steps + 1):
        lower, upper = np.maximum(x - h, low), np.minimum(x + h, high)
        points[:] = x[:, None]
        points[j, 1 + j], points[j, 1 + d + j] = lower, upper
        values = fun(points.reshape(d, -1)).reshape(-1, n)
        better = values[0] < best
        np.copyto(best, values[0], where=better)
        np.copyto(best_x, x, where=better)
        gradient = (values[1 + d :] - values[1 : 1 + d]) / (upper - lower)
        m += (1 - BETA1) * (gradient - m)
        v += (1 - BETA2) * (gradient * gradient - v)
        x -= lr / (1 - BETA1**t) * m / (np.sqrt(v / (1 - BETA2**t)) + EPS)
        np.clip(x, low, high, out=x)
    return best_x.T, best


def numba_adam(loop, parallel):
    """The same with `loop(x, d)` inlined, a seed at a time. Call it as `numpy_adam` less `fun`."""
    fun = numba.njit(loop, fastmath=True)

    @numba.njit(parallel=parallel, fastmath=True)
    def run(starts, low, high, lr, h, steps):
        n, d = starts.shape
        best_x, best = starts.copy(), np.full(n, 1e300)
        for seed in numba.prange(n):
            x, m, v, gradient = starts[seed].copy(), np.zeros(d), np.zeros(d), np.empty(d)
            power1 = power2 = 1.0
            for _ in range(steps):
                value = fun(x, d)
                if value < best[seed]:
                    best[seed] = value
                    for j in range(d):
                        best_x[seed, j] = x[j]
                for j in range(d):
                    kept = x[j]
                    x[j] = upper = min(kept + h, high)
                    above = fun(x, d)
                    x[j] = lower = max(kept - h, low)
                    gradient[j] = (above - fun(x, d)) / (upper - lower)
                    x[j] = kept
                power1 *= BETA1
                power2 *= BETA2
                for j in range(d):
                    m[j] += (1 - BETA1) * (gradient[j] - m[j])
                    v[j] += (1 - BETA2) * (gradient[j] ** 2 - v[j])
                    step = lr / (1 - power1) * m[j] / (np.sqrt(v[j] / (1 - power2)) + EPS)
                    x[j] = min(max(x[j] - step, low), high)
        return best_x, best

    return run


def c_function(loop):
    """`loop(x, d)` as a `scipy.LowLevelCallable`."""
    from scipy import LowLevelCallable

    fun, types = numba.njit(loop, fastmath=True), numba.types
    signature = types.float64(types.CPointer(types.float64), types.intp, types.voidptr)
    compiled = numba.cfunc(signature, fastmath=True)(lambda x, d, _: fun(x, d))
    return LowLevelCallable(compiled.ctypes)
