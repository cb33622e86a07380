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
from gibbsdsl.planning.requests import Gibbs, Metropolis, Slice
from gibbsdsl.prediction.calls import log_likelihood, predict, simulate
from gibbsdsl.sweep.scans import PermutedScan, RandomScan, SystematicScan
from gibbsdsl.version import VERSION

__version__ = VERSION
__all__ = [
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
    "compile",
    "log_likelihood",
    "logp",
    "plan",
    "predict",
    "sample",
    "simulate",
]
