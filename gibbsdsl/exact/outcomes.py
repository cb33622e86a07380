"""Every outcome of traced code that forks, with its probability, for many inputs at once.

Each piece of the code is a matrix from its distinct inputs to its distinct outputs. Paths that
agree in all that is still to be read are merged, so a loop costs its length times its states,
and not a power of its length. The pieces between forks run as compiled JAX code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params
from scipy import sparse

from gibbsdsl.engine.programs import Program
from gibbsdsl.exact.source import FORK, TooMany, Unlisted
from gibbsdsl.exact.tables import Column, distinct, mapping, product, stacked
from gibbsdsl.finite.transitions import Matrix
from gibbsdsl.tracing.jaxprs import live_equations

MOST_PATHS = 2**23
_MOST_NUMBERS = 2**27
_MOST_TURNS = 2**14
_BATCH_NUMBERS = 2**19


class Outcomes(NamedTuple):
    matrix: Matrix
    """The probability that each row of the inputs leads to each row of `columns`."""
    columns: list[Column]

    @property
    def size(self) -> int:
        return self.matrix.shape[1]


Piece = Callable[[list[Column], int], Outcomes]
"""The outcomes for these inputs, which have this many rows."""


def compile_outcomes(jaxpr: Any, device: Any) -> Piece:
    steps: list[tuple[Piece, list[Any], list[Any], set[Any]]] = []
    live = _variables(jaxpr.outvars)
    for forks, group in groupby(reversed(live_equations(jaxpr)[0]), _forks):
        equations = list(group)
        for part in [[one] for one in equations] if forks else [equations[::-1]]:
            made = [var for equation in part for var in equation.outvars]
            if forks:
                inputs, outputs, piece = part[0].invars, made, _forking(part[0], device)
            else:
                read = [v for equation in part for v in equation.invars]
                outside = _variables(read) - set(made)
                inputs = list(dict.fromkeys(v for v in read if isinstance(v, Var) and v in outside))
                outputs = [var for var in made if var in live]
                names = jaxpr.debug_info.with_unknown_names()
                piece = _Certain(Jaxpr([], inputs, outputs, part, debug_info=names), device)
            steps.append((piece, inputs, outputs, live))
            live = (live - set(made)) | _variables(inputs)

    def run(columns: list[Column], count: int) -> Outcomes:
        known = dict(zip(jaxpr.constvars, map(Column.constant, jaxpr.consts), strict=True))
        known |= zip(jaxpr.invars, columns, strict=True)
        factors = [mapping(np.arange(count), count)]

        def read(var: Any) -> Column:
            literal = isinstance(var, Literal)
            return Column.constant(np.asarray(var.val, var.aval.dtype)) if literal else known[var]

        for piece, inputs, outputs, later in reversed(steps):
            kept = [var for var in known if var in later]
            found = _beside(piece, list(map(read, inputs)), list(map(read, kept)), count)
            known, count = dict(zip(kept + outputs, found.columns, strict=True)), found.size
            factors.append(found.matrix)
        return _merged(factors, list(map(read, jaxpr.outvars)))

    return run


def _variables(atoms: Sequence[Any]) -> set[Any]:
    return {atom for atom in atoms if not isinstance(atom, Literal)}


def _forks(equation: Any) -> bool:
    inner = (one for jaxpr in jaxprs_in_params(equation.params) for one in jaxpr.eqns)
    return equation.primitive is FORK or any(map(_forks, inner))


def _merged(factors: list[Matrix], columns: list[Column]) -> Outcomes:
    rows, kinds = distinct(columns, factors[-1].shape[1])
    return Outcomes(product([*factors, mapping(kinds, len(rows))]), [c.at(rows) for c in columns])


def _beside(piece: Piece, inputs: list[Column], kept: list[Column], count: int) -> Outcomes:
    """The columns `kept`, followed by the outputs of `piece`, which sees no inputs twice."""
    rows, kinds = distinct(inputs, count)
    found = piece([column.at(rows) for column in inputs], len(rows))
    if all(column.ids is None or len(column.values) == 1 for column in kept):
        first = np.zeros(found.size, int)
        return Outcomes(found.matrix[kinds], [c.at(first) for c in kept] + found.columns)
    matrix = sparse.csr_array(found.matrix)
    if np.diff(matrix.indptr)[kinds].sum() > MOST_PATHS:
        raise TooMany
    paths = matrix[kinds].tocoo()
    columns = [c.at(paths.row) for c in kept] + [c.at(paths.col) for c in found.columns]
    rows, kinds = distinct(columns, paths.nnz)
    matrix = sparse.csr_array((paths.data, (paths.row, kinds)), (count, len(rows)))
    return Outcomes(matrix, [column.at(rows) for column in columns])


class _Certain:
    """Equations without a fork, run on batches of one size so that they compile once."""

    def __init__(self, jaxpr: Any, device: Any) -> None:
        self._jaxpr = jaxpr
        largest = max(var.aval.size for equation in jaxpr.eqns for var in equation.outvars)
        self._width = int(np.clip(_BATCH_NUMBERS // max(largest, 1), 1, 2048))
        self._device, self._programs = device, dict[tuple[int | None, ...], Program]()

    def __call__(self, columns: list[Column], count: int) -> Outcomes:
        if count * sum(var.aval.size for var in self._jaxpr.outvars) > _MOST_NUMBERS:
            raise TooMany
        axes, batches = tuple(None if c.ids is None else 0 for c in columns), []
        for first in range(0, count, self._width):
            rows = np.minimum(np.arange(first, first + self._width), count - 1)
            values = [c.values[0] if c.ids is None else c.values[c.ids[rows]] for c in columns]
            if axes not in self._programs:
                evaluate = partial(jax.core.eval_jaxpr, self._jaxpr, [])
                batched = jax.vmap(evaluate, axes, axis_size=self._width)
                self._programs[axes] = Program(batched, self._device, *values)
            batches.append(jax.device_get(self._programs[axes](*values)))
        outputs = (np.concatenate(parts)[:count] for parts in zip(*batches, strict=True))
        return Outcomes(mapping(np.arange(count), count), list(map(Column.of, outputs)))


def _forking(equation: Any, device: Any) -> Piece:
    name, params = equation.primitive.name, equation.params
    inner = partial(compile_outcomes, device=device)
    if equation.primitive is FORK:
        return _fork
    if name == "cond":
        return partial(_branch, list(map(inner, params["branches"])))
    if name == "scan":
        return partial(_scan, equation, inner(params["jaxpr"]))
    if name == "while":
        return partial(_while, params, inner(params["cond_jaxpr"]), inner(params["body_jaxpr"]))
    called = [value for value in params.values() if isinstance(value, Jaxpr)]
    if len(called) != 1 or len(called[0].invars) != len(equation.invars):
        raise Unlisted
    return inner(called[0])


def _fork(columns: list[Column], count: int) -> Outcomes:
    """Each combination of the elements' indices that has a chance."""
    tables = columns[0].expanded(count)
    shape = tables.shape[1:-1]
    tables = tables.reshape(count, math.prod(shape), tables.shape[-1])
    if (tables > 0).sum(-1).prod(-1, dtype=float).sum() > MOST_PATHS:
        raise TooMany
    origin, weight = np.arange(count), np.ones(count)
    kinds, chosen = np.zeros(count, np.int64), np.zeros((1, 0), np.int32)
    for table in tables.swapaxes(0, 1):
        forks = sparse.csr_array(table)[origin].tocoo()
        origin, weight = origin[forks.row], weight[forks.row] * forks.data
        kinds, codes = pd.factorize(kinds[forks.row] * table.shape[1] + forks.col)
        earlier, index = np.divmod(codes, table.shape[1])
        chosen = np.column_stack([chosen[earlier], index.astype(np.int32)])
    matrix = sparse.csr_array((weight, (origin, kinds)), (count, len(chosen)))
    return Outcomes(matrix, [Column(chosen.reshape(len(chosen), *shape), np.arange(len(chosen)))])


def _branch(branches: list[Piece], columns: list[Column], count: int) -> Outcomes:
    which = columns[0].expanded(count).astype(int)
    groups = [(branch, np.flatnonzero(which == i)) for i, branch in enumerate(branches)]
    found = [run([c.at(rows) for c in columns[1:]], len(rows)) for run, rows in groups if len(rows)]
    back = np.argsort(np.concatenate([rows for _, rows in groups]))
    matrix = sparse.block_diag([sparse.csr_array(one.matrix) for one in found], "csr")[back]
    counts = [one.size for one in found]
    parts = zip(*(one.columns for one in found), strict=True)
    return _merged([matrix], [stacked(own, counts) for own in parts])


def _scan(equation: Any, body: Piece, columns: list[Column], count: int) -> Outcomes:
    # What is sliced or stacked has one more axis outside the body than inside.
    inside, length = equation.params["jaxpr"], equation.params["length"]
    sliced = [
        a.aval.ndim > b.aval.ndim for a, b in zip(equation.invars, inside.invars, strict=True)
    ]
    pairs = zip(equation.outvars, inside.outvars, strict=True)
    carried = sum(a.aval.ndim == b.aval.ndim for a, b in pairs)
    end = len(columns) - sum(sliced)
    given, carry = columns[: end - carried] + columns[end:], columns[end - carried : end]
    stacks: list[Column] = []
    order = range(length)[:: -1 if equation.params["reverse"] else 1]
    matrix = mapping(np.arange(count), count)
    for turn in order:
        slices = [Column(c.values[:, turn], c.ids) for c in given[end - carried :]]
        inputs = given[: end - carried] + carry + slices
        found = _beside(body, inputs, given + stacks, matrix.shape[1])
        given, rest = found.columns[: len(given)], found.columns[len(given) :]
        made = rest[len(stacks) :]
        carry, stacks = made[:carried], rest[: len(stacks)] + made[carried:]
        matrix = product([matrix, found.matrix])
    count, outputs = matrix.shape[1], equation.outvars[carried:]
    for i, var in enumerate(outputs):
        rows = np.empty((count, *var.aval.shape), var.aval.dtype)
        for turn, column in zip(order, stacks[i :: len(outputs)], strict=True):
            rows[:, turn] = column.expanded(count)
        carry.append(Column.of(rows))
    return _merged([matrix], carry)


def _while(params: Any, test: Piece, body: Piece, columns: list[Column], count: int) -> Outcomes:
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def turn(columns: list[Column], count: int) -> Outcomes:
        return _beside(body, columns[tested:], columns[:fixed], count)

    def stay(columns: list[Column], count: int) -> Outcomes:
        return _merged([mapping(np.arange(count), count)], columns)

    matrix = mapping(np.arange(count), count)
    for _ in range(_MOST_TURNS):
        asked = _beside(test, columns[:tested] + columns[fixed:], columns, matrix.shape[1])
        *columns, again = asked.columns
        if not again.expanded(asked.size).any():
            return _merged([matrix, asked.matrix], columns[fixed:])
        found = _branch([stay, turn], [again, *columns], asked.size)
        matrix, columns = product([matrix, asked.matrix, found.matrix]), found.columns
    raise TooMany
