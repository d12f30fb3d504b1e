// Moves rows between the workspace and stores or tables.
#pragma once

#include "vectors.h"

namespace dpaot::lanes {
namespace {

template <class Real>
struct TransferKernels : Vectors<Real> {
    using S = Vectors<Real>;
    using S::lanes;
    using S::load;
    using S::masked;
    using S::store;
    using typename S::V;

    // Calls move(its place in the workspace, offset in the store, offset in a mask) for each vector.
    template <class Move>
    static DPAOT_INLINE void each_vector(const Copy op, const Workspace<Real>& work, Move move) {
        Real* const rows = work.rows;
        const size_t end = S::span_end(op.form, work);
        with_slots(op.form, [&](auto slots) {
            for (size_t shift = 0, start = 0; shift < end; shift += S::tile_size, start += op.stride)
                for (int n = 0; n < op.count; ++n) {
                    Real* row = rows + shift + op.rows[n];
                    const size_t at = start + size_t(op.offsets[n]);
                    DPAOT_UNROLL for (size_t s = 0; s < decltype(slots)::value; ++s) {
                        move(row + s * lanes, at + s * lanes, shift + s * lanes);
                    }
                }
        });
    }

    static void load_rows(const Copy& op, const Workspace<Real>& work, const Real* from, const Mask<Real>* mask) {
        if (!mask) return each_vector(op, work, [=](Real* row, size_t at, size_t) { store(row, load(from + at)); });
        each_vector(op, work,
                    [=](Real* row, size_t at, size_t lane) { store(row, masked(load(from + at), mask + lane)); });
    }

    static void store_rows(const Copy& op, const Workspace<Real>& work, Real* to) {
        each_vector(op, work, [=](Real* row, size_t at, size_t) { store(to + at, load(row)); });
    }

    static void accumulate(const Copy& op, const Workspace<Real>& work, Real* to, bool is_first) {
        const Mask<Real>* mask = work.mask;
        with_flag(is_first, [&](auto overwrites) {
            each_vector(op, work, [=](Real* row, size_t at, size_t lane) {
                const V term = masked(load(row), mask + lane);
                store(to + at, overwrites ? term : term + load(to + at));
            });
        });
    }

    static void read_lines(const Columns& given, Real* rows, const Real* const* lines) {
        const Columns op = given;
        const int n_places = (op.form == Form::singles ? 1 : tile_slots) * lanes;
        for (int first = 0; first < op.count; first += lanes)
            for (int place = 0; place < n_places; place += lanes) {
                V square[lanes];
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) square[l] = load(lines[place + l] + first);
                S::transpose(square);
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) store(rows + op.rows[first + l] + place, square[l]);
            }
    }

    // Places may share a line, so they write one after the other.
    static void write_lines(const Columns& given, const Real* rows, Real* const* lines, bool adds) {
        const Columns op = given;
        const int n_places = (op.form == Form::singles ? 1 : tile_slots) * lanes;
        for (int first = 0; first < op.count; first += lanes)
            for (int place = 0; place < n_places; place += lanes) {
                V square[lanes];
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) square[l] = load(rows + op.rows[first + l] + place);
                S::transpose(square);
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) {
                    Real* to = lines[place + l] + first;
                    store(to, adds ? load(to) + square[l] : square[l]);
                }
            }
    }
};

}  // namespace
}  // namespace dpaot::lanes
