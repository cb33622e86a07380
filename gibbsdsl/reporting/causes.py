"""Why chains mix badly, as far as their draws show it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsdsl.diagnostics.convergence import r_hat_limit
from gibbsdsl.reporting.findings import Finding
from gibbsdsl.reporting.rows import Rows
from gibbsdsl.reporting.survey import evenly, split_moments

_LEAST_CORRELATION = 0.4
_LEAST_AUTOCORRELATION_TIME = 8
_LAG = 5


def _worst_element(finding: Finding) -> np.ndarray | None:
    """The worst element's draws, by chain and draw."""
    survey = finding.survey
    if survey.draws is None or not len(survey.worst) or survey.draws.shape[1] < 16:
        return None
    step = max(survey.draws.shape[1] // 2000, 1)
    return survey.draws[:, ::step, survey.worst[0]].astype(float)


def settled_apart(finding: Finding) -> bool:
    """Whether each chain mixes well by itself, but in a place of its own."""
    draws = _worst_element(finding)
    if draws is None or len(draws) < 2:
        return False
    centred = draws - draws.mean(1, keepdims=True)
    lag = max(draws.shape[1] // 50, 1)
    memory = (centred[:, lag:] * centred[:, :-lag]).mean() / centred.var()
    return bool(memory < 0.2 and draws.mean(1).var() > centred.var() / 4)


def drifts(finding: Finding) -> bool:
    """Whether all the chains are still moving the same way, beyond their differences."""
    draws = _worst_element(finding)
    if draws is None or len(draws) < 3:
        return False
    quarter = draws.shape[1] // 4
    change = draws[:, -quarter:].mean(1) - draws[:, :quarter].mean(1)
    return bool(abs(change.mean()) > max(3 * change.std(), draws[:, -quarter:].std(1).mean()))


def switched_labels(finding: Finding) -> int | None:
    """The length of an axis along which sorting makes the chains agree, if there is one."""
    survey, shape = finding.survey, finding.survey.variable.shape
    if survey.draws is None or survey.variable.discrete or survey.variable.size > 1024:
        return None
    chains, length, size = survey.draws.shape
    draws = survey.draws[np.ix_(evenly(chains, 16), evenly(length, 250))]
    if not np.nanmax(split_moments(draws)[2], initial=1) > 1.5:
        return None
    for axis, count in enumerate(shape):
        ordered = np.sort(draws.reshape(*draws.shape[:2], *shape), axis + 2).reshape(draws.shape)
        if count > 1 and np.nanmax(split_moments(ordered)[2], initial=1) < r_hat_limit(size):
            return count
    return None


class Tie(NamedTuple):
    names: frozenset[str]
    correlation: float


def ties(slow: Sequence[Finding], latents: Sequence[Rows]) -> list[Tie]:
    """Groups of latent variables, each with a slow one, whose draws move together."""
    from scipy.sparse.csgraph import connected_components
    from scipy.stats import rankdata

    crawling = [finding.name for finding in slow if _crawls(finding)]
    usable = [own for own in latents if own.draws is not None and own.draws.shape[1] > 4 * _LAG]
    sizes = [own.survey.draws.shape[:2] for own in usable if own.survey.draws is not None]
    usable = [own for own, size in zip(usable, sizes, strict=True) if size == max(sizes)]
    if not crawling or not usable:
        return []
    features = [_features(own) for own in usable]
    owners = np.repeat(np.arange(len(usable)), [f.shape[2] for f in features])
    ranks = rankdata(np.concatenate(features, 2), axis=1)
    # Two slow walks are often correlated by chance, but their steps are not.
    steps = _correlations(ranks[:, _LAG:] - ranks[:, :-_LAG])
    strength = np.where(steps > _LEAST_CORRELATION / 2, _correlations(ranks), 0)
    plain = np.concatenate(
        [np.arange(f.shape[2]) < len(own.elements) for f, own in zip(features, usable, strict=True)]
    )
    strength[(owners[:, None] == owners) & ~(plain[:, None] & plain)] = 0
    np.fill_diagonal(strength, 0)
    between = np.zeros((len(usable), len(usable)))
    np.maximum.at(between, (owners[:, None], owners), strength)
    names = np.array([own.name for own in usable])
    is_slow = np.isin(names, crawling)
    # A variable that mixes well joins a block only as a slow one's closest partner.
    linked = (between > _LEAST_CORRELATION) & is_slow[:, None]
    linked &= is_slow | (between == between.max(1, keepdims=True))
    _, groups = connected_components(linked, directed=False)
    return [
        Tie(frozenset(names[groups == group].tolist()), float(between[groups == group].max()))
        for group in np.unique(groups[linked.any(1)])
    ]


def _crawls(finding: Finding) -> bool:
    """Whether it has few effective draws for its length, and not just a short run."""
    rows = finding.rows
    if rows is None or rows.draws is None or finding.survey.draws is None:
        return False
    count = len(finding.survey.draws) * rows.draws.shape[1]
    ess = rows.table["ess_bulk"].min()
    return bool(count / ess > _LEAST_AUTOCORRELATION_TIME)


def _features(rows: Rows) -> np.ndarray:
    """Its elements, and their mean and spread, to which a hierarchy ties its other levels."""
    assert rows.survey.draws is not None
    chains, length, size = rows.survey.draws.shape
    some = evenly(chains, 8), evenly(length, 1000)
    features = [rows.survey.draws[np.ix_(*some, rows.elements)].astype(float)]
    if size > 1:
        many = rows.survey.draws[np.ix_(*some, evenly(size, 128))].astype(float)
        features += [many.mean(2, keepdims=True), many.std(2, keepdims=True)]
    return np.concatenate(features, 2)


def _correlations(values: np.ndarray) -> np.ndarray:
    """The absolute correlations within chains."""
    centred = (values - values.mean(1, keepdims=True)).reshape(-1, values.shape[2])
    return np.abs(np.nan_to_num(np.atleast_2d(np.corrcoef(centred.T))))
