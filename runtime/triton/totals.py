"""The last kernel of a fused program: it adds the pair terms, and turns dU/dvec into forces and virials, in float64."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .assembly import add_edges, add_to_center
from .launch import launch
from .pair_terms import Spline, repulsion, seen_in_core, smooth_step, tabulated

SLOTS = 64  # centres take turns among so many sums, or all their atomic additions would queue for one address
ENERGY, FLAGGED, N_TOTALS = 9, 10, 16  # after the nine numbers of the virial


@triton.jit
def _edges(positions, types, neighbors, core, start, end, own, first_pair, RAMP: tl.constexpr, EDGES: tl.constexpr):
    """A tile [edges, 1], with the true vectors as [edges, 4]. Spare lanes get a harmless distance."""
    e, a = start + tl.arange(0, EDGES)[:, None], tl.arange(0, 4)[None, :]
    live = e < end
    j = tl.load(neighbors + e, live, 0).to(tl.int64)
    v = tl.load(positions + 3 * j + a, live & (a < 3), 0.0) - tl.load(positions + 3 * own + a, a < 3, 0.0)
    v = tl.where(live, v, 0)
    r = tl.where(live, tl.sqrt(tl.sum(v * v, 1, keep_dims=True)), 1)
    pair = first_pair + tl.load(types + j, live, 0)
    seen, d_seen = r, tl.zeros_like(r) + 1
    if RAMP > 0:
        seen, d_seen = seen_in_core(r, pair, core, RAMP)
    return e, live, j, pair, v, r, seen, d_seen


@triton.jit
def _soft_minimum(
    positions, types, neighbors, core, splines, coefficients, start, end, own, first_pair, alpha, log_floor,
    RAMP: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Sums of the weights exp(-r / alpha - top) and of r times those, `top`, and the energy of the first table."""
    top = log_floor
    total, moment, energy = tl.zeros_like(top), tl.zeros_like(top), tl.zeros_like(top)
    while start < end:
        _e, live, _j, pair, _v, r, seen, _d = _edges(
            positions, types, neighbors, core, start, end, own, first_pair, RAMP, EDGES
        )
        exponent = tl.where(live, -seen / alpha, log_floor)
        higher = tl.maximum(top, tl.max(exponent))
        weight = tl.where(live, tl.exp(exponent - higher), 0)
        total = total * tl.exp(top - higher) + tl.sum(weight)
        moment = moment * tl.exp(top - higher) + tl.sum(weight * seen)
        top = higher
        value, _slope = tabulated(r, seen, pair, splines, coefficients)
        energy += tl.sum(tl.where(live, value, 0)) / 2
        start += EDGES
    return total, moment, top, energy


@triton.jit
def _totals(
    positions, types, atom, center, first, ends, neighbors, flags, of_net, gradient,
    offsets, has_energy, core, splines, coefficients, handover, bias,
    atom_energy, forces, atom_virial, totals, n_virials,
    TYPES: tl.constexpr, RAMP: tl.constexpr, TABLES: tl.constexpr, SPLINE: tl.constexpr, HANDS_OVER: tl.constexpr,
    EDGES: tl.constexpr, SLOTS: tl.constexpr, N_TOTALS: tl.constexpr, ENERGY: tl.constexpr, FLAGGED: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    own = tl.load(center + i).to(tl.int64)
    t, start, end = tl.load(types + own), tl.load(first + i), tl.load(ends + i)
    energy = tl.load(of_net + i).to(tl.float64) + tl.load(offsets + t)

    if HANDS_OVER:
        inner, outer = tl.load(handover), tl.load(handover + 1)
        alpha, log_floor = tl.load(handover + 2), tl.load(handover + 3)
        total, moment, top, of_table = _soft_minimum(
            positions, types, neighbors, core, splines, coefficients, start, end, own, t * TYPES, alpha, log_floor,
            RAMP, EDGES,
        )  # fmt: skip
        of_table += tl.load(bias + t)
        floor = tl.exp(log_floor - top)
        divisor = tl.maximum(total, floor)
        share, d_share = smooth_step((outer - moment / divisor) / (outer - inner))
        share = tl.where(start < end, share, 0)
        per_weight = (energy - of_table) * d_share / (outer - inner) / divisor
        mean = tl.where(total > floor, moment / divisor, 0)  # the floor does not move with the atoms
        energy += share * (of_table - energy)

    a = tl.arange(0, 4)[None, :]
    force, virial = tl.zeros([EDGES, 4], tl.float64), tl.zeros([EDGES, 4, 4], tl.float64)
    while start < end:
        e, live, j, pair, v, r, seen, d_seen = _edges(
            positions, types, neighbors, core, start, end, own, t * TYPES, RAMP, EDGES
        )
        g = tl.load(gradient + 3 * e + a, live & (a < 3), 0.0).to(tl.float64)
        if RAMP > 0 or TABLES > 0:
            value, slope = tl.zeros_like(r), tl.zeros_like(r)  # the slope is in the distance that is seen
            if HANDS_OVER:
                g *= 1 - share
                _value, of_first = tabulated(r, seen, pair, splines, coefficients)
                weight = tl.exp(tl.minimum(-seen / alpha - top, 0))
                slope = share * of_first / 2 + per_weight * weight * (1 - (seen - mean) / alpha)
            for k in tl.static_range(HANDS_OVER, TABLES):
                term, d_term = tabulated(r, seen, pair, splines + k * SPLINE, coefficients)
                value, slope = value + term / 2, slope + d_term / 2
            if RAMP > 0:
                term, d_term = repulsion(r, pair, core, RAMP)
                outwards = tl.sum(g * v, 1, keep_dims=True) / r
                value, slope = value + term / 2, slope * d_seen + d_term / 2 + (d_seen - seen / r) * outwards
                g *= seen / r
            g += slope / r * v
            energy += tl.sum(tl.where(live, value, 0))

        row = tl.load(atom + j, live, 0).to(tl.int64)
        terms = add_edges(forces, row, g, v, live)
        force += g
        virial += terms
        if n_virials > 0:
            b, c = tl.arange(0, 4)[None, :, None], tl.arange(0, 4)[None, None, :]
            is_entry = live[:, :, None] & (b < 3) & (c < 3)
            tl.atomic_add(atom_virial + 9 * row[:, :, None] + 3 * b + c, terms, is_entry, sem="relaxed")
        start += EDGES

    add_to_center(forces, i, force)
    is_flagged = tl.load(flags + i) > 0
    energy = tl.where(is_flagged | (tl.load(has_energy + t) == 0), 0, energy)
    tl.store(atom_energy + i, energy)

    totals += i % SLOTS * N_TOTALS
    b = tl.arange(0, 4)[:, None]
    tl.atomic_add(totals + 3 * b + a, tl.sum(virial, 0), (a < 3) & (b < 3), sem="relaxed")
    tl.atomic_add(totals + ENERGY, energy, sem="relaxed")
    tl.atomic_add(totals + FLAGGED, is_flagged.to(tl.float64), is_flagged, sem="relaxed")


@torch.library.triton_op("dpaot::totals", mutates_args=())
def totals(
    positions: Tensor, types: Tensor, atom: Tensor, center: Tensor, first: Tensor, ends: Tensor, neighbors: Tensor,
    flags: Tensor, of_net: Tensor, gradient: Tensor, offsets: Tensor, has_energy: Tensor,
    core: Tensor, splines: Tensor, coefficients: Tensor, handover: Tensor, bias: Tensor,
    ramp: float, n_tables: int, hands_over: bool, n_atoms: int, n_virials: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Energies [N], forces [n_atoms, 3], virials [n_virials, 3, 3], and partial sums [SLOTS, N_TOTALS].

    `n_virials` is n_atoms, or 0 to spare them. If the net `hands_over`, it does so to the first table.
    """
    n_centers = center.shape[0]
    atom_energy, forces = positions.new_empty(n_centers), positions.new_zeros(n_atoms, 3)
    atom_virial, sums = positions.new_zeros(n_virials, 3, 3), positions.new_zeros(SLOTS, N_TOTALS)
    edges = positions, types, atom, center, first, ends, neighbors, flags, of_net, gradient
    terms = offsets, has_energy, core, splines, coefficients, handover, bias
    model = {"TYPES": int(offsets.shape[0]), "RAMP": ramp, "TABLES": n_tables, "HANDS_OVER": int(hands_over)}
    layout = {"SPLINE": len(Spline._fields), "SLOTS": SLOTS, "N_TOTALS": N_TOTALS, "ENERGY": ENERGY, "FLAGGED": FLAGGED}
    launch(
        _totals, (n_centers,), *edges, *terms, atom_energy, forces, atom_virial, sums,
        n_virials=n_virials, **model, **layout, EDGES=16, num_warps=1,
    )  # fmt: skip
    return atom_energy, forces, atom_virial, sums
