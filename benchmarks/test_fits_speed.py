import pytest

from .curves import FITS
from .fits import ours


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit.name)
def test_a_stack_of_fits(benchmark, fit):
    benchmark(ours, fit, fit.make(2048)[1], workers=1)
