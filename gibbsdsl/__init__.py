"""Gibbs and Metropolis sampling, compiled from plain JAX log-densities."""

from gibbsdsl.api import compile, open_store, plan, sample
from gibbsdsl.checking.calls import check
from gibbsdsl.coupling.calls import burn_in, unbiased
from gibbsdsl.diagnostics.autocorrelation import autocorrelation_time
from gibbsdsl.errors import ConvergenceWarning, ModelError
from gibbsdsl.exact.calls import exact_chain
from gibbsdsl.families.density import logp
from gibbsdsl.finite.chain import MarkovChain
from gibbsdsl.importing.calls import from_numpyro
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
from gibbsdsl.perfect.calls import perfect_sample
from gibbsdsl.planning.requests import NUTS, Gibbs, Metropolis, Slice, Tempering
from gibbsdsl.prediction.calls import log_likelihood, predict, simulate
from gibbsdsl.reporting.calls import report
from gibbsdsl.sweep.scans import PermutedScan, RandomScan, SystematicScan
from gibbsdsl.version import VERSION

__version__ = VERSION

__all__ = [
    "NUTS",
    "Constrained",
    "ConvergenceWarning",
    "Finite",
    "Gibbs",
    "Integer",
    "Interval",
    "MarkovChain",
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
    "autocorrelation_time",
    "burn_in",
    "check",
    "compile",
    "exact_chain",
    "from_numpyro",
    "log_likelihood",
    "logp",
    "open_store",
    "perfect_sample",
    "plan",
    "predict",
    "report",
    "sample",
    "simulate",
    "unbiased",
]
