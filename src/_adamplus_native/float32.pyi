# The same source as float64, less the polish.
from .float64 import *  # noqa: F403
