"""Clustering with a mixture of normals, whose labels are sampled.

`model` takes `points` with a row for each point, and `univariate` a plain column. The priors are
weak and scaled to the data, so units do not matter.

Clusters have no order, so chains from dispersed starts number them differently and are reported
as disagreeing, and one chain may swap two that overlap. `start` gives all chains one numbering,
and `relabel` restores one afterwards.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import xarray as xr
from scipy.cluster.vq import kmeans, vq
from scipy.optimize import linear_sum_assignment

import gibbsdsl as gd

model, univariate = gd.Model("mixture"), gd.Model("univariate_mixture")


@model.variable(dims="cluster")
@univariate.variable(dims="cluster")
def weight(clusters):
    return dist.Dirichlet(jnp.ones(clusters))


@model.variable(dims="point")
@univariate.variable(dims="point")
def label(weight):
    return dist.Categorical(weight)


@univariate.variable(name="centre", dims="cluster")
def scalar_centre(points):
    return dist.Normal(points.mean(), 2 * points.std())


@univariate.variable(name="precision", dims="cluster")
def scalar_precision(points, clusters):
    return dist.Gamma(1.5, points.var() / clusters**2 / 2)


@univariate.observed(name="points", dims="point")
def scalar_points(centre, precision, label):
    return dist.Normal(centre[label], precision[label] ** -0.5)


@model.variable(dims=("cluster", "feature"))
def centre(points):
    return dist.MultivariateNormal(points.mean(0), jnp.diag(4 * points.var(0)))


@model.variable(dims="cluster")
def precision(points, clusters):
    """A cluster's sd is expected to be about the data's, over the number of clusters."""
    scale = jnp.diag(clusters**2 / points.var(0))
    return dist.Wishart(points.shape[1] + 2.0, scale)


@model.observed(dims=("point", "feature"))
def points(centre, precision, label):
    return dist.MultivariateNormal(centre[label], precision_matrix=precision[label])


def start(data):
    """An `init` from k-means, with clusters in order of their first coordinate."""
    values = np.asarray(data["points"], float)
    rows = values.reshape(len(values), -1)
    shift, scale = rows.mean(0), rows.std(0)
    found, _ = kmeans((rows - shift) / scale, data["clusters"], seed=0)
    # k-means drops the clusters that it leaves empty.
    found = np.resize(found[np.argsort(found[:, 0])], (data["clusters"], rows.shape[1]))
    labels, _ = vq((rows - shift) / scale, found)
    tightness = data["clusters"] ** 2 / scale**2
    return {
        "label": labels,
        "centre": (shift + scale * found).reshape(-1, *values.shape[1:]),
        "precision": np.diag(tightness) if values.ndim > 1 else tightness[0],
    }


def relabel(posterior):
    """The posterior, with each draw's clusters renumbered to agree with the other draws.

    Each draw is matched to a pivot, the points' commonest labels, until that settles: the
    iterative ECR algorithm of Rodríguez and Walker (2014).
    """
    posterior = posterior.to_dataset() if isinstance(posterior, xr.DataTree) else posterior
    chains, draws, count = (posterior.sizes[name] for name in ("chain", "draw", "cluster"))
    labels = posterior["label"].to_numpy().reshape(chains * draws, -1)
    pivot = labels[-1].astype(int)
    for _ in range(20):
        overlaps = (np.bincount(count * pivot + row, minlength=count**2) for row in labels)
        old = np.array([linear_sum_assignment(-o.reshape(count, count))[1] for o in overlaps])
        renamed = np.take_along_axis(old.argsort(1).astype(labels.dtype), labels, 1)
        previous, pivot = pivot, np.argmax([(renamed == k).sum(0) for k in range(count)], 0)
        if (pivot == previous).all():
            break
    order = xr.DataArray(old.reshape(chains, draws, count), dims=("chain", "draw", "cluster"))
    moved = {
        name: array.variable.isel(cluster=order.variable)
        for name, array in posterior.items()
        if "cluster" in array.dims
    }
    moved["label"] = posterior["label"].copy(data=renamed.reshape(chains, draws, -1))
    return posterior.assign(moved)


def membership(posterior):
    """The chance that each point is in each cluster, from a relabelled posterior."""
    shares = [
        (posterior["label"] == k).mean(("chain", "draw")) for k in range(posterior.sizes["cluster"])
    ]
    return xr.concat(shares, posterior["cluster"]).transpose("point", "cluster")


def cluster(values, clusters, **options):
    """The relabelled posterior for a column or a table of values. `options` go to `gd.sample`."""
    data = {"points": np.asarray(values, float), "clusters": clusters}
    chosen = univariate if data["points"].ndim == 1 else model
    return relabel(gd.sample(chosen, data, **{"init": start(data)} | options).posterior)


def example_data(scale=1):
    """Simulated: clusters of 150, 100 and 50 points in the plane, each with its own shape."""
    rng = np.random.default_rng(0)
    parts = [
        rng.multivariate_normal([-4, 0], [[1.0, 0.6], [0.6, 1.0]], 150 * scale),
        rng.multivariate_normal([0, 4], [[0.5, -0.3], [-0.3, 1.0]], 100 * scale),
        rng.multivariate_normal([4, 0], [[0.6, 0.0], [0.0, 2.0]], 50 * scale),
    ]
    return {"points": np.concatenate(parts), "clusters": 3}


if __name__ == "__main__":
    import arviz as az

    plane = example_data()["points"]
    for name, values in {"Both coordinates": plane, "The first alone": plane[:, 0]}.items():
        fitted = cluster(values, 3, warmup=300, draws=500, seed=1)
        doubtful = (membership(fitted).max("cluster") < 0.95).sum().item()
        print(f"{name}: {doubtful} of {len(values)} points are in doubt.")
        print(az.summary(fitted, var_names=["weight", "centre"]))
