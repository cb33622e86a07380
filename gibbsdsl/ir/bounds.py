"""Interval analysis: numbers between which every element of a node lies.

Bounds are those of exact arithmetic, so an exponential is positive even where it would underflow.
They are NaN where nothing is known, which includes every node that may itself be NaN.
"""

import math

import numpy as np

from gibbsdsl.ir.nodes import Data, Input, Map, Node, Read, Sum, Where, walk
from gibbsdsl.ir.operations import OPERATIONS, PREDICATES

Bounds = tuple[float, float]
UNKNOWN = (math.nan, math.nan)
# Stand-ins for "positive" and "finite" that survive a few products without reaching 0 or inf.
_TINY, _HUGE = 1e-300, 1e300


def bounds(root: Node) -> Bounds:
    if "bounds" in root.notes:
        return root.notes["bounds"]
    with np.errstate(all="ignore"):
        for node in walk([root], Where(lambda node: "bounds" in node.notes)):
            low, high = _bounds(node)
            node.notes["bounds"] = (float(low), float(high)) if low <= high else UNKNOWN
    return root.notes["bounds"]


def is_finite(node: Node) -> bool:
    return all(map(math.isfinite, bounds(node)))


def sign(node: Node, depth: int = 32) -> int:
    """1 if `node` is never negative, -1 if it is never positive, and 0 if neither is proved.

    Unlike intervals, this sees a square in a product whose equal factors lie apart.
    """
    low, high = bounds(node)
    if low >= 0 or high <= 0 or not depth:
        return 1 if low >= 0 else -(high <= 0)
    if isinstance(node, Read | Sum):
        return sign(node.operands[0], depth - 1)
    operation = node.operation if isinstance(node, Map) else None
    if operation in ("add", "where"):
        signs = {sign(part, depth - 1) for part in node.operands[-2:] if bounds(part) != (0, 0)}
        return signs.pop() if len(signs) == 1 else 0
    if operation != "mul":
        return 0
    factors, unpaired = [node], set[Node]()
    for factor in factors:
        if isinstance(factor, Map) and factor.operation == "mul" and len(factors) < depth:
            factors += factor.operands
        else:
            unpaired ^= {factor}
    return math.prod(sign(factor, depth // 2) for factor in unpaired)


def _bounds(node: Node) -> Bounds:
    if node.dtype.kind == "c":
        return UNKNOWN
    if isinstance(node, Data):
        if node.size == 1:
            return (node.value.item(),) * 2
        return (node.value.min(), node.value.max()) if node.size else (0, 0)
    if node.dtype == np.bool_:
        return 0, 1
    if isinstance(node, Input):
        return node.bounds or (-_HUGE, _HUGE)
    if isinstance(node, Read):
        return bounds(node.source)
    if isinstance(node, Sum):
        low, high = bounds(node.summand)
        if node.segments:
            count = math.prod(np.broadcast_shapes(*(part.shape for part in node.operands)))
            return np.minimum(low, 0) * count, np.maximum(high, 0) * count
        count = node.summand.size // max(node.size, 1)
        return low * count, high * count
    if not isinstance(node, Map):
        return UNKNOWN
    low, high = _mapped(node, [operand.notes["bounds"] for operand in node.operands])
    if node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)
        low, high = np.trunc(low), np.trunc(high)
        if node.dtype.itemsize < 4 and not limits.min <= low <= high <= limits.max:
            return UNKNOWN
    return low, high


def _mapped(node: Map, operands: list[Bounds]) -> Bounds:
    name = node.operation
    if name in PREDICATES:
        return 0, 1
    if name == "where":
        return _hull(np.array(operands[1:]))
    a, b = np.array(operands[0]), np.array(operands[-1])
    if np.isnan(a).any() or np.isnan(b).any():
        return UNKNOWN
    if name == "convert":
        # Rounding to a narrower float can carry a value past its bound.
        narrows = node.dtype.kind == "f" and node.dtype.itemsize < node.operands[0].dtype.itemsize
        return UNKNOWN if narrows and node.operands[0].dtype.kind == "f" else _hull(a)
    if OPERATIONS[name].increasing:
        ends = OPERATIONS[name].numpy(a)
        return _hull(np.clip(ends, _TINY, _HUGE) if name in ("exp", "logistic") else ends)
    if name in ("add", "max", "min"):
        return _hull(OPERATIONS[name].numpy(a, b))
    if name == "sub":
        return _hull(a - b[::-1])
    if name == "neg":
        return _hull(-a)
    if name == "abs":
        return _hull(_magnitudes(a))
    if name == "mul":
        return _hull(np.outer(a, b))
    if name == "div" and (b[0] > 0 or b[1] < 0):
        return _hull(a[:, None] / b)
    if name == "rem" and b[0] > 0 and np.isfinite(a).all():
        largest = b[1] - (node.dtype.kind != "f")
        return (0 if a[0] >= 0 else -largest), largest
    if name == "integer_pow" and (node.parameter >= 0 or a[0] > 0):
        return _hull((a if node.parameter % 2 else _magnitudes(a)) ** node.parameter)
    if name == "pow" and a[0] > 0:
        return _hull(a[:, None] ** b)
    if name == "rsqrt":
        return _hull(a**-0.5)
    if name in ("sin", "cos") and np.isfinite(a).all():
        return -1, 1
    return UNKNOWN


def _magnitudes(ends: np.ndarray) -> np.ndarray:
    return np.array([max(ends[0], -ends[1], 0), max(-ends[0], ends[1])])


def _hull(values: np.ndarray) -> Bounds:
    return values.min(), values.max()
