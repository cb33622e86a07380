"""Uniform proper colourings of a graph.

Recolouring one vertex at a time is sure to reach every colouring only when there are at least
two more colours than the largest degree.
"""

import jax.numpy as jnp
import numpy as np

import gibbsdsl as gd

model = gd.Model("colouring")


@model.variable
def colour(colours, vertices):
    return gd.Finite(colours, shape=vertices)


@model.logdensity
def proper(colour, edges):
    return jnp.where(colour[edges[:, 0]] != colour[edges[:, 1]], 0.0, -jnp.inf)


def example_data():
    """The Petersen graph: a pentagon, a pentagram, and the spokes between them."""
    ends = [((i, (i + 1) % 5), (5 + i, 5 + (i + 2) % 5), (i, 5 + i)) for i in range(5)]
    return {"edges": np.reshape(ends, (-1, 2)), "vertices": 10, "colours": 5}


if __name__ == "__main__":
    drawn = gd.sample(model, example_data(), seed=1).posterior["colour"].to_numpy()
    print("One colouring:", drawn[0, -1])
    print("Chance of matching vertex 0:", (drawn == drawn[..., :1]).mean((0, 1)).round(2))
