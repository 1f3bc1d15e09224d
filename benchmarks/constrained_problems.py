"""Constrained test problems, written from their published formulas.

g01 to g24 are from Liang and others, "Problem definitions and evaluation criteria for the CEC 2006
special session on constrained real-parameter optimization". Where a problem has equalities, `best`
is the exactly feasible optimum, a little above the published value, which lets them miss by 1e-4.
Every function takes `x` of shape (d,) or (d, m).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, milp


@dataclass(frozen=True)
class Case:
    name: str
    best: float
    bounds: list
    fun: Callable
    at_most_zero: Callable | None = None
    zero: Callable | None = None
    integrality: list | None = None

    @property
    def constraints(self):
        sides = [(self.at_most_zero, -np.inf), (self.zero, 0)]
        return [NonlinearConstraint(function, low, 0) for function, low in sides if function]

    def is_feasible(self, x):
        """To 1e-6, in each constraint's own units."""
        values = [(np.array(c.fun(x)), c.lb, c.ub) for c in self.constraints]
        return all(np.all(np.abs(np.clip(v, low, high) - v) <= 1e-6) for v, low, high in values)

    def is_solved(self, x):
        """Feasible, and at most 1e-4 above the optimum, relatively."""
        return self.is_feasible(x) and self.fun(x) <= self.best + 1e-4 * abs(self.best)


def g01():
    return Case(
        "g01",
        -15,
        [(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)],
        lambda x: 5 * sum(x[:4] - x[:4] ** 2) - sum(x[4:]),
        lambda x: [
            2 * x[0] + 2 * x[1] + x[9] + x[10] - 10,
            2 * x[0] + 2 * x[2] + x[9] + x[11] - 10,
            2 * x[1] + 2 * x[2] + x[10] + x[11] - 10,
            x[9] - 8 * x[0],
            x[10] - 8 * x[1],
            x[11] - 8 * x[2],
            x[9] - 2 * x[3] - x[4],
            x[10] - 2 * x[5] - x[6],
            x[11] - 2 * x[7] - x[8],
        ],
    )


def g02():
    def fun(x):
        squares = np.cos(x) ** 2
        top = np.sum(squares**2, axis=0) - 2 * np.prod(squares, axis=0)
        return -np.abs(top) / np.sqrt(np.arange(1, 21) @ x**2)

    return Case(
        "g02",
        -0.80361910,
        [(0, 10)] * 20,
        fun,
        lambda x: [0.75 - np.prod(x, axis=0), np.sum(x, axis=0) - 150],
    )


def g03():
    return Case(
        "g03",
        -1,
        [(0, 1)] * 10,
        lambda x: -1e5 * np.prod(x, axis=0),
        zero=lambda x: [np.sum(x**2, axis=0) - 1],
    )


def g04():
    def limits(x):
        u = 85.334407 + 0.0056858 * x[1] * x[4] + 0.0006262 * x[0] * x[3] - 0.0022053 * x[2] * x[4]
        v = 80.51249 + 0.0071317 * x[1] * x[4] + 0.0029955 * x[0] * x[1] + 0.0021813 * x[2] ** 2
        w = 9.300961 + 0.0047026 * x[2] * x[4] + 0.0012547 * x[0] * x[2] + 0.0019085 * x[2] * x[3]
        return [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w]

    return Case(
        "g04",
        -30665.538672,
        [(78, 102), (33, 45)] + [(27, 45)] * 3,
        lambda x: 5.3578547 * x[2] ** 2 + 0.8356891 * x[0] * x[4] + 37.293239 * x[0] - 40792.141,
        limits,
    )


def g05():
    return Case(
        "g05",
        5126.498110,
        [(0, 1200)] * 2 + [(-0.55, 0.55)] * 2,
        lambda x: 3 * x[0] + 1e-6 * x[0] ** 3 + 2 * x[1] + 2e-6 / 3 * x[1] ** 3,
        lambda x: [x[2] - x[3] - 0.55, x[3] - x[2] - 0.55],
        lambda x: [
            1000 * (np.sin(-x[2] - 0.25) + np.sin(-x[3] - 0.25)) + 894.8 - x[0],
            1000 * (np.sin(x[2] - 0.25) + np.sin(x[2] - x[3] - 0.25)) + 894.8 - x[1],
            1000 * (np.sin(x[3] - 0.25) + np.sin(x[3] - x[2] - 0.25)) + 1294.8,
        ],
    )


def g06():
    return Case(
        "g06",
        -6961.813876,
        [(13, 100), (0, 100)],
        lambda x: (x[0] - 10) ** 3 + (x[1] - 20) ** 3,
        lambda x: [
            100 - (x[0] - 5) ** 2 - (x[1] - 5) ** 2,
            (x[0] - 6) ** 2 + (x[1] - 5) ** 2 - 82.81,
        ],
    )


def g07():
    def fun(x):
        a, b, c, d, e, f, g, h, i, j = x
        first = a**2 + b**2 + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2
        second = (e - 3) ** 2 + 2 * (f - 1) ** 2 + 5 * g**2 + 7 * (h - 11) ** 2
        return first + second + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45

    def limits(x):
        a, b, c, d, e, f, g, h, i, j = x
        return [
            4 * a + 5 * b - 3 * g + 9 * h - 105,
            10 * a - 8 * b - 17 * g + 2 * h,
            -8 * a + 2 * b + 5 * i - 2 * j - 12,
            3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c**2 - 7 * d - 120,
            5 * a**2 + 8 * b + (c - 6) ** 2 - 2 * d - 40,
            a**2 + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
            0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e**2 - f - 30,
            -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
        ]

    return Case("g07", 24.306209, [(-10, 10)] * 10, fun, limits)


def g08():
    def fun(x):
        waves = np.sin(2 * np.pi * x[0]) ** 3 * np.sin(2 * np.pi * x[1])
        return -waves / (x[0] ** 3 * (x[0] + x[1]))

    return Case(
        "g08",
        -0.09582504,
        [(0, 10)] * 2,
        fun,
        lambda x: [x[0] ** 2 - x[1] + 1, 1 - x[0] + (x[1] - 4) ** 2],
    )


def g09():
    def fun(x):
        a, b, c, d, e, f, g = x
        first = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
        return first + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g

    def limits(x):
        a, b, c, d, e, f, g = x
        return [
            2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
            7 * a + 3 * b + 10 * c**2 + d - e - 282,
            23 * a + b**2 + 6 * f**2 - 8 * g - 196,
            4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
        ]

    return Case("g09", 680.630057, [(-10, 10)] * 7, fun, limits)


def g10():
    def limits(x):
        a, b, c, d, e, f, g, h = x
        return [
            0.0025 * (d + f) - 1,
            0.0025 * (e + g - d) - 1,
            0.01 * (h - e) - 1,
            833.33252 * d + 100 * a - a * f - 83333.333,
            1250 * e + b * d - b * g - 1250 * d,
            1250000 + c * e - c * h - 2500 * e,
        ]

    return Case(
        "g10",
        7049.248021,
        [(100, 10000)] + [(1000, 10000)] * 2 + [(10, 1000)] * 5,
        lambda x: x[0] + x[1] + x[2],
        limits,
    )


def g11():
    return Case(
        "g11",
        0.75,
        [(-1, 1)] * 2,
        lambda x: x[0] ** 2 + (x[1] - 1) ** 2,
        zero=lambda x: [x[1] - x[0] ** 2],
    )


def g12():
    return Case(
        "g12",
        -1,
        [(0, 10)] * 3,
        lambda x: np.sum((x - 5) ** 2, axis=0) / 100 - 1,
        lambda x: [np.sum((x - np.clip(np.rint(x), 1, 9)) ** 2, axis=0) - 0.0625],
    )


def g13():
    return Case(
        "g13",
        0.05394985,
        [(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3,
        lambda x: np.exp(np.prod(x, axis=0)),
        zero=lambda x: [
            np.sum(x**2, axis=0) - 10,
            x[1] * x[2] - 5 * x[3] * x[4],
            x[0] ** 3 + x[1] ** 3 + 1,
        ],
    )


def g14():
    """With `abs`, as the last stage of `differential_evolution` leaves the box."""
    energy = -np.array([6.089, 17.164, 34.054, 5.914, 24.721, 14.986, 24.1, 10.708, 26.662, 22.179])
    return Case(
        "g14",
        -47.761091,
        [(1e-9, 10)] * 10,
        lambda x: energy @ x + np.sum(x * np.log(np.abs(x / np.sum(x, axis=0))), axis=0),
        zero=lambda x: [
            x[0] + 2 * x[1] + 2 * x[2] + x[5] + x[9] - 2,
            x[3] + 2 * x[4] + x[5] + x[6] - 1,
            x[2] + x[6] + x[7] + 2 * x[8] + x[9] - 1,
        ],
    )


def g15():
    return Case(
        "g15",
        961.715172,
        [(0, 10)] * 3,
        lambda x: 1000 - x[0] ** 2 - 2 * x[1] ** 2 - x[2] ** 2 - x[0] * x[1] - x[0] * x[2],
        zero=lambda x: [np.sum(x**2, axis=0) - 25, 8 * x[0] + 14 * x[1] + 7 * x[2] - 56],
    )


def g18():
    def fun(x):
        a, b, c, d, e, f, g, h, i = x
        return -0.5 * (a * d - b * c + c * i - e * i + e * h - f * g)

    def limits(x):
        a, b, c, d, e, f, g, h, i = x
        sides = [(c, d), (i, 0), (e, f), (a, b - i), (a - e, b - f), (a - g, b - h)]
        sides += [(c - e, d - f), (c - g, d - h), (g, h - i)]
        return [u**2 + v**2 - 1 for u, v in sides] + [b * c - a * d, -c * i, e * i, f * g - e * h]

    return Case("g18", -0.8660254, [(-10, 10)] * 8 + [(0, 20)], fun, limits)


def g21():
    def balances(x):
        _, b, c, d, e, f, g = x
        return [
            -300 * c + 7500 * e - 7500 * f - 25 * d * e + 25 * d * f + c * d,
            100 * b + 155.365 * d + 2500 * g - b * d - 25 * d * g - 15536.5,
            np.log(900 - d) - e,
            np.log(d + 300) - f,
            np.log(700 - 2 * d) - g,
        ]

    return Case(
        "g21",
        193.786925,
        [(0, 1000), (0, 40), (0, 40), (100, 300), (6.3, 6.7), (5.9, 6.4), (4.5, 6.25)],
        lambda x: x[0],
        lambda x: [35 * x[1] ** 0.6 + 35 * x[2] ** 0.6 - x[0]],
        balances,
    )


def g23():
    def balances(x):
        a, b, c, d, e, f, g, h, i = x
        return [a + b - c - d, 0.03 * a + 0.01 * b - i * (c + d), c + f - e, d + g - h]

    highs = [300, 300, 100, 200, 100, 300, 100, 200]
    return Case(
        "g23",
        -400,
        [(0, high) for high in highs] + [(0.01, 0.03)],
        lambda x: -9 * x[4] - 15 * x[7] + 6 * x[0] + 16 * x[1] + 10 * (x[5] + x[6]),
        lambda x: [
            x[8] * x[2] + 0.02 * x[5] - 0.025 * x[4],
            x[8] * x[3] + 0.02 * x[6] - 0.015 * x[7],
        ],
        balances,
    )


def g24():
    def limits(x):
        a, b = x
        return [
            -2 * a**4 + 8 * a**3 - 8 * a**2 + b - 2,
            -4 * a**4 + 32 * a**3 - 88 * a**2 + 96 * a + b - 36,
        ]

    return Case("g24", -5.508013, [(0, 3), (0, 4)], lambda x: -x[0] - x[1], limits)


def pressure_vessel():
    """The two thicknesses are whole sixteenths of an inch."""

    def fun(x):
        shell, head, radius, length = x[0] / 16, x[1] / 16, x[2], x[3]
        material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
        return material + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius

    def limits(x):
        volume = np.pi * x[2] ** 2 * x[3] + 4 / 3 * np.pi * x[2] ** 3
        return [0.0193 * x[2] - x[0] / 16, 0.00954 * x[2] - x[1] / 16, 1296000 - volume]

    return Case(
        "pressure vessel",
        6059.714335,
        [(1, 99)] * 2 + [(10, 200)] * 2,
        fun,
        limits,
        integrality=[True, True, False, False],
    )


def spring():
    def limits(x):
        wire, coil, turns = x
        shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4))
        return [
            1 - coil**3 * turns / (71785 * wire**4),
            shear + 1 / (5108 * wire**2) - 1,
            1 - 140.45 * wire / (coil**2 * turns),
            (wire + coil) / 1.5 - 1,
        ]

    return Case(
        "spring",
        0.01266523,
        [(0.05, 2), (0.25, 1.3), (2, 15)],
        lambda x: (x[2] + 2) * x[1] * x[0] ** 2,
        limits,
    )


def welded_beam():
    def limits(x):
        weld, length, height, width = x
        load, span, young, rigidity = 6000, 14, 30e6, 12e6
        radius = np.sqrt(length**2 + (weld + height) ** 2) / 2
        inertia = 2 * np.sqrt(2) * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
        direct = load / (np.sqrt(2) * weld * length)
        torsion = load * (span + length / 2) * radius / inertia
        buckling = 4.013 * young * height * width**3 / (6 * span**2)
        return [
            np.sqrt(direct**2 + direct * torsion * length / radius + torsion**2) - 13600,
            6 * load * span / (width * height**2) - 30000,
            weld - width,
            0.10471 * weld**2 + 0.04811 * height * width * (span + length) - 5,
            0.125 - weld,
            4 * load * span**3 / (young * height**3 * width) - 0.25,
            load - buckling * (1 - height / (2 * span) * np.sqrt(young / (4 * rigidity))),
        ]

    return Case(
        "welded beam",
        1.724852,
        [(0.1, 2), (0.1, 10), (0.1, 10), (0.1, 2)],
        lambda x: 1.10471 * x[0] ** 2 * x[1] + 0.04811 * x[2] * x[3] * (14 + x[1]),
        limits,
    )


def speed_reducer():
    def fun(x):
        a, b, c, d, e, f, g = x
        gears = 0.7854 * a * b**2 * (3.3333 * c**2 + 14.9334 * c - 43.0934)
        shafts = 7.4777 * (f**3 + g**3) + 0.7854 * (d * f**2 + e * g**2)
        return gears - 1.508 * a * (f**2 + g**2) + shafts

    def limits(x):
        a, b, c, d, e, f, g = x
        ratios = [
            27 / (a * b**2 * c),
            397.5 / (a * b**2 * c**2),
            1.93 * d**3 / (b * c * f**4),
            1.93 * e**3 / (b * c * g**4),
            np.sqrt((745 * d / (b * c)) ** 2 + 16.9e6) / (110 * f**3),
            np.sqrt((745 * e / (b * c)) ** 2 + 157.5e6) / (85 * g**3),
            b * c / 40,
            5 * b / a,
            a / (12 * b),
            (1.5 * f + 1.9) / d,
            (1.1 * g + 1.9) / e,
        ]
        return [ratio - 1 for ratio in ratios]

    return Case(
        "speed reducer",
        2994.471066,
        [(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)],
        fun,
        limits,
        integrality=[False, False, True, False, False, False, False],
    )


# The descent's penalty was tuned on the first list. The polish was developed against both.
TUNED = [
    make() for make in (g01, g03, g05, g07, g09, g11, g13, g15, g21, g24, pressure_vessel, spring)
]
HELD_OUT = [
    make() for make in (g02, g04, g06, g08, g10, g12, g14, g18, g23, welded_beam, speed_reducer)
]


class Plan:
    """Whole quantities of 8 products under a budget. Each sells for less the more is made, and its
    unit cost changes, up or down, past a threshold. With `shared`, all use energy as well, which
    costs more past an allowance."""

    def __init__(self, rng, shared, n=8):
        self.most = rng.integers(30, 120, n)
        self.price, self.cost = rng.uniform(20, 60, n), rng.uniform(4, 16, n)
        self.saturation = self.price / self.most * rng.uniform(0.1, 0.5, n)
        self.threshold = np.rint(self.most * rng.uniform(0.2, 0.6, n))
        self.surcharge = self.cost * rng.uniform(-0.4, 0.8, n)
        self.energy = rng.uniform(1, 5, n) * shared
        self.allowance = self.energy @ self.most * rng.uniform(0.2, 0.4)
        self.budget = self.cost @ self.most * rng.uniform(0.25, 0.5)
        self.bounds = [(0, most) for most in self.most]
        self.integrality = [True] * n
        self.constraints = [LinearConstraint(self.cost, ub=self.budget)]

    def loss(self, i, quantity):
        excess = np.maximum(quantity - self.threshold[i], 0)
        margin = self.price[i] - self.saturation[i] * quantity - self.cost[i]
        return self.surcharge[i] * excess - margin * quantity

    def fun(self, x):
        total = sum(self.loss(i, quantity) for i, quantity in enumerate(x))
        return total + 3 * np.maximum(self.energy @ x - self.allowance, 0)

    def optimum(self):
        """By `milp`, with a binary for each product and quantity, and the excess energy last."""
        product = np.repeat(np.arange(len(self.most)), self.most + 1)
        quantity = np.concatenate([np.arange(most + 1) for most in self.most])
        one_each = product == np.arange(len(self.most))[:, None]
        binary = np.append(np.ones(len(product)), 0)
        result = milp(
            np.append(self.loss(product, quantity), 3),
            integrality=binary,
            bounds=Bounds(0, np.where(binary, 1, np.inf)),
            constraints=[
                LinearConstraint(np.pad(one_each, [(0, 0), (0, 1)]), 1, 1),
                LinearConstraint(np.append(self.cost[product] * quantity, 0), ub=self.budget),
                LinearConstraint(np.append(self.energy[product] * quantity, -1), ub=self.allowance),
            ],
            options={"mip_rel_gap": 0},
        )
        return self.fun(quantity[result.x[:-1] > 0.5])
