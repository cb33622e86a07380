"""Derivatives and degrees of elementwise expressions, as nodes of the graph."""

import math
from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp

from gibbsdsl.ir.build import add_all, apply, call, mapped
from gibbsdsl.ir.nodes import Function, Map, Node, Read, Sum, Where, data, walk
from gibbsdsl.ir.operations import OPERATIONS


def _over(node: Node, power: int = -1) -> Node:
    return apply("integer_pow", node, parameter=power)


def _logistic(x: Node) -> Node:
    return apply("logistic", x)


def _power(x: Node, node: Map) -> Node:
    lower = x if node.parameter == 2 else _over(x, node.parameter - 1)
    return apply("mul", lower, node.parameter)


def _inverse_mills(x: Node, node: Map) -> Node:
    log_density = apply("sub", apply("mul", _over(x, 2), -0.5), math.log(2 * math.pi) / 2)
    return apply("exp", apply("sub", log_density, node))


_SLOPES: dict[str, Callable[[Node, Map], Node]] = {
    "neg": lambda x, y: data(-1, y.dtype),
    "convert": lambda x, y: data(1, y.dtype),
    "abs": lambda x, y: apply("sign", x),
    "exp": lambda x, y: y,
    "expm1": lambda x, y: apply("exp", x),
    "log": lambda x, y: _over(x),
    "log1p": lambda x, y: _over(apply("add", x, 1)),
    "softplus": lambda x, y: _logistic(x),
    "logistic": lambda x, y: apply("mul", y, apply("sub", 1, y)),
    "log_ndtr": _inverse_mills,
    "integer_pow": _power,
}
_STEPS = ("sign", "floor", "ceil")


def derivative(root: Node, of: Node) -> Node | None:
    """The derivative of each element of `root` by the input `of`, or None if that is zero.

    Only elementwise operations may lie between the two.
    """
    found: dict[Node, Node | None] = {of: data(1, of.dtype)}
    for node in walk([root], Where(lambda node: node is of or not node.reads([of]))):
        inner = [found.get(operand) for operand in node.operands]
        operation = node.operation if isinstance(node, Map) else None
        if node.dtype.kind != "f" or operation in _STEPS or all(d is None for d in inner):
            continue
        if operation in ("where", "max", "min"):
            test = node.operands[0]
            if operation != "where":
                test = apply("gt" if operation == "max" else "lt", *node.operands)
            found[node] = apply("where", test, *(d or data(0, node.dtype) for d in inner[-2:]))
        else:
            parts = [apply("mul", _slope(node, i), d) for i, d in enumerate(inner) if d is not None]
            found[node] = add_all(parts)
    return found.get(root)


def _slope(node: Node, position: int) -> Node:
    """The derivative of an elementwise `node` by one operand."""
    first, last = node.operands[0], node.operands[-1]
    identity: object
    if isinstance(node, Map):
        if node.operation in ("add", "sub"):
            return data(-1 if position and node.operation == "sub" else 1, node.dtype)
        if node.operation == "mul":
            return first if position else last
        if node.operation == "div":
            return apply("mul", apply("neg", node), _over(last)) if position else _over(last)
        if node.operation in _SLOPES:
            return _SLOPES[node.operation](first, node)
        run, identity = OPERATIONS[node.operation].jax, node.operation
    else:
        inner, result = node.function, node.result  # type: ignore[attr-defined]
        run, identity = lambda *arrays: inner.run(*arrays)[result], (inner.identity, result)

    def slope(*arrays: jax.Array) -> list[jax.Array]:
        def of_one(x: jax.Array) -> jax.Array:
            return run(*arrays[:position], x, *arrays[position + 1 :])

        return [jax.jvp(of_one, (arrays[position],), (jnp.ones_like(arrays[position]),))[1]]

    cores = ((),) * len(node.operands)
    function = Function("slope", slope, (identity, position), cores, (((), node.dtype),))
    return call(function, node.operands)[0]


def degree(root: Node, inputs: Collection[Node]) -> float:
    """The most that the degree of `root` can be as a polynomial in `inputs`, or infinity.

    A read at a latent index counts as infinity.
    """
    found: dict[Node, float] = dict.fromkeys(inputs, 1)
    for node in walk([root], Where(lambda node: node in found or not node.reads(inputs))):
        own = [found.get(operand, 0) for operand in node.operands]
        operation = node.operation if isinstance(node, Map) else None
        linear = isinstance(node, Read | Sum) and not any(a.inputs for a in node.operands[1:])
        if linear or operation in ("add", "sub", "neg") or (operation == "where" and not own[0]):
            found[node] = max(own)
        elif operation == "mul" or (operation == "div" and not own[1]):
            found[node] = sum(own)
        elif isinstance(node, Map) and operation == "integer_pow" and node.parameter > 0:
            found[node] = own[0] * node.parameter
        else:
            found[node] = math.inf
    return found.get(root, 0)


def is_stepped(root: Node, inputs: Collection[Node]) -> bool:
    """Whether `root` rounds `inputs`, or has a part in which they only pick between values.

    Special functions pick constants deep inside themselves, and are smooth all the same.
    """
    if any(
        mapped(node, "floor", "ceil") for node in walk([root], Where(lambda n: not n.reads(inputs)))
    ):
        return True

    def is_deep(node: Node) -> bool:
        moving = [a for a in node.operands if a.reads(inputs)]
        if mapped(node, "where", "convert") or isinstance(node, Read):
            return not moving or len({a.dtype.kind == "f" for a in moving}) > 1
        return not moving or not (isinstance(node, Sum) or mapped(node, "add", "sub", "mul", "neg"))

    return any(
        node.dtype.kind == "f"
        and all(a.dtype.kind != "f" for a in node.operands if a.reads(inputs))
        for node in walk([root], Where(is_deep))
    )
