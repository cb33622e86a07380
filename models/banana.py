"""A curved density that can only be probed: it has no conditionals and no known normaliser.

The twisted normal of Haario, Saksman and Tamminen (1999).
"""

import gibbsdsl as gd

model = gd.Model("banana")
model.declare(point=gd.Real(2))


@model.logdensity
def banana(point, length, bend):
    x, y = point
    return -((x / length) ** 2) / 2 - (y - bend * (x**2 - length**2)) ** 2 / 2


def example_data():
    return {"length": 2.0, "bend": 0.25}


if __name__ == "__main__":
    import arviz as az

    for update in (gd.Slice("point"), gd.Metropolis("point", sites="joint")):
        print(update)
        print(az.summary(gd.sample(model, example_data(), updates=[update], thin=10, seed=1)))
