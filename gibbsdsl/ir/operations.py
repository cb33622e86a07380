"""The elementwise operations: how each runs in JAX, and in NumPy on known values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from gibbsdsl.ir.special import inverse_root, log_gamma, quick_log_ndtr, softplus


class Operation(NamedTuple):
    jax: Callable[..., Any]
    numpy: Callable[..., Any]
    increasing: bool = False
    """Whether this is a function of one argument that never decreases where it is defined."""


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # XLA rounds integer quotients towards zero.
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


OPERATIONS: dict[str, Operation] = {
    "add": Operation(jnp.add, np.add),
    "sub": Operation(jnp.subtract, np.subtract),
    "mul": Operation(jnp.multiply, np.multiply),
    "div": Operation(lambda a, b: lax.div(*jnp.broadcast_arrays(a, b)), _divide),
    "rem": Operation(lambda a, b: lax.rem(*jnp.broadcast_arrays(a, b)), np.fmod),
    "pow": Operation(lambda a, b: lax.pow(*jnp.broadcast_arrays(a, b)), np.power),
    "integer_pow": Operation(lax.integer_pow, np.power),
    "max": Operation(jnp.maximum, np.maximum),
    "min": Operation(jnp.minimum, np.minimum),
    "neg": Operation(lax.neg, np.negative),
    "abs": Operation(jnp.abs, np.abs),
    "sign": Operation(lax.sign, np.sign, True),
    "floor": Operation(lax.floor, np.floor, True),
    "ceil": Operation(lax.ceil, np.ceil, True),
    "sqrt": Operation(lax.sqrt, np.sqrt, True),
    "rsqrt": Operation(inverse_root, lambda a: 1 / np.sqrt(a)),
    "exp": Operation(lax.exp, np.exp, True),
    "expm1": Operation(lax.expm1, np.expm1, True),
    "log": Operation(lax.log, np.log, True),
    "log1p": Operation(lax.log1p, np.log1p, True),
    "logistic": Operation(lax.logistic, special.expit, True),
    "softplus": Operation(softplus, lambda a: np.logaddexp(a, 0), True),
    "tanh": Operation(lax.tanh, np.tanh, True),
    "sin": Operation(lax.sin, np.sin),
    "cos": Operation(lax.cos, np.cos),
    "erf": Operation(lax.erf, special.erf, True),
    "erfc": Operation(lax.erfc, special.erfc),
    "log_ndtr": Operation(quick_log_ndtr, special.log_ndtr, True),
    "lgamma": Operation(lax.lgamma, special.gammaln),
    "positive_lgamma": Operation(log_gamma, special.gammaln),
    "is_finite": Operation(lax.is_finite, np.isfinite),
    "eq": Operation(jnp.equal, np.equal),
    "ne": Operation(jnp.not_equal, np.not_equal),
    "lt": Operation(jnp.less, np.less),
    "le": Operation(jnp.less_equal, np.less_equal),
    "gt": Operation(jnp.greater, np.greater),
    "ge": Operation(jnp.greater_equal, np.greater_equal),
    "and": Operation(jnp.bitwise_and, np.bitwise_and),
    "or": Operation(jnp.bitwise_or, np.bitwise_or),
    "xor": Operation(jnp.bitwise_xor, np.bitwise_xor),
    "not": Operation(jnp.bitwise_not, np.invert),
    "where": Operation(jnp.where, np.where),
    "convert": Operation(lax.convert_element_type, lambda a, dtype: np.asarray(a).astype(dtype)),
}

ORDERINGS = frozenset({"lt", "le", "gt", "ge"})
PREDICATES = ORDERINGS | {"eq", "ne", "is_finite"}
