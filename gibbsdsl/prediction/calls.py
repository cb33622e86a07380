"""The calls that run a model forwards: `predict`, `simulate` and `log_likelihood`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from gibbsdsl.api import Names
from gibbsdsl.diagnostics.results import as_dataset, check_names
from gibbsdsl.engine.options import seed_or_fresh, whole_number
from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.model.data import Dataset
from gibbsdsl.model.declarations import Kind
from gibbsdsl.model.model import Model, checked
from gibbsdsl.prediction.evaluation import PRIOR, evaluate
from gibbsdsl.prediction.fit import Change, Fit
from gibbsdsl.prediction.forward import Forward, refuse_ignored_terms
from gibbsdsl.prediction.pointwise import pointwise
from gibbsdsl.prediction.posterior import Predictor
from gibbsdsl.tracing.graph import KEY
from gibbsdsl.tracing.namespace import VALUES, Namespace


def predict(
    model: Model,
    draws: xr.DataTree,
    data: Any = None,
    *,
    names: Names | None = None,
    coords: Any = None,
    seed: int | None = None,
    redraw: Names = (),
) -> xr.DataTree:
    """Predictive draws and deterministics for each posterior draw, as `posterior_predictive`.

    Args:
        draws: The result of `sample`.
        data: New data, which may lack the observed columns; by default, the training data.
            Labels keep their training codes, and a deterministic that summarises the training
            data keeps its value.
        names: Observed variables and deterministics; by default, all the observed variables.
        coords: Labels for the new rows.
        seed: Fixes the draws. Without one, a fresh seed is stored in the result's `attrs`.
        redraw: Variables to draw from their priors, given the posterior draws of what those
            read, such as one that has a value for each row.

    >>> import numpyro.distributions as dist
    >>> from gibbsdsl import sample
    >>> model = Model()
    >>> model.declare(slope=dist.Normal(0.0, 10.0))
    >>> _ = model.observed(lambda slope, x: dist.Normal(slope * x, 0.01), name="y")
    >>> draws = sample(model, {"x": [1.0, 2.0], "y": [2.0, 4.0]}, seed=1)
    >>> new = predict(model, draws, {"x": [5.0]}, seed=1)
    >>> round(float(new.posterior_predictive["y"].mean()), 1)
    10.0
    """
    model, data = checked(model).bound(data, new_rows=True)
    redrawn = _names(model, "redraw", redraw or (), "variable")
    wanted = _wanted(model, names, "observed", "deterministic", also=redrawn)
    fit, seed = Fit(draws), seed_or_fresh(seed)
    with jax.enable_x64(True):
        predictor = Predictor(fit, Change(model, fit, data, coords), redrawn)
        with _explaining_rows(predictor):
            tensors = {name: predictor.result(name) for name in wanted}
        refuse_ignored_terms(
            model, predictor.drawn(), "Write those terms as part of its distribution."
        )
        check_names(predictor.graph, wanted)
        values = evaluate(predictor, tensors, fit.arrays, fit.leading, seed)
    return _tree(seed, posterior_predictive=_group(predictor, values, fit))


def simulate(
    model: Model,
    data: Any = None,
    *,
    draws: int = 1000,
    fix: Mapping[str, Any] | None = None,
    coords: Any = None,
    seed: int | None = None,
) -> xr.DataTree:
    """Independent draws from the prior, as one chain in `prior` and `prior_predictive`.

    Args:
        data: The covariates. An observed column, if it is there, gives only its shape.
        fix: Values to set variables to. NaN entries are drawn. What a fixed variable reads still
            follows its own prior.

    A model with a `logdensity` on what is drawn, or a variable with only a domain, is refused.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(mean=dist.Normal(0.0, 1.0))
    >>> _ = model.observed(lambda mean: dist.Normal(mean, 0.1), name="y")
    >>> prior = simulate(model, fix={"mean": 3.0}, seed=1)
    >>> round(float(prior.prior_predictive["y"].mean()), 1)
    3.0
    """
    model, data = checked(model).bound(data, new_rows=True)
    observed = _names(model, "", None, "observed")
    count, seed = whole_number("draws", draws, 1), seed_or_fresh(seed)
    with jax.enable_x64(True):
        namespace = Namespace(model, Dataset(data, coords, model), fix or {}, partial=True)
        free = [
            d.name
            for d in model.declared("variable")
            if np.isnan(namespace.known.get(d.name, np.nan)).any()
        ]
        refuse_ignored_terms(
            model, free + observed, "Use gd.sample without the observations, or give it in `fix`."
        )
        forward = Forward(namespace)
        tensors = {d.name: forward.result(d.name) for d in model.declared(*VALUES)}
        tensors = {n: t for n, t in tensors.items() if n in observed or n in forward.graph.recorded}
        check_names(forward.graph, list(tensors))
        values = evaluate(forward, tensors, {}, (1, count), seed, PRIOR)
    groups = {
        "prior": {name: a for name, a in values.items() if name not in observed},
        "prior_predictive": {name: values[name] for name in observed},
    }
    return _tree(seed, **{name: _group(forward, own) for name, own in groups.items() if own})


def log_likelihood(
    model: Model,
    draws: xr.DataTree,
    data: Any = None,
    *,
    names: Names | None = None,
    coords: Any = None,
) -> xr.DataTree:
    """A copy of `draws` with a `log_likelihood` group: a term for each observation, for `az.loo`.

    `data` and `coords` are as in `predict`, and `names` are observed variables. One that has
    missing or masked cells gets a flat list of the others, with their positions as coordinates.

    >>> import numpyro.distributions as dist
    >>> from gibbsdsl import sample
    >>> model = Model()
    >>> model.declare(bias=dist.Beta(1.0, 1.0))
    >>> _ = model.observed(lambda bias: dist.Bernoulli(bias), name="y")
    >>> draws = sample(model, {"y": [1, None, 0]}, seed=1)
    >>> log_likelihood(model, draws).log_likelihood["y"].shape
    (4, 1000, 2)
    """
    model, data = checked(model).bound(data, new_rows=True)
    wanted, fit = _wanted(model, names, "observed"), Fit(draws)
    with jax.enable_x64(True):
        predictor = Predictor(fit, Change(model, fit, data, coords))
        with _explaining_rows(predictor):
            tensors = {name: pointwise(predictor, name) for name in wanted}
        for name, (node, _) in tensors.items():
            if predictor.resolved(node).reads([KEY]):
                raise ModelError(
                    f"The log-likelihood of {name!r} reads cells that the new data lacks, in "
                    f"{predictor.drawn()}. Fill them, or drop their rows."
                )
        values = evaluate(predictor, tensors, fit.arrays, fit.leading)
    result = draws.copy()
    result["log_likelihood"] = xr.DataTree(_group(predictor, values, fit))
    return result


def _names(
    model: Model, option: str, given: Names | None, *kinds: Kind, also: Names = ()
) -> list[str]:
    """The names given, which must be of these kinds; by default, all those of the first kind."""
    if given is None:
        return [d.name for d in model.declared(kinds[0])]
    names = list(dict.fromkeys([given] if isinstance(given, str) else given))
    allowed = [*(declaration.name for declaration in model.declared(*kinds)), *also]
    for name in names:
        if name not in allowed:
            what = f"{model[name]}" if name in model else f"{name!r}, which is not declared"
            raise ModelError(
                f"`{option}` takes {' or '.join(kinds)} names, but got {what}."
                f"{suggestion(name, allowed)}"
            )
    return names


def _wanted(model: Model, given: Names | None, *kinds: Kind, also: Names = ()) -> list[str]:
    if names := _names(model, "names", given, *kinds, also=also):
        return names
    raise ModelError(
        "There is nothing to compute: `names` is empty, or the model has no @model.observed. "
        f"Give {' or '.join(kinds)} names."
    )


@contextlib.contextmanager
def _explaining_rows(predictor: Predictor) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if not (names := predictor.by_row()):
            raise
        raise ModelError(
            f"{error} The draws of {names} have a value for each training row, and the new data "
            f"has other rows. gd.predict draws them afresh with redraw={names}."
        ) from error


def _group(forward: Forward, values: dict[str, np.ndarray], fit: Fit | None = None) -> xr.Dataset:
    arrays, leading = {name: (name, a) for name, a in values.items()}, ("chain", "draw")
    group = as_dataset(forward.graph, arrays, leading, {"model": forward.model.name})
    return group.assign_coords({d: fit.posterior[d].to_numpy() for d in leading} if fit else {})


def _tree(seed: int, **groups: xr.Dataset) -> xr.DataTree:
    attrs = {"inference_library": "gibbsdsl", "seed": seed if seed < 2**63 else str(seed)}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
