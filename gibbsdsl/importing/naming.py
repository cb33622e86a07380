"""The names that sites, plates and arguments get, in the one namespace of a model and ArviZ."""

from __future__ import annotations

from collections.abc import Iterable

from gibbsdsl.importing.sites import Site


class Names:
    def __init__(self, sites: Iterable[Site]) -> None:
        self._taken = {"chain", "draw"}
        self._plates: dict[tuple[str, int], str] = {}
        self.sites = {site.name: self.fresh(site.name, "site") for site in sites}

    def fresh(self, wanted: str, role: str) -> str:
        """`wanted`, with its role added if it is taken. ArviZ would read a slash as a path."""
        name = wanted.replace("/", ".")
        while name in self._taken:
            name += f"_{role}"
        self._taken.add(name)
        return name

    def dims(self, site: Site) -> tuple[str, ...]:
        """A name for each axis: its plate's, or else ArviZ's own."""
        shape, plates = site.shape, [p for p in site.plates if p.dim is not None]
        if site.law:
            shape, event_ranks = site.law.batch + site.law.event, [site.law.event_rank]
        else:
            event_ranks = list(range(len(shape)))
        # A scan puts its steps first, and a plate counts from the start of the event.
        steps = [p for p in reversed(site.plates) if p.dim is None]
        axes = dict(enumerate(steps))
        for event_rank in event_ranks:
            places = {len(shape) - event_rank + plate.dim: plate for plate in plates}
            if all(a >= len(steps) and shape[a] == plate.size for a, plate in places.items()):
                axes |= places
                break
        dims = [f"{self.sites[site.name]}_dim_{axis}" for axis in range(len(shape))]
        for axis, plate in axes.items():
            key = plate.name, plate.size
            if key not in self._plates:
                self._plates[key] = self.fresh(plate.name, "dim")
            dims[axis] = dims[axis] if self._plates[key] in dims else self._plates[key]
        return tuple(dims) if axes else ()
