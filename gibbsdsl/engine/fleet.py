"""All the chains of a run, shared out by groups among hosts, devices and threads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

from gibbsdsl.engine.chains import Advance, Group, Leg, group_width
from gibbsdsl.engine.hosts import Hosts
from gibbsdsl.engine.programs import find_device
from gibbsdsl.engine.recording import Record, Recorder
from gibbsdsl.engine.reuse import Memo
from gibbsdsl.engine.rows import Rows, joined
from gibbsdsl.errors import ModelError

Legs = Sequence[tuple[int, Leg]]
"""Legs, each with the position of its first draw."""


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[Any]
    hosts: Hosts

    @staticmethod
    def named(device: Any) -> Hardware:
        """A platform's name means all its devices, on all hosts. Devices mean just those."""
        devices = list(device) if isinstance(device, list | tuple) else [find_device(device)]
        platforms = {getattr(one, "platform", None) for one in devices}
        if len(platforms) != 1 or None in platforms:
            raise ModelError(
                '`device` must be "cpu", "gpu", a JAX device or a list of devices of one kind, '
                f"but got {device!r}."
            )
        if not isinstance(jax.config.jax_default_device if device is None else device, str | None):
            return Hardware(devices, Hosts())
        backend = devices[0].platform
        hosts = Hosts(jax.process_count(backend), jax.process_index(backend))
        return Hardware(jax.local_devices(backend=backend), hosts)


class Fleet:
    def __init__(
        self, recorder: Recorder, chains: int, seed: np.ndarray, hardware: Hardware, memo: Memo
    ) -> None:
        self.chains, self.hosts, self._seed = chains, hardware.hosts, seed
        self._x64 = jax.config.jax_enable_x64
        devices, on_cpu = hardware.devices, hardware.devices[0].platform == "cpu"
        each = chains if on_cpu else math.ceil(chains / sum(self.hosts.exchange(len(devices))))
        width = group_width(recorder.kernel, each, devices[0].platform)
        shape = recorder, width, devices[0]
        self.advance = memo(shape, lambda: Advance(*shape))
        numbers = np.array_split(np.arange(math.ceil(chains / width)), self.hosts.count)
        self._firsts: list[int] = (numbers[self.hosts.index] * width).tolist()
        """The first chain of each of this host's groups."""
        self._programs = [self.advance.run.on(device) for device in devices[: len(self._firsts)]]
        self._on_cpu = on_cpu
        self._groups: list[Group] = []
        self._spare: dict[tuple[int, Any], list[Record]] = defaultdict(list)
        """Each thread's buffers on each device, which one leg hands on to another."""

    def threads(self, cores: int) -> int:
        """One for each device, or on a CPU for each core."""
        return max(min(cores * self._on_cpu, len(self._firsts)), len(self._programs), 1)

    def start(self, starts: Rows, rows: np.ndarray) -> None:
        """Put each chain at its one of the `rows` of `starts`."""
        self._groups = [self.advance.group(starts, rows, first) for first in self._firsts]
        if len(self._programs) > 1:
            self._groups = [
                jax.device_put(group, self._programs[i % len(self._programs)].device)
                for i, group in enumerate(self._groups)
            ]

    def change(self, changed: Callable[[Group], Group]) -> None:
        self._groups = list(map(changed, self._groups))

    def gathered(self, field: str) -> Any:
        """A field of all the groups as one, without the chains that only fill the last group."""
        own = jax.device_get([getattr(group, field) for group in self._groups])
        trees = [tree for found in self.hosts.exchange(own) for tree in found]
        return jax.tree.map(lambda *arrays: joined(arrays)[: self.chains], *trees)

    def move(self, legs: Legs, record: Record, pool: ThreadPoolExecutor, threads: int) -> None:
        """Take every chain through `legs`, and put the draws in `record`."""
        arrays = jax.tree.leaves(record)
        shares = [range(first, len(self._groups), threads) for first in range(threads)]
        for future in [pool.submit(self._work, share, legs, arrays) for share in shares]:
            future.result()
        if self.hosts.count > 1:
            width, draws = self.advance.width, slice(legs[0][0], legs[-1][0] + legs[-1][1].draws)
            own = slice(self._firsts[0], self._firsts[-1] + width) if self._firsts else slice(0)
            for chains, blocks in self.hosts.exchange((own, [a[own, draws] for a in arrays])):
                for array, block in zip(arrays, blocks, strict=True):
                    array[chains, draws] = block

    def warm_up(self, sweeps: int) -> None:
        """Tune the chains apart from their schedule."""
        leg = Leg(*map(np.int32, (0, sweeps, 1, 0, 0, sweeps)))
        self._work(range(len(self._groups)), [(0, leg)], [])

    def _work(self, share: range, legs: Legs, arrays: list[np.ndarray]) -> None:
        def collect(buffers: Record, spare: list[Record], first: int, draws: slice) -> None:
            count = min(self.advance.width, self.chains - first)
            for array, buffer in zip(arrays, jax.tree.leaves(buffers), strict=True):
                rows = np.asarray(buffer)[:count, : draws.stop - draws.start]
                array[first : first + count, draws] = rows
            spare.append(buffers)

        waiting: list[Callable[[], None]] = []
        with jax.enable_x64(self._x64):
            for position, (drawn, leg) in product(share, legs):
                group, first = self._groups[position], self._firsts[position]
                run = self._programs[position % len(self._programs)]
                spare = self._spare[share.start, run.device]
                moved, filled = run(
                    self._seed, group, leg, spare.pop() if spare else self.advance.blank()
                )
                if leg.draws:
                    jax.copy_to_host_async(filled)
                    waiting.append(
                        partial(collect, filled, spare, first, slice(drawn, drawn + leg.draws))
                    )
                else:
                    moved = jax.block_until_ready(moved)._replace(moments=group.moments)
                    spare.append(filled)
                self._groups[position] = moved
                # An accelerator goes on with one leg while the draws of the last are put away.
                if len(waiting) > (not self._on_cpu):
                    waiting.pop(0)()
            for last in waiting:
                last()
