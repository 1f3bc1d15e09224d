"""What this installation runs on."""

import numpy as np

import _adamplus_native

from ._threads import usable_cpus


def show_config() -> None:
    """Print the versions, the instruction set in use and the default number of threads."""
    from importlib.metadata import version

    print(f"adamplus-native {version('adamplus-native')} on NumPy {np.__version__}")
    print(f"instruction set: {_adamplus_native.ISA} (of {', '.join(_adamplus_native.AVAILABLE)})")
    print(f"threads: {usable_cpus()}")
