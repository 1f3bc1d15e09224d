"""The JAX peers: Optax's Adam with bounds and a best point, under `jit` and `scan`."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .by_hand import EPS


def in_jax(fun):
    """The same function, with `jax.numpy` as its `np`."""
    return types.FunctionType(fun.__code__, fun.__globals__ | {"np": jnp})


def autodiff(fun, x, low, high, h):
    """For `x` of shape (d, n)."""
    values, pull_back = jax.vjp(fun, x)
    return values, pull_back(jnp.ones_like(values))[0]


def autodiff_by_seed(fun, x, low, high, h):
    """For `x` of shape (n, d)."""
    return jax.vmap(jax.value_and_grad(fun))(x)


def differences(fun, x, low, high, h):
    """For `x` of shape (d, n)."""
    lower, upper = jnp.maximum(x - h, low), jnp.minimum(x + h, high)
    at = jax.vmap(lambda j, probes: fun(jnp.where((jnp.arange(len(x)) == j)[:, None], probes, x)))
    j = jnp.arange(len(x))
    return fun(x), (at(j, upper) - at(j, lower)) / (upper - lower)


def jax_adam(fun, gradient):
    """Call it as `numpy_adam` less `fun`."""
    fun, by_seed = in_jax(fun), gradient is autodiff_by_seed

    def descend(starts, low, high, lr, h, steps):
        rule = optax.adam(lr, eps=EPS)

        def step(carry, _):
            x, state, best_x, best = carry
            values, slopes = gradient(fun, x, low, high, h)
            better = values < best
            best_x = jnp.where(better[:, None] if by_seed else better, x, best_x)
            moves, state = rule.update(slopes, state)
            return (jnp.clip(x + moves, low, high), state, best_x, jnp.minimum(values, best)), None

        x = starts if by_seed else starts.T
        carry = x, rule.init(x), x, jnp.full(len(starts), jnp.inf)
        (_, _, best_x, best), _ = jax.lax.scan(step, carry, length=steps)
        return best_x if by_seed else best_x.T, best

    compiled = jax.jit(descend, static_argnums=range(1, 6))
    return lambda starts, *rest: jax.block_until_ready(compiled(starts.astype(np.float32), *rest))
