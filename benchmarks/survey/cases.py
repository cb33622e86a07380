"""The cases. Each takes a scale, makes its inputs, and returns the call that is timed."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse

import gibbsdsl as gd
from benchmarks.environments import ROOT
from benchmarks.survey import inputs

SIZES = (1, 10, 100)
QUIET = {"seed": 1, "progress": False}
MODELS = sorted(path.stem for path in (ROOT / "models").glob("*.py"))
_SIZELESS = ("banana", "bivariate", "chest_clinic", "graph_walk")
"""These grow by their number of chains."""


class Case(NamedTuple):
    prepare: Callable[[int], Callable[..., Any]]
    sweeps: bool = False
    """Whether the call takes the `warmup`, `draws` and `thin` of `gd.sample`."""
    sizes: tuple[int, ...] = SIZES
    repeats: bool = True


CASES: dict[str, Case] = {}


def sampling(name, make, **options):
    prepare = lambda scale: partial(gd.sample, *make(scale), **options, **QUIET)  # noqa: E731
    CASES[name] = Case(prepare, sweeps=True)


def call(prepare):
    CASES[f"call.{prepare.__name__.removesuffix('_')}"] = Case(prepare)


def _more_chains(name, scale):
    module = import_module(f"models.{name}")
    data = getattr(module, "example_data", dict)()
    return partial(gd.sample, module.model, data, chains=4 * scale, **QUIET)


for name in MODELS:
    if name in _SIZELESS:
        CASES[f"model.{name}"] = Case(partial(_more_chains, name), sweeps=True)
    else:
        sampling(f"model.{name}", partial(inputs.example, name))

sampling("update.gibbs", inputs.series, updates=gd.Gibbs("x", sites="colours"))
sampling("update.gibbs_single", inputs.series, updates=gd.Gibbs("x", sites="single"))
sampling("update.gibbs_joint", inputs.series, updates=gd.Gibbs("x", sites="joint"))
sampling("update.metropolis", inputs.series, updates=gd.Metropolis("x"))
sampling("update.metropolis_joint", inputs.series, updates=gd.Metropolis("x", sites="joint"))
sampling("update.slice", inputs.series, updates=gd.Slice("x"))
sampling("update.nuts", inputs.series, updates=gd.NUTS("x"))
sampling("update.tempering", inputs.series, updates=gd.Tempering(rungs=8))
sampling("update.conditional", partial(inputs.series, own="conditional"))
sampling("update.proposal", partial(inputs.series, own="proposal"))
sampling("update.truncated", inputs.truncated)
sampling("update.swendsen_wang", partial(inputs.lattice, coupling=0.88, sites=1024))
sampling("update.domains", inputs.domains)

for name, scan in {
    "systematic": gd.SystematicScan(),
    "permuted": gd.PermutedScan(),
    "random": gd.RandomScan(),
}.items():
    sampling(f"scan.{name}", lambda scale: inputs.spins(1000 * scale), scan=scan)

sampling("input.odd_lattice", partial(inputs.lattice, odd=True))
sampling("input.cubic_lattice", partial(inputs.lattice, rank=3))
sampling("input.potts_lattice", partial(inputs.lattice, values=5))
sampling("input.heavy_tails", lambda scale: inputs.spins(1000 * scale, heavy_tailed=True))
sampling("input.unbalanced", inputs.unbalanced)
sampling("input.regression", inputs.regression)
for make in (inputs.independent, inputs.chain, inputs.hierarchy, inputs.network, inputs.families):
    sampling(f"separate.{make.__name__}", make)


def _fitted(scale, **options):
    model, data = inputs.unbalanced(scale)
    return model, gd.sample(model, data, warmup=100, draws=100, **options, **QUIET), data


@call
def sample_long(scale):
    return partial(gd.sample, *inputs.series(1), draws=20_000 * scale, **QUIET)


@call
def sample_many_chains(scale):
    options = {"chains": 160 * scale, "superchains": 16, "warmup": 100, "draws": 10}
    return partial(gd.sample, *inputs.example("pumps", 1), **options, **QUIET)


@call
def plan(scale):
    return lambda given=inputs.unbalanced(scale): repr(gd.plan(*given))  # noqa: B008


@call
def refusal(scale):
    model, data = inputs.unbalanced(scale)
    data["group"][-1] = 10**9

    def refused():
        with suppress(gd.ModelError):
            gd.sample(model, data)
            raise AssertionError("an index out of range was accepted")

    return refused


@call
def compile_(scale):
    (init, step), key = gd.compile(*inputs.series(scale)), jax.random.key(0)
    run = jax.jit(lambda keys: jax.lax.scan(lambda s, k: (step(k, s), s["x"]), init(key), keys)[1])
    return lambda: run(jax.random.split(key, 1000)).block_until_ready()


@call
def open_store(scale):
    _fitted(scale, store="store")
    return lambda: gd.open_store("store").load()


@call
def from_numpyro(scale):
    def program(group, y):
        sd = numpyro.sample("sd", dist.HalfNormal(2.0))
        x = numpyro.sample("x", dist.Normal(0.0, sd).expand([100 * scale]))
        numpyro.sample("y", dist.Normal(x[group], 1.0), obs=y)

    data = inputs.unbalanced(scale)[1]
    return lambda: gd.plan(gd.from_numpyro(program, **data))


def _of_a_fit(function, scale):
    return partial(function, *_fitted(scale))


for name, function in {
    "report": lambda model, draws, data: gd.report(draws).save("report.html"),
    "autocorrelation_time": lambda model, draws, data: gd.autocorrelation_time(draws),
    "predict": partial(gd.predict, seed=1),
    "log_likelihood": gd.log_likelihood,
}.items():
    CASES[f"call.{name}"] = Case(partial(_of_a_fit, function))


@call
def simulate(scale):
    return partial(gd.simulate, *inputs.unbalanced(scale), draws=400, seed=1)


@call
def check(scale):
    return partial(gd.check, *inputs.series(scale, own="proposal"), seed=1)


@call
def burn_in(scale):
    return partial(gd.burn_in, *inputs.spins(100 * scale), **QUIET)


@call
def unbiased(scale):
    return partial(gd.unbiased, *inputs.spins(100 * scale), **QUIET)


@call
def perfect_sample(scale):
    return partial(gd.perfect_sample, *inputs.lattice(scale, sites=256), draws=20, **QUIET)


@call
def exact_chain(scale):
    """From 36 states to 3,600."""
    model = gd.Model("pair")
    model.declare(x=gd.Finite(round(6 * scale**0.5), 2))
    model.logdensity(lambda x: -0.01 * (x[0] - x[1]) ** 2, name="tie")
    return lambda: gd.exact_chain(model, updates=gd.Gibbs("x", sites="single")).stationary()


@call
def markov_chain(scale):
    """From 1,000 states to 100,000, each with five ways out."""
    n = 1000 * scale
    ends = np.column_stack([(np.arange(n) + 1) % n, np.random.default_rng(0).choice(n, (n, 4))])
    matrix = sparse.coo_array((np.full(5 * n, 0.2), (np.repeat(np.arange(n), 5), ends.ravel())))

    def solve():
        chain = gd.MarkovChain(matrix)
        return chain.is_ergodic, chain.stationary(), chain.hitting_times(0), chain.simulate(n)

    return solve


def _python(*arguments):
    """A new interpreter. Its cache starts empty, so only the first call compiles."""
    environment = os.environ | {"GIBBSDSL_CACHE": str(Path.cwd() / "cache")}
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, env=environment, check=True, capture_output=True)


_command = partial(_python, "-c", "from gibbsdsl.cli.commands import main; exit(main())")


def _on_a_table(command, options, scale):
    data = inputs.example("pumps", 10 * scale)[1]
    table = np.column_stack(list(data.values()))
    np.savetxt("pumps.csv", table, "%g", ",", header=",".join(data), comments="")
    return _command(command, ROOT / "models" / "pumps.py", "--data", "pumps.csv", *options)


def _on_draws(scale):
    _fitted(scale)[1].to_netcdf("draws.nc")
    return _command("report", "draws.nc")


def _on_a_model(name, _):
    short = ["--draws", 100, "--warmup", 100, "--seed", 1]
    return _command("run", ROOT / "models" / f"{name}.py", *short)


CASES["cli.import"] = Case(lambda _: _python("-c", "import gibbsdsl"), sizes=(1,))
CASES["cli.help"] = Case(lambda _: _command("--help"), sizes=(1,))
CASES["cli.run"] = Case(partial(_on_a_table, "run", ["--draws", 200, "--out", "draws.nc"]))
CASES["cli.plan"] = Case(partial(_on_a_table, "plan", []), repeats=False)
CASES["cli.check"] = Case(partial(_on_a_table, "check", []), repeats=False)
CASES["cli.report"] = Case(_on_draws, repeats=False)
for name in MODELS:
    CASES[f"cli.run.{name}"] = Case(partial(_on_a_model, name), sizes=(1,), repeats=False)
