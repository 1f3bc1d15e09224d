"""Translate each kernel module to C once, and compile it once per instruction set.

ADAMPLUS_NATIVE_ISA=avx2 builds that set alone. ADAMPLUS_NATIVE_CHECKS=bounds turns Cython's bounds
checks on, and ADAMPLUS_NATIVE_CHECKS=sanitizers the compiler's.
"""

import os
import platform
import shutil
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

PACKAGE = "_adamplus_native"
SOURCE = Path("src", PACKAGE)
CHECKS = os.environ.get("ADAMPLUS_NATIVE_CHECKS") or "fast"
BUILD = Path("build", CHECKS)

# No -ffast-math: it breaks the NaN tests and changes the whole process's floating-point mode.
# No contraction: a lane must get the same bits in a loop's vector body and in its remainder.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-wrapv"]
FLAGS += {
    "fast": [],
    "bounds": ["-O1"],
    "sanitizers": ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
}[CHECKS]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
if only := os.environ.get("ADAMPLUS_NATIVE_ISA"):
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}


def extension(name, source, flags):
    return Extension(
        f"{PACKAGE}.{name}",
        [str(source)],
        include_dirs=[str(SOURCE), np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS + flags,
        extra_link_args=[flag for flag in FLAGS if flag.startswith("-fsanitize")],
        depends=[str(header) for header in SOURCE.glob("*.h")],
    )


def variants(translated):
    """One extension per instruction set, each from its own copy so that objects do not collide."""
    source = Path(translated.sources[0])
    if source.stem == "cpu":  # It makes the choice, so it must run anywhere.
        yield extension("cpu", source, [])
        return
    for isa, flags in INSTRUCTION_SETS.items():
        (BUILD / isa).mkdir(exist_ok=True)
        (SOURCE / isa).mkdir(exist_ok=True)  # An editable install puts the binaries here.
        yield extension(f"{isa}.{source.stem}", shutil.copy2(source, BUILD / isa), flags)


modules = cythonize(
    [extension(source.stem, source, []) for source in sorted(SOURCE.glob("*.pyx"))],
    build_dir=str(BUILD),
    include_path=["src"],
    compiler_directives={
        "language_level": 3,
        "boundscheck": CHECKS == "bounds",
        "initializedcheck": CHECKS == "bounds",
        "wraparound": False,
        "cdivision": True,
        "auto_pickle": False,
    },
)

setup(
    packages=[*find_packages(include=["adamplus_native*"]), PACKAGE],
    package_dir={PACKAGE: str(SOURCE)},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[variant for module in modules for variant in variants(module)],
    options={"build": {"build_base": str(BUILD)}, "build_ext": {"parallel": os.cpu_count()}},
)
