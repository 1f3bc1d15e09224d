"""The kernels' tests again, on each other build that this machine can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import _adamplus_native as native


def python(*arguments, isa):
    environment = {**os.environ, "ADAMPLUS_NATIVE_ISA": isa}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.kernel
def test_the_chosen_build_is_the_one_loaded():
    from _adamplus_native import float32

    assert Path(float32.__file__).parent.name == native.ISA
    assert os.environ.get("ADAMPLUS_NATIVE_ISA", native.AVAILABLE[-1]) == native.ISA


@pytest.mark.parametrize("isa", [isa for isa in native.AVAILABLE if isa != native.ISA])
def test_the_kernels(isa):
    tests = str(Path(__file__).parent)
    done = python("-m", "pytest", "-q", "-m", "kernel", "-p", "no:cacheprovider", tests, isa=isa)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_unknown_set_is_refused():
    assert "but this CPU and build have" in python("-c", "import adamplus_native", isa="mmx").stderr
