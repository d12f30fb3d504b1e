"""The DPA-4C descriptor: moments of the neighbours, and fixed polynomials of those."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ....runtime.declarations import NeighborList
from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.mlp import normal
from ..base import Descriptor, DescriptorConfig, renumber_pairs
from ..parts.environment import envelope
from .config import DPA4CConfig
from .edges import ChargeState, Film, PairNet, Radial
from .harmonics import harmonics
from .invariants import Invariants

SOFTENING = 1e-14  # in Angstrom^2; it keeps r and d finite for atoms that coincide
LONE_MASS = 0.5  # n0 and n1 of an atom without neighbours
SHAKE = 0.05  # in Angstrom; see `fit_statistics`


class DPA4C(Descriptor):
    """With the envelope f and the channels a of each edge, and sums over the edges of a centre:

    X_0 = sum f a / n0               n0^2 = 1/4 + sum f^2
    X_l = sum f^2 Y_l (x) a / n1     n1^2 = 1/4 + sum f^4       of the first C_l channels
    """

    Config = DPA4CConfig
    NAME = "dpa4c"
    TYPE_WEIGHTS = ("embedding", "charge_state.")
    CAN_BE_A_PART = False

    mean: Tensor  # [n_features]
    stddev: Tensor  # [n_features]

    def __init__(self, config: DPA4CConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.config, self.n_types, self.dtype = config, len(type_map), getattr(torch, config.precision)
        C, make = config.channels, config.maker()
        self.embedding = normal((self.n_types + 1, C), 0, (self.n_types + C) ** -0.5, *make)
        nn.init.zeros_(self.embedding[-1])  # DeePMD-kit's spare row, which is never read
        self.radial = Radial(config, make)
        self.pair_net = PairNet(config, make)
        self.invariants = Invariants(config, make)
        self.charge_state = ChargeState(config, make) if config.add_chg_spin_ebd else None
        self.n_features, self.n_type_features, self.n_axes = C + self.invariants.width + 2 + C, C, 0
        self.register_buffer("mean", torch.zeros(self.n_features, dtype=self.dtype))
        self.register_buffer("stddev", torch.ones(self.n_features, dtype=self.dtype))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        with torch.autocast(graph.vec.device.type, enabled=False):  # the invariants are small differences
            features = (self.raw(graph) - self.mean) / self.stddev
        return features, features[:, :0, None]

    def raw(self, graph: Graph) -> Tensor:
        """[N, n_features], before the statistics apply."""
        of_type, shift = take(self.embedding, graph.center_types), None
        if self.charge_state:
            of_state, shift = self.charge_state(graph)
            of_type = of_type + of_state

        vec = graph.vec.to(self.dtype)
        r = (vec.square().sum(1, keepdim=True) + SOFTENING).sqrt()
        f = envelope(r, self.config.rcut, 5)
        f2 = f * f
        weights = [f, *(f2 * Y for Y in harmonics(vec / r, self.config.lmax))]
        scalars, *sums = self.edge_sums(weights, r, shift, graph)

        masses = sum_into(torch.cat([f2, f2 * f2], dim=1), graph.center, graph.center_types.shape[0])
        masses = (LONE_MASS**2 + masses).sqrt()
        n0, n1 = masses[:, :1], masses[:, 1:, None]
        return torch.cat([scalars[:, 0] / n0, self.invariants([each / n1 for each in sums]), masses, of_type], dim=1)

    def edge_sums(self, weights: list[Tensor], r: Tensor, shift: Tensor | None, graph: Graph) -> list[Tensor]:
        """[N, 2 l + 1, C_l] for each degree: the sum of its weights [E, 2 l + 1] times the channels a."""
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        film = self.film(t, u, None if shift is None else take(shift, graph.center))
        a = film.linear_part(self.radial(r)) + film.beta
        return [graph.summed_products(w, a[:, :width]) for w, width in zip(weights, self.config.widths, strict=True)]

    def film(self, t: Tensor, u: Tensor, shift: Tensor | None) -> Film:
        """For edges with these types of centre and neighbour."""
        if shift is not None:
            return self.pair_net.of_edges(self.type_vectors(), shift, t, u)
        return self.pair_net.of_all_pairs(self.type_vectors()).at(t * self.n_types + u)

    def lists(self) -> list[NeighborList]:
        return [NeighborList("edges", self.config.rcut, "slots", self.config.exclude_types)]

    def type_vectors(self) -> Tensor:
        return self.embedding[:-1]

    @torch.no_grad()
    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        """Gives every feature the size of the type embedding. Only the masses are centred."""
        random = torch.Generator().manual_seed(0)

        def shaken(graph: Graph) -> Graph:
            noise = torch.randn(graph.vec.shape, dtype=graph.vec.dtype, generator=random)
            return graph.with_vectors(graph.vec + SHAKE * noise.to(graph.vec.device))

        mean, size = self._spread(graphs)
        # In perfect crystals many features vanish by symmetry, and would be blown up once the atoms move.
        _, size_if_shaken = self._spread(map(shaken, graphs))
        size = torch.where(size > 0.01 * size_if_shaken, size, size_if_shaken)
        tau = self.type_vectors().square().mean().sqrt()
        stddev = torch.where(size > 1e-20, size / tau, 1)
        stddev[-self.n_type_features :] = 1
        self.mean.copy_(mean)
        self.stddev.copy_(stddev)

    def _spread(self, graphs: Iterable[Graph]) -> tuple[Tensor, Tensor]:
        """What is subtracted from each feature, and the root mean square of the rest."""
        total = torch.zeros(self.n_features, dtype=torch.float64, device=self.mean.device)
        squares, count = total.clone(), 0
        for graph in graphs:
            raw = self.raw(graph).double()
            total += raw.sum(0)
            squares += raw.square().sum(0)
            count += len(raw)
        masses = slice(-self.n_type_features - 2, -self.n_type_features)
        mean = torch.zeros_like(total)
        mean[masses] = total[masses] / max(count, 1)
        variance = squares / max(count, 1) - mean.square()
        return mean, torch.where(variance > 1e-12 * mean.square(), variance, 0).sqrt()

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        config = self.config.model_copy(update={"exclude_types": renumber_pairs(self.config.exclude_types, kept)})
        weights = self.state_dict()
        return config, weights | {"embedding": weights["embedding"][[*kept, -1]]}
