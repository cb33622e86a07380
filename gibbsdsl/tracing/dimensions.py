"""Named axes: their lengths, and the shapes that they expand variables to."""

from collections.abc import Callable, Mapping, Sized

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.model.declarations import Declaration


class Dimensions:
    def __init__(self, coords: Mapping[str, Sized]) -> None:
        self._lengths = {name: (len(labels), "`coords`") for name, labels in coords.items()}

    def __contains__(self, dim: str) -> bool:
        return dim in self._lengths

    def assume(self, dim: str, length: int, source: str) -> None:
        self._lengths.setdefault(dim, (length, source))

    def record(self, origin: Declaration, shape: Shape) -> None:
        """Take lengths from the leading axes of `shape`, which must agree with those known."""
        if len(origin.dims) > len(shape):
            raise ModelError(
                f"The dims {origin.dims} of {origin} are too many for its shape {shape}."
            )
        for dim, n in zip(origin.dims, shape, strict=False):
            known, source = self._lengths.setdefault(dim, (n, str(origin)))
            if known != n:
                raise ModelError(
                    f"The dimension {dim!r} has length {known} in {source}, but {n} in {origin}, "
                    f"whose shape is {shape}. Make them agree, or name the axes differently."
                )

    def expand(
        self, origin: Declaration, shape: Shape, event_rank: int, seek: Callable[[str], None]
    ) -> Shape:
        """`shape` grown to the dims of `origin`, which name all its axes or all but its event's.

        `seek` looks for an unknown dimension among the other declarations.
        """
        dims = origin.dims
        if not dims:
            return shape
        full = (1,) * (len(dims) - len(shape)) + shape
        if event_rank and not self._fits(dims, full, event_rank):
            full = (1,) * (len(dims) + event_rank - len(shape)) + shape
        lengths = list(full)
        for axis, dim in enumerate(dims):
            absent = axis < len(full) - len(shape)
            if full[axis] == 1 and axis < len(full) - event_rank:
                if dim not in self:
                    seek(dim)
                if dim in self:
                    lengths[axis] = self._lengths[dim][0]
                elif absent:
                    raise ModelError(
                        f"The length of the dimension {dim!r} of {origin} is unknown. Pass "
                        f"coords={{{dim!r}: labels}}, or give observed data the same dimension."
                    )
        self.record(origin, tuple(lengths))
        return tuple(lengths)

    def _fits(self, dims: tuple[str, ...], shape: Shape, event_rank: int) -> bool:
        """Whether the dims name none of an event's axes, or all of them with the right lengths."""
        named = list(zip(dims, shape, strict=False))[len(shape) - event_rank :]
        return len(named) in (0, event_rank) and all(
            dim not in self or self._lengths[dim][0] == n for dim, n in named
        )
