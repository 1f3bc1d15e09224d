"""How many of each product to make: whole numbers, a tariff with an `if`, and a budget."""

import numpy as np
from scipy.optimize import LinearConstraint

import adamplus_native as ap

PRODUCTS = ["stools", "chairs", "benches", "tables", "desks", "shelves"]
PRICE = np.array([38, 64, 95, 210, 260, 82])
DISCOUNT = np.array([0.11, 0.17, 0.52, 1.9, 2.6, 0.31])  # off the price, for each one on the market
MATERIALS = np.array([12, 23, 34, 78, 105, 29])
ENERGY = np.array([9, 14, 22, 55, 61, 17])  # kWh
CAPACITY = [120, 150, 60, 40, 30, 90]
BUDGET = 7500  # for materials


def energy_bill(kwh):
    if kwh <= 4000:
        return 0.25 * kwh
    return 1000 + 0.6 * (kwh - 4000)


def loss(quantities):
    revenue = (PRICE - DISCOUNT * quantities) @ quantities
    return MATERIALS @ quantities + energy_bill(ENERGY @ quantities) - revenue


plan = ap.minimize(
    ap.jit(loss),
    [(0, most) for most in CAPACITY],
    integrality=[True] * len(PRODUCTS),
    constraints=LinearConstraint(MATERIALS, ub=BUDGET),
    rng=0,
)
for product, quantity in zip(PRODUCTS, plan.x, strict=True):
    print(f"{quantity:4.0f} {product}")
print(f"profit {-plan.fun:,.2f}, with {MATERIALS @ plan.x:,.0f} of {BUDGET:,} spent on materials")
assert plan.success
