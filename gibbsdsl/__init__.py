"""Gibbs and Metropolis sampling, compiled from plain JAX log-densities."""

from gibbsdsl.api import compile, plan, sample
from gibbsdsl.errors import ConvergenceWarning, ModelError
from gibbsdsl.families.density import logp
from gibbsdsl.model.domains import (
    Constrained,
    Finite,
    Integer,
    Interval,
    Ordered,
    Permutation,
    Positive,
    Real,
    Simplex,
)
from gibbsdsl.model.model import Model
from gibbsdsl.planning.requests import NUTS, Gibbs, Metropolis, Slice, Tempering
from gibbsdsl.prediction.calls import log_likelihood, predict, simulate
from gibbsdsl.sweep.scans import PermutedScan, RandomScan, SystematicScan
from gibbsdsl.version import VERSION

__version__ = VERSION

_PENDING = {
    "MarkovChain": "finite.chain",
    "check": "checking.calls",
    "perfect_sample": "perfect.calls",
    "exact_chain": "exact.calls",
    "burn_in": "coupling.calls",
    "unbiased": "coupling.calls",
    "report": "reporting.calls",
    "from_numpyro": "importing.calls",
    "autocorrelation_time": "diagnostics.autocorrelation",
    "open_store": "api",
}


def __getattr__(name: str) -> object:
    if name not in _PENDING:
        raise AttributeError(name)
    return getattr(__import__(f"gibbsdsl.{_PENDING[name]}", fromlist=[name]), name)


__all__ = [
    "NUTS",
    "Constrained",
    "ConvergenceWarning",
    "Finite",
    "Gibbs",
    "Integer",
    "Interval",
    "Metropolis",
    "Model",
    "ModelError",
    "Ordered",
    "Permutation",
    "PermutedScan",
    "Positive",
    "RandomScan",
    "Real",
    "Simplex",
    "Slice",
    "SystematicScan",
    "Tempering",
    "compile",
    "log_likelihood",
    "logp",
    "plan",
    "predict",
    "sample",
    "simulate",
]
