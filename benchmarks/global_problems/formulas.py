"""The published formulas, in ordinary NumPy on `x` of shape (d,).

The names are those of the usual collections: Dixon and Szegő; De Jong; Moré, Garbow and Hillstrom;
Yao, Liu and Lin; Jamil and Yang; and the CEC 2005 and BBOB suites.
"""

import functools

import numpy as np


@functools.cache
def ranks(d):
    return np.arange(1.0, d + 1)


@functools.cache
def ramp(d, top):
    """Weights that rise geometrically from 1 to `top`."""
    return np.geomspace(1, top, d)


def sphere(x):
    return x @ x


# Smooth


def beale(x):
    a, b = x
    return (1.5 - a + a * b) ** 2 + (2.25 - a + a * b**2) ** 2 + (2.625 - a + a * b**3) ** 2


def branin(x):
    a, b = x
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def dixon_price(x):
    return (x[0] - 1) ** 2 + ranks(len(x))[1:] @ (2 * x[1:] ** 2 - x[:-1]) ** 2


def easom(x):
    a, b = x
    return -np.cos(a) * np.cos(b) * np.exp(-((a - np.pi) ** 2) - (b - np.pi) ** 2)


def goldstein_price(x):
    a, b = x
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return (1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second)


HARTMANN_DEPTHS = np.array([1, 1.2, 3, 3.2])
HARTMANN = {  # each well's curvatures, and its centre
    3: (
        np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]),
        np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
        / 1e4,
    ),
    6: (
        np.array(
            [
                [10, 3, 17, 3.5, 1.7, 8],
                [0.05, 10, 17, 0.1, 8, 14],
                [3, 3.5, 1.7, 10, 17, 8],
                [17, 8, 0.05, 10, 0.1, 14],
            ]
        ),
        np.array(
            [
                [1312, 1696, 5569, 124, 8283, 5886],
                [2329, 4135, 8307, 3736, 1004, 9991],
                [2348, 1451, 3522, 2883, 3047, 6650],
                [4047, 8828, 8732, 5743, 1091, 381],
            ]
        )
        / 1e4,
    ),
}


def hartmann(x):
    curvatures, centres = HARTMANN[len(x)]
    return -(HARTMANN_DEPTHS @ np.exp(-(curvatures * (x - centres) ** 2).sum(axis=1)))


SHEKEL_WIDTHS = np.array([1, 2, 2, 4, 4, 6, 3, 7, 5, 5]) / 10
SHEKEL_CENTRES = np.tile(
    [[4, 4], [1, 1], [8, 8], [6, 6], [3, 7], [2, 9], [5, 5], [8, 1], [6, 2], [7, 3.6]], 2
)
SHEKEL_CENTRES[6, 2:] = 3


def shekel(x, wells=10):
    return -(1 / (((x - SHEKEL_CENTRES[:wells]) ** 2).sum(axis=1) + SHEKEL_WIDTHS[:wells])).sum()


def shekel_five(x):
    return shekel(x, 5)


def six_hump_camel(x):
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def styblinski_tang(x):
    squares = x**2
    return 0.5 * (squares * (squares - 16) + 5 * x).sum()


def zakharov(x):
    weighted = 0.5 * (ranks(len(x)) @ x)
    return x @ x + weighted**2 + weighted**4


# Rippled


def ackley(x):
    d = len(x)
    funnel = np.exp(-0.2 * np.sqrt(x @ x / d))
    return 20 + np.e - 20 * funnel - np.exp(np.cos(2 * np.pi * x).sum() / d)


def alpine(x):
    return np.abs(x * np.sin(x) + 0.1 * x).sum()


def cross_in_tray(x):
    a, b = x
    tray = np.exp(np.abs(100 - np.sqrt(a**2 + b**2) / np.pi))
    return -1e-4 * (np.abs(np.sin(a) * np.sin(b) * tray) + 1) ** 0.1


def drop_wave(x):
    square = x @ x
    return -(1 + np.cos(12 * np.sqrt(square))) / (0.5 * square + 2)


def eggholder(x):
    a, b = x[0], x[1] + 47
    return -b * np.sin(np.sqrt(np.abs(b + a / 2))) - a * np.sin(np.sqrt(np.abs(a - b)))


FOXHOLES = np.array([(a, b) for b in range(-32, 33, 16) for a in range(-32, 33, 16)], float)


def foxholes(x):
    return 1 / (0.002 + (1 / (ranks(25) + ((x - FOXHOLES) ** 6).sum(axis=1))).sum())


def griewank(x):
    return 1 + x @ x / 4000 - np.cos(x / np.sqrt(ranks(len(x)))).prod()


def holder_table(x):
    a, b = x
    return -np.abs(np.sin(a) * np.cos(b) * np.exp(np.abs(1 - np.sqrt(a**2 + b**2) / np.pi)))


def levy(x):
    w = 1 + (x - 1) / 4
    inner = (w[:-1] - 1) ** 2 @ (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + inner + last


def michalewicz(x):
    return -(np.sin(x) @ np.sin(ranks(len(x)) * x**2 / np.pi) ** 20)


def rastrigin(x):
    return 10 * len(x) + x @ x - 10 * np.cos(2 * np.pi * x).sum()


def salomon(x):
    radius = np.sqrt(x @ x)
    return 1 - np.cos(2 * np.pi * radius) + 0.1 * radius


def schaffer_f6(x):
    square = x @ x
    return 0.5 + (np.sin(np.sqrt(square)) ** 2 - 0.5) / (1 + 0.001 * square) ** 2


def schwefel(x):
    return 418.9828872724338 * len(x) - x @ np.sin(np.sqrt(np.abs(x)))


def shubert(x):
    k = ranks(5)
    return (np.cos((k + 1) * x[:, None] + k) @ k).prod()


WEIERSTRASS_HEIGHTS = 0.5 ** np.arange(21)
WEIERSTRASS_RATES = 2 * np.pi * 3.0 ** np.arange(21)
WEIERSTRASS_FLOOR = WEIERSTRASS_HEIGHTS @ np.cos(WEIERSTRASS_RATES / 2)


def weierstrass(x):
    waves = np.cos(WEIERSTRASS_RATES * (x[:, None] + 0.5)) @ WEIERSTRASS_HEIGHTS
    return waves.sum() - len(x) * WEIERSTRASS_FLOOR


# Stepped

CORANA_WEIGHTS = np.array([1.0, 1000, 10, 100])


def corana(x):
    z = 0.2 * np.floor(np.abs(x / 0.2) + 0.49999) * np.sign(x)
    pit = 0.15 * (z - 0.05 * np.sign(z)) ** 2
    return CORANA_WEIGHTS @ np.where(np.abs(x - z) < 0.05, pit, x**2)


def de_jong_step(x):
    return 6 * len(x) + np.floor(x).sum()


def step(x):
    return sphere(np.floor(x + 0.5))


def step_of_squares(x):
    return np.floor(x**2).sum()


def step_ellipsoid(x):
    """BBOB's, without its second rotation."""
    z = ramp(len(x), 10**0.5) * x
    rounded = np.where(np.abs(z) > 0.5, np.floor(0.5 + z), np.floor(0.5 + 10 * z) / 10)
    return 0.1 * np.maximum(np.abs(z[0]) / 1e4, ramp(len(x), 100) @ rounded**2)


def step_rastrigin(x):
    return rastrigin(np.where(np.abs(x) < 0.5, x, np.rint(2 * x) / 2))


def tripod(x):
    a, b = x
    p, q = np.where(x >= 0, 1.0, 0.0)
    return q * (1 + p) + np.abs(a + 50 * q * (1 - 2 * p)) + np.abs(b + 50 * (1 - 2 * q))


# Ill-conditioned


def bent_cigar(x):
    return x[0] ** 2 + 1e6 * sphere(x[1:])


def bukin_six(x):
    a, b = x
    return 100 * np.sqrt(np.abs(b - 0.01 * a**2)) + 0.01 * np.abs(a + 10)


def discus(x):
    return 1e6 * x[0] ** 2 + sphere(x[1:])


def ellipsoid(x):
    return ramp(len(x), 1e6) @ x**2


def helical_valley(x):
    a, b, c = x
    turns = np.arctan2(b, a) / (2 * np.pi)
    return 100 * ((c - 10 * turns) ** 2 + (np.sqrt(a**2 + b**2) - 1) ** 2) + c**2


def powell_singular(x):
    a, b, c, d = x
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


POWER_SUMS = np.array([8.0, 18, 44, 114])


def power_sum(x):
    return sphere((x ** ranks(4)[:, None]).sum(axis=1) - POWER_SUMS)


def rosenbrock(x):
    return 100 * sphere(x[1:] - x[:-1] ** 2) + sphere(x[:-1] - 1)


def schwefel_ridge(x):
    return sphere(x.cumsum())


def wood(x):
    a, b, c, d = x
    valleys = 100 * (b - a**2) ** 2 + (1 - a) ** 2 + 90 * (d - c**2) ** 2 + (1 - c) ** 2
    return valleys + 10 * (b + d - 2) ** 2 + 0.1 * (b - d) ** 2


# Wide-ranged

TENTHS = 0.1 * ranks(10)
BOX_DECAY = np.exp(-TENTHS) - np.exp(-10 * TENTHS)
BIGGS_Y = np.exp(-TENTHS) - 5 * np.exp(-10 * TENTHS)


def biggs_exp(x):
    return sphere(x[2] * np.exp(-TENTHS * x[0]) - x[3] * np.exp(-TENTHS * x[1]) - BIGGS_Y)


def box_exp(x):
    return sphere(np.exp(-TENTHS * x[0]) - np.exp(-TENTHS * x[1]) - x[2] * BOX_DECAY)


def brown_badly_scaled(x):
    a, b = x
    return (a - 1e6) ** 2 + (b - 2e-6) ** 2 + (a * b - 2) ** 2


GLASSER_T = 0.1 * np.arange(24)
GLASSER_Y = 60.137 * 1.371**GLASSER_T * np.sin(3.112 * GLASSER_T + 1.761)


def de_villiers_glasser(x):
    return sphere(x[0] * x[1] ** GLASSER_T * np.sin(x[2] * GLASSER_T + x[3]) - GLASSER_Y)


GULF_T = ranks(99) / 100
GULF_Y = 25 + (-50 * np.log(GULF_T)) ** (2 / 3)


def gulf(x):
    return sphere(np.exp(-(np.abs(GULF_Y - x[1]) ** x[2]) / x[0]) - GULF_T)


MEYER_T = 45 + 5 * ranks(16)
MEYER_Y = np.ravel(
    [
        [34780.0, 28610, 23650, 19630, 16370, 13720, 11540, 9744],
        [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872],
    ]
)


def meyer(x):
    return sphere(x[0] * np.exp(x[1] / (MEYER_T + x[2])) - MEYER_Y)


def powell_badly_scaled(x):
    a, b = x
    return (1e4 * a * b - 1) ** 2 + (np.exp(-a) + np.exp(-b) - 1.0001) ** 2


def schwefel_product(x):
    sizes = np.abs(x)
    return sizes.sum() + sizes.prod()


# Noisy, before the noise


def quartic(x):
    return ranks(len(x)) @ (x**2) ** 2


# Integer


def gear_train(x):
    a, b, c, d = x
    return (1 / 6.931 - a * b / (c * d)) ** 2


QUADRATIC_GAINS = np.array([15.0, 27, 36, 18, 12])
QUADRATIC_COSTS = np.array(
    [
        [35.0, -20, -10, 32, -10],
        [-20, 40, -6, -31, 32],
        [-10, -6, 11, -6, -10],
        [32, -31, -6, 38, -20],
        [-10, 32, -10, -20, 31],
    ]
)


def integer_quadratic(x):
    """Glankwahmdee, Liebman and Hogg's."""
    return x @ (QUADRATIC_COSTS @ x - QUADRATIC_GAINS)
