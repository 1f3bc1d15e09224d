"""72 standard global test problems, in a half to tune on and a half to report.

`python -m benchmarks.global_problems` lists them and checks each known minimum.
"""

import numpy as np

from . import formulas as f
from .problem import TOLERANCE, Problem, problem

__all__ = ["HALVES", "PROBLEMS", "TOLERANCE", "Problem"]


def relative_noise(size):
    """BBOB's Gaussian noise, which vanishes at a minimum of 0."""
    return lambda value, rng: value * np.exp(size * rng.standard_normal())


def added_noise(size):
    return lambda value, rng: value + size * rng.standard_normal()


def cec_noise(value, rng):
    return value * (1 + 0.4 * abs(rng.standard_normal()))


def uniform_noise(value, rng):
    return value + rng.random()


PUBLISHED = {"place": "published"}
ROTATED = {"place": "rotated"}

BRANIN = f.branin, 2, [(-5, 10), (0, 15)], (np.pi, 2.275), 0.3978873577
HARTMANN_3 = f.hartmann, 3, (0, 1), (0.114589, 0.555649, 0.852547), -3.862779787
HARTMANN_6_X = 0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.657301
DIXON_PRICE_X = 2 ** (2 ** (1 - f.ranks(10)) - 1)
MICHALEWICZ_X = np.ravel(
    [
        [2.202906, 1.570796, 1.284992, 1.923058, 1.720470],
        [1.570796, 1.454414, 1.756087, 1.655717, 1.570796],
    ]
)
MEYER_BOX = [(1e-4, 1), (10, 1e4), (10, 1e3)]
MEYER_X = 5.6096364710e-3, 6181.3463463, 345.22363462

# Least-squares problems are published without a box. Each gets one that spans decades.
PROBLEMS = [
    problem("smooth", f.beale, 2, (-4.5, 4.5), (3, 0.5)),
    problem("smooth", *BRANIN, **PUBLISHED),
    problem("smooth", f.easom, 2, (-100, 100), np.pi, -1),
    problem("smooth", f.goldstein_price, 2, (-2, 2), (0, -1), 3),
    problem("smooth", f.six_hump_camel, 2, (-5, 5), (0.089842, -0.712656), -1.031628453),
    problem("smooth", *HARTMANN_3, **PUBLISHED),
    problem("smooth", f.shekel, 4, (0, 10), (4.00075, 4.00059, 3.99966, 3.99951), -10.53640982),
    problem("smooth", f.shekel_five, 4, (0, 10), (4.00004, 4.00013) * 2, -10.15319968),
    problem("smooth", f.hartmann, 6, (0, 1), HARTMANN_6_X, -3.322368011, **PUBLISHED),
    problem("smooth", f.dixon_price, 10, (-10, 10), DIXON_PRICE_X, **ROTATED),
    problem("smooth", f.styblinski_tang, 10, (-5, 5), -2.903534, -391.6616570),
    problem("smooth", f.zakharov, 20, (-5, 10), **ROTATED),
    problem("rippled", f.cross_in_tray, 2, (-10, 10), 1.349407, -2.062611871),
    problem("rippled", f.drop_wave, 2, (-5.12, 5.12), 0, -1),
    problem("rippled", f.eggholder, 2, (-512, 512), (512, 404.2318), -959.6406627, **PUBLISHED),
    problem("rippled", f.foxholes, 2, (-65.536, 65.536), -31.97833, 0.9980038378),
    problem("rippled", f.holder_table, 2, (-10, 10), (8.05502, 9.66459), -19.2085026, **PUBLISHED),
    problem("rippled", f.schaffer_f6, 2, (-100, 100)),
    problem("rippled", f.shubert, 2, (-10, 10), (-7.083506, 4.858057), -186.7309088),
    problem("rippled", f.salomon, 3, (-100, 100)),
    problem("rippled", f.griewank, 4, (-600, 600)),
    problem("rippled", f.weierstrass, 5, (-0.5, 0.5)),
    problem("rippled", f.alpine, 6, (-10, 10)),
    problem("rippled", f.michalewicz, 10, (0, np.pi), MICHALEWICZ_X, -9.660151716, **PUBLISHED),
    problem("rippled", f.schwefel, 10, (-500, 500), 420.968746, **PUBLISHED),
    problem("rippled", f.rastrigin, 20, (-5.12, 5.12)),
    problem("rippled", f.levy, 30, (-10, 10), 1),
    problem("rippled", f.rastrigin, 10, (-5.12, 5.12), **ROTATED),
    problem("rippled", f.ackley, 20, (-32.768, 32.768), **ROTATED),
    problem("rippled", f.griewank, 30, (-600, 600), **ROTATED),
    problem("stepped", f.tripod, 2, (-100, 100), (0, -50), **PUBLISHED),
    problem("stepped", f.corana, 4, (-1000, 1000)),
    problem("stepped", f.step_ellipsoid, 4, (-5, 5)),
    problem("stepped", f.de_jong_step, 5, (-5.12, 5.12), -5.06, **PUBLISHED),
    problem("stepped", f.step_of_squares, 6, (-100, 100)),
    problem("stepped", f.step_rastrigin, 10, (-5.12, 5.12)),
    problem("stepped", f.step, 30, (-100, 100)),
    problem("stepped", f.step_ellipsoid, 10, (-5, 5), **ROTATED),
    problem("ill-conditioned", f.bukin_six, 2, [(-15, -5), (-3, 3)], (-10, 1)),
    problem("ill-conditioned", f.helical_valley, 3, (-10, 10), (1, 0, 0)),
    problem("ill-conditioned", f.powell_singular, 4, (-4, 5)),
    problem("ill-conditioned", f.power_sum, 4, (0, 4), (1, 2, 2, 3)),
    problem("ill-conditioned", f.wood, 4, (-10, 10), 1),
    problem("ill-conditioned", f.rosenbrock, 20, (-30, 30), 1),
    problem("ill-conditioned", f.ellipsoid, 30, (-100, 100)),
    problem("ill-conditioned", f.bent_cigar, 10, (-100, 100), **ROTATED),
    problem("ill-conditioned", f.rosenbrock, 10, (-5, 10), 1, **ROTATED),
    problem("ill-conditioned", f.discus, 20, (-100, 100), **ROTATED),
    problem("wide-ranged", f.brown_badly_scaled, 2, (1e-7, 1e7), (1e6, 2e-6), **PUBLISHED),
    problem(
        "wide-ranged", f.powell_badly_scaled, 2, (1e-7, 100), (1.098159e-5, 9.106146), **PUBLISHED
    ),
    problem("wide-ranged", f.box_exp, 3, (1e-2, 1e3), (1, 10, 1), **PUBLISHED),
    problem(
        "wide-ranged", f.gulf, 3, [(0.1, 1e3), (0.1, 1e3), (0.01, 10)], (50, 25, 1.5), **PUBLISHED
    ),
    problem("wide-ranged", f.meyer, 3, MEYER_BOX, MEYER_X, 87.94585517, **PUBLISHED),
    problem("wide-ranged", f.biggs_exp, 4, (1e-2, 1e3), (1, 10, 1, 5), **PUBLISHED),
    problem(
        "wide-ranged",
        f.de_villiers_glasser,
        4,
        (1, 100),
        (60.137, 1.371, 3.112, 1.761),
        **PUBLISHED,
    ),
    problem("wide-ranged", f.schwefel_product, 10, (-100, 100)),
    problem("noisy", *BRANIN, **PUBLISHED, noise=added_noise(0.01)),
    problem("noisy", *HARTMANN_3, **PUBLISHED, noise=added_noise(0.01)),
    problem("noisy", f.rosenbrock, 3, (-5, 5), 1, noise=relative_noise(0.01)),
    problem("noisy", f.ackley, 4, (-32.768, 32.768), noise=relative_noise(0.01)),
    problem("noisy", f.quartic, 5, (-1.28, 1.28), noise=uniform_noise),
    problem("noisy", f.sphere, 5, (-5, 5), noise=relative_noise(1)),
    problem("noisy", f.schwefel_ridge, 10, (-100, 100), noise=cec_noise),
    problem("noisy", f.ellipsoid, 10, (-5, 5), **ROTATED, noise=relative_noise(0.01)),
    problem("integer", f.gear_train, 4, (12, 60), (16, 19, 43, 49), **PUBLISHED, integers=4),
    problem("integer", f.powell_singular, 4, (-100, 100), integers=4),
    problem("integer", f.integer_quadratic, 5, (-100, 100), (0, 11, 22, 16, 6), -737, integers=5),
    problem("integer", f.rosenbrock, 6, (-10, 10), 1, integers=3),
    problem("integer", f.rastrigin, 8, (-10, 10), integers=4),
    problem("integer", f.ackley, 30, (-32, 32), integers=15),
    problem("integer", f.levy, 10, (-10, 10), 1, **ROTATED, integers=5),
    problem("integer", f.schwefel_ridge, 12, (-100, 100), **ROTATED, integers=6),
]


def _deal(problems):
    """Each kind is dealt in turn from small to large, and the halves take turns to go first."""
    halves = [], []
    for first, kind in enumerate(sorted({p.kind for p in problems})):
        deck = sorted(
            (p for p in problems if p.kind == kind), key=lambda p: (p.rotated, p.d, p.name)
        )
        for turn, dealt in enumerate(deck, first):
            halves[turn % 2].append(dealt)
    return halves


HALVES = dict(zip(("tune", "test"), _deal(PROBLEMS), strict=True))
