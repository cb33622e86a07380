"""Metropolis-Hastings on a graph: a walk along edges that visits each vertex by its weight."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("graph_walk")


@model.variable
def vertex(weights):
    return gd.Finite(len(weights))


@model.logdensity
def weight(vertex, weights):
    return jnp.log(weights[vertex])


@model.proposal("vertex")
def neighbour(vertex, adjacency):
    """Degrees differ, so this is not symmetric; the Hastings ratio is worked out from it."""
    # Staying put is allowed, since a walk on a bipartite graph would otherwise be periodic.
    reachable = jnp.where(jnp.arange(len(adjacency)) == vertex, 1, adjacency[vertex])
    return dist.Categorical(reachable / reachable.sum())


def example_data():
    adjacency = np.zeros((8, 8))
    for edge in ["ab", "ac", "ad", "bd", "cd", "ce", "ef", "eg", "fg", "fh"]:
        u, v = map("abcdefgh".index, edge)
        adjacency[u, v] = adjacency[v, u] = 1
    return {"adjacency": adjacency, "weights": [4.0, 1.0, 2.0, 3.0, 3.0, 1.0, 2.0, 4.0]}


if __name__ == "__main__":
    data = example_data()
    visits = gd.sample(model, data, draws=50_000, seed=1).posterior["vertex"].to_numpy()
    print("visited", np.round(np.bincount(visits.ravel()) / visits.size, 3))
    print("weights", np.array(data["weights"]) / sum(data["weights"]))
