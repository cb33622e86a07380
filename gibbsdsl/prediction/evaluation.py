"""Evaluating tensors at every draw, a chunk of draws at a time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.errors import ModelError
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Node, Tensor, walk
from gibbsdsl.prediction.forward import Forward
from gibbsdsl.random.source import Source, seed_words
from gibbsdsl.tracing.graph import KEY

CHUNK_ELEMENTS = 2**22
"""About how many elements the values of one chunk of draws may hold."""
PREDICTIVE, PRIOR = 2**32 - 1, 2**32 - 2
"""Streams that no chain has, so that one seed can serve for sampling and for these."""


def evaluate(
    forward: Forward,
    tensors: Mapping[str, Tensor],
    arrays: Mapping[Node, np.ndarray],
    leading: tuple[int, int],
    seed: int = 0,
    stream: int = PREDICTIVE,
) -> dict[str, np.ndarray]:
    """Each tensor by chain and draw, where `arrays` give its inputs by chain and draw."""
    outputs = [Tensor(forward.resolved(node), shape) for node, shape in tensors.values()]
    validity = {name: forward.resolved(node) for name, node in dict(forward.validity).items()}
    uses = {forward.resolved(use.node): use for use in forward.graph.index_uses if use.node.size}
    nodes = walk([*(output.node for output in outputs), *validity.values(), *uses])
    leaves = [node for node in nodes if node in arrays]
    size = sum(n.size for n in nodes if n.inputs) + sum(math.prod(o.shape) for o in outputs)
    count = math.prod(leading)
    width = min(max(CHUNK_ELEMENTS // max(size, 1), 1), count)

    def one(words: Array, number: Array, values: list[Array]) -> list[list[Array]]:
        key = Source(words)[stream][number].key_words()
        scope = Scope({KEY: key, **dict(zip(leaves, values, strict=True))})
        return [
            [scope.tensor(output) for output in outputs],
            [scope(node).all() for node in validity.values()],
            [((scope(node) < 0) | (scope(node) > use.most)).any() for node, use in uses.items()],
        ]

    def chunk(start: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        # The last chunk repeats its last draw, so that one program serves for all.
        numbers = np.minimum(np.arange(start, start + width), count - 1)
        at = np.unravel_index(numbers, leading)
        return seed_words(seed), numbers, [arrays[leaf][at].astype(leaf.dtype) for leaf in leaves]

    program = Program(jax.vmap(one, (None, 0, 0)), find_device(None), *chunk(0))
    # ArviZ cannot summarise booleans.
    dtypes = (jnp.result_type(int) if o.node.dtype == bool else o.node.dtype for o in outputs)
    results = [np.empty((count, *o.shape), dtype) for o, dtype in zip(outputs, dtypes, strict=True)]
    invalid = np.zeros(len(validity), int)
    for start in range(0, count, width):
        values, valid, strays = jax.device_get(program(*chunk(start)))
        for use, stray in zip(uses.values(), strays, strict=True):
            if stray.any():
                raise ModelError(
                    f"In {use.origin}, an index that depends on the draws is out of range. Check "
                    "the lengths of the arrays that it indexes."
                )
        for result, value in zip(results, values, strict=True):
            result[start : start + width] = value[: count - start]
        invalid += np.array([(~flags[: count - start]).sum() for flags in valid], int)
    for name, failures in zip(validity, invalid, strict=True):
        if failures:
            warnings.warn(
                f"In {failures} of {count} draws, the distribution of {name!r} has a parameter "
                "outside its range, such as a scale that is not positive. Those draws are invalid.",
                stacklevel=3,
            )
    return {
        name: result.reshape(*leading, *result.shape[1:])
        for name, result in zip(tensors, results, strict=True)
    }
