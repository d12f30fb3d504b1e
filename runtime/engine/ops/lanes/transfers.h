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

    // Calls move(offset in the workspace, offset in the store, offset in a mask) for each vector.
    template <class Move>
    static DPAOT_INLINE void each_vector(const Copy op, Move move) {
        with_slots(op.form, [&](auto slots) {
            for (int n = 0; n < op.count; ++n) {
                const size_t row = size_t(op.rows[n]), offset = size_t(op.offsets[n]);
                DPAOT_UNROLL for (size_t s = 0; s < decltype(slots)::value; ++s)
                    move(row + s * lanes, offset + s * lanes, s * lanes);
            }
        });
    }

    static void load_rows(const Copy& op, Real* rows, const Real* from, const Mask<Real>* mask) {
        if (!mask) return each_vector(op, [=](size_t row, size_t at, size_t) { store(rows + row, load(from + at)); });
        each_vector(
            op, [=](size_t row, size_t at, size_t lane) { store(rows + row, masked(load(from + at), mask + lane)); });
    }

    static void store_rows(const Copy& op, const Real* rows, Real* to) {
        each_vector(op, [=](size_t row, size_t at, size_t) { store(to + at, load(rows + row)); });
    }

    static void accumulate(const Copy& op, const Workspace<Real>& work, Real* to, bool is_first) {
        const Real* rows = work.rows;
        const Mask<Real>* mask = work.mask;
        with_flag(is_first, [&](auto overwrites) {
            each_vector(op, [=](size_t row, size_t at, size_t lane) {
                const V term = masked(load(rows + row), mask + lane);
                store(to + at, overwrites ? term : term + load(to + at));
            });
        });
    }

    static void read_lines(const Columns& op, Real* rows, const Real* const* lines) {
        for (int s = op.form == Form::singles ? 1 : tile_slots; s > 0; --s, lines += lanes, rows += lanes)
            for (int first = 0; first < op.count; first += lanes) {
                V square[lanes];
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) square[l] = load(lines[l] + first);
                S::transpose(square);
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) store(rows + op.rows[first + l], square[l]);
            }
    }

    // Lanes may share a line, so they write one after the other.
    static void write_lines(const Columns& op, const Real* rows, Real* const* lines, bool adds) {
        for (int s = op.form == Form::singles ? 1 : tile_slots; s > 0; --s, lines += lanes, rows += lanes)
            for (int first = 0; first < op.count; first += lanes) {
                V square[lanes];
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) square[l] = load(rows + op.rows[first + l]);
                S::transpose(square);
                DPAOT_UNROLL for (int l = 0; l < lanes; ++l) {
                    store(lines[l] + first, adds ? load(lines[l] + first) + square[l] : square[l]);
                }
            }
    }
};

}  // namespace
}  // namespace dpaot::lanes
