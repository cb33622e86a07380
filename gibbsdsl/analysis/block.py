"""A block: the latents that one update moves, cut into sites."""

import math
from dataclasses import dataclass

from gibbsdsl.ir.nodes import Input, Shape
from gibbsdsl.tracing.graph import Latent


@dataclass(frozen=True)
class Block:
    """Latents whose first `rank` axes index sites. A site moves as one; rank 0 makes one site."""

    latents: tuple[Latent, ...]
    rank: int

    @property
    def shape(self) -> Shape:
        return self.latents[0].batch[: self.rank]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def leaves(self) -> tuple[Input, ...]:
        return tuple(latent.leaf for latent in self.latents)

    @property
    def site_size(self) -> int:
        """How many numbers store one site."""
        return sum(leaf.size for leaf in self.leaves) // self.size

    def events(self, latent: Latent) -> Shape:
        """The shape of the events of `latent` that one site holds."""
        return latent.batch[self.rank :]
