"""Compiling: data and tables become arguments, and a program of known structure is reused."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal
from jax.sharding import make_single_device_sharding

from gibbsdsl.engine.disk_cache import compile_or_load
from gibbsdsl.errors import ModelError

_OPTIONS: dict[str, dict[str, Any]] = {
    # These library fusions can write out a broadcast in full, at great cost in time and memory.
    "cpu": {"xla_cpu_experimental_ynn_fusion_type": ""},
    "gpu": {
        # Small models are bound by kernel launches and by each loop's trip to the host.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE",
        "xla_gpu_graph_min_graph_size": 1,
        # Atomic additions would let one seed give different draws.
        "xla_gpu_exclude_nondeterministic_ops": True,
        "xla_gpu_enable_scatter_determinism_expander": True,
    },
}
_MOST_KEPT = 64
_compiled: OrderedDict[Hashable, Future[Any]] = OrderedDict()


def find_device(device: Any) -> Any:
    """The device that `device` names: by default JAX's own choice, which is a GPU if it has one."""
    if not isinstance(device, str | None):
        return device
    chosen = jax.config.jax_default_device if device is None else device
    if not isinstance(chosen, str | None):
        return chosen
    try:
        return jax.local_devices(backend=chosen)[0]
    except RuntimeError as error:
        raise ModelError(f"There is no {device!r} device; JAX has {jax.devices()}.") from error


class Program:
    """`function` for arguments like `examples`, compiled in the background.

    With `reuses_last`, a call takes over the memory of its last argument, for its results.
    """

    def __init__(
        self, function: Callable[..., Any], device: Any, *examples: Any, reuses_last: bool = False
    ) -> None:
        self._donated = len(jax.tree.leaves(examples[-1])) if reuses_last else 0
        with jax.default_device(device):
            self._jaxpr, self.results = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._structure, self._tree = structure(self._jaxpr), jax.tree.structure(self.results)
        self._compile(device)

    def on(self, device: Any) -> Program:
        """The same program on another device, with its own copy of the data."""
        other = copy(self)
        if device != self.device:
            other._compile(device)
        return other

    def _compile(self, device: Any) -> None:
        jaxpr, self.device = self._jaxpr, device
        self._constants = jax.device_put(list(jaxpr.consts), device)
        key = (device, jax.config.jax_enable_x64, self._structure, self._donated)
        executable = _compiled.pop(key, None)
        if executable is None:
            sharding = make_single_device_sharding(device)
            variables: list[Any] = [*jaxpr.constvars, *jaxpr.invars]
            shapes = [
                jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype, sharding=sharding)
                for v in variables
            ]
            count = len(jaxpr.consts)
            flat = jax.jit(
                lambda *arrays: jax.core.eval_jaxpr(jaxpr, arrays[:count], *arrays[count:]),
                donate_argnums=tuple(range(len(shapes) - self._donated, len(shapes))),
            )
            compiler = ThreadPoolExecutor(1)
            executable = compiler.submit(
                compile_or_load, flat.lower(*shapes), device, _OPTIONS.get(device.platform)
            )
            compiler.shutdown(wait=False)
        self._executable = _compiled[key] = executable
        while len(_compiled) > _MOST_KEPT:
            _compiled.popitem(last=False)

    def __call__(self, *arguments: Any) -> Any:
        flat = self._executable.result()(*self._constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._tree, flat)


def structure(jaxpr: Any) -> Hashable:
    """Everything about a jaxpr but the names of its variables and the values of its constants."""
    return _structure(jaxpr, {})


def _structure(jaxpr: Any, seen: dict[int, Hashable]) -> Hashable:
    numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def name(var: Any) -> Hashable:
        return (
            (var.aval, _frozen(np.asarray(var.val), seen))
            if isinstance(var, Literal)
            else numbers[var]
        )

    lines: list[Hashable] = [tuple((var.aval.shape, var.aval.dtype) for var in numbers)]
    for equation in jaxpr.eqns:
        # Rules for derivatives are fresh objects in each trace, and are never run here.
        custom = equation.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        params = {"call_jaxpr": equation.params["call_jaxpr"]} if custom else equation.params
        lines.append((equation.primitive, tuple(map(name, equation.invars)), _frozen(params, seen)))
        for var in equation.outvars:
            numbers[var] = len(lines), equation.outvars.index(var)  # type: ignore[assignment]
    return (*lines, tuple(map(name, jaxpr.outvars)))


def _frozen(value: Any, seen: dict[int, Hashable]) -> Hashable:
    if isinstance(value, Jaxpr):
        if id(value) not in seen:
            seen[id(value)] = (_structure(value, seen), _frozen(value.consts, seen))
        return seen[id(value)]
    if isinstance(value, dict):
        return tuple((key, _frozen(item, seen)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(_frozen(item, seen) for item in value)
    if isinstance(value, np.ndarray | jax.Array | float | np.floating):
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return value.dtype, _frozen(jax.random.key_data(value), seen)
        array = np.asarray(value)
        return array.shape, array.dtype, array.tobytes()
    return value if isinstance(value, Hashable) else object()
