import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax

import gibbsdsl as gd
from gibbsdsl.tracing.builder import trace
from tests.harness import build

X, K = np.array([0.5, 1.0, 1.5]), np.array([0, 2, 4])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.at[np.array([0, 2])].apply(jnp.exp),
        lambda x, k: x * lax.mul(*[(k * 30).astype(np.int8)] * 2, out_dtype=np.int32),
        lambda x, k: jnp.take(x, k, fill_value=-1e9),
    ],
)
def test_the_graph_has_the_value_of_the_function(function):
    model = build(x=gd.Real(3))
    model.deterministic(function, name="value")
    graph = trace(model, {"k": K})
    found = graph.scope({"x": jnp.asarray(X)}).tensor(graph.values["value"])
    np.testing.assert_allclose(found, function(jnp.asarray(X), jnp.asarray(K)), rtol=1e-6)


def test_a_latent_with_an_atom_is_refused():
    def spike_and_slab():
        parts = [dist.Delta(0.0), dist.Normal(0.0, 1.0)]
        return dist.MixtureGeneral(
            dist.Categorical(jnp.array([0.5, 0.5])), parts, support=dist.constraints.real
        )

    with pytest.raises(gd.ModelError, match="single points"):
        trace(build(x=lambda: spike_and_slab()))
    if hasattr(dist, "HurdleGamma"):
        model = build(p=dist.Beta(1.0, 1.0), y=lambda p: dist.HurdleGamma(p, 2.0, 1.0))
        trace(model, {"y": [0.0, 1.0]})
        with pytest.raises(gd.ModelError, match="single points"):
            trace(model, {"y": [0.0, np.nan]})
