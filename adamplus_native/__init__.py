"""Minimise a function from thousands of starting points on a CPU."""

from ._rule import Adam

__all__ = ["Adam"]
