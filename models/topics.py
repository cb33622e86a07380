"""Topics in documents: latent Dirichlet allocation (Blei, Ng and Jordan 2003).

A corpus is two columns with a row for each token: its `document` and its `word`, as codes from 0.
Topics have no order, so chains from dispersed starts number them differently and are reported as
disagreeing. `start` gives them one numbering.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.cluster.vq import kmeans, vq

import gibbsdsl as gd

model = gd.Model("topics")


@model.variable(dims=("topic", "term"))
def usage(topics, vocabulary, word_concentration=0.1):
    """How often each topic uses each word."""
    return dist.Dirichlet(jnp.full((topics, vocabulary), word_concentration))


@model.variable(dims=("text", "topic"))
def blend(documents, topics, topic_concentration=0.3):
    """Each document's share of each topic."""
    return dist.Dirichlet(jnp.full((documents, topics), topic_concentration))


@model.variable(dims="token")
def assignment(blend, document):
    return dist.Categorical(blend[document])


@model.observed(dims="token")
def word(usage, assignment):
    return dist.Categorical(usage[assignment])


def start(data):
    """An `init` that groups the documents by k-means, with a topic for each group."""
    counts = np.zeros((data["documents"], data["vocabulary"]))
    np.add.at(counts, (data["document"], data["word"]), 1)
    profiles = np.sqrt(counts / np.maximum(counts.sum(1, keepdims=True), 1))
    groups, _ = vq(profiles, kmeans(profiles, data["topics"], seed=0)[0])
    totals = 1 + np.eye(data["topics"])[groups].T @ counts
    return {
        "usage": totals / totals.sum(1, keepdims=True),
        "assignment": groups[data["document"]],
    }


THEMES = [
    "goal match team coach score league season win",
    "flour oven butter sugar bake recipe taste season",
    "orbit planet star comet telescope galaxy moon light",
]
WORDS = np.unique(" ".join(THEMES).split())


def example_data(scale=1):
    """Simulated: 60 documents of 40 words, each a blend of the three `THEMES`."""
    rng, texts = np.random.default_rng(0), 60 * scale
    themes = np.searchsorted(WORDS, [theme.split() for theme in THEMES])
    chosen = np.concatenate([rng.choice(3, 40, p=p) for p in rng.dirichlet([0.3] * 3, texts)])
    return {
        "document": np.repeat(np.arange(texts), 40),
        "word": themes[chosen, rng.integers(8, size=len(chosen))],
        "documents": texts,
        "vocabulary": len(WORDS),
        "topics": 3,
    }


if __name__ == "__main__":
    data = example_data()
    draws = gd.sample(model, data, init=start(data), keep=["usage"], warmup=300, seed=1)
    for row in draws.posterior["usage"].mean(("chain", "draw")).to_numpy():
        print(*WORDS[np.argsort(-row)[:8]])
