"""Finite-difference Adam in plain NumPy, one seed at a time, straight from its definition."""

import numpy as np


def adam_path(fun, x, low, high, rule, fd_step, steps, integer=False):
    """The last position, and the lowest value seen."""
    x, (beta1, beta2) = np.array(x, float), rule.betas or (0.9, 0.999)
    m, v, lowest = np.zeros_like(x), np.zeros_like(x), np.inf
    h = np.where(integer, np.maximum(np.rint(fd_step), 1), fd_step) * np.ones_like(x)
    for t in range(steps):
        point, gradient = np.where(integer, np.rint(x), x), np.zeros_like(x)
        lowest = min(lowest, fun(point))
        for j, move in enumerate(np.diag(h)):
            lower, upper = np.maximum(point - move, low), np.minimum(point + move, high)
            lowest = min(lowest, fun(lower), fun(upper))
            if upper[j] > lower[j]:
                gradient[j] = (fun(upper) - fun(lower)) / (upper[j] - lower[j])
        m = beta1 * m + (1 - beta1) * gradient
        v = beta2 * v + (1 - beta2) * gradient**2
        if rule.bias_correction == "compounding":
            m, v = m / (1 - beta1 ** (t + 1)), v / (1 - beta1 ** (t + 1))
            top, bottom = m + rule.eps, v
        elif rule.bias_correction == "standard":
            top, bottom = m / (1 - beta1 ** (t + 1)), v / (1 - beta2 ** (t + 1))
        else:
            top, bottom = m, v
        lr = np.array(rule.lr) * rule.gamma ** sum(milestone < t for milestone in rule.milestones)
        x = np.clip(x - lr * top / (np.sqrt(bottom) + rule.eps), low, high)
    return x, lowest
