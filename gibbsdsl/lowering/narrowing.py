"""Reading finite values as their one-byte codes, which are decoded only where they are used."""

from __future__ import annotations

from gibbsdsl.ir.build import read, rebuild, substitute
from gibbsdsl.ir.nodes import Data, Input, Map, Node, Read, walk


def decoded_last(root: Node) -> Node:
    """`root` with f(codes)[rows] as f(codes[rows]), so that f(codes) is never written out."""
    codes: dict[Node, Input] = {}
    """For each elementwise function of one array of codes, that array."""
    done: dict[Node, Node] = {}
    for node in walk([root]):
        if isinstance(node, Input) and node.dtype.itemsize == 1:
            codes[node] = node
        elif isinstance(node, Map) and node.dtype.kind != "f":
            arrays = {codes.get(x) for x in node.operands if not isinstance(x, Data) or x.size > 1}
            if len(arrays) == 1 and (array := arrays.pop()) and array.shape == node.shape:
                codes[node] = array
        operands = [done.get(operand, operand) for operand in node.operands]
        if isinstance(node, Read) and (array := codes.get(node.source)):
            picked: dict[Node, Node] = {array: read(array, operands[1:])}
            done[node] = substitute(node.source, picked, codes.__contains__)
        elif operands != list(node.operands):
            done[node] = rebuild(node, operands)
    return done.get(root, root)
