// Matrix products: with constant matrices, and within a lane.
#pragma once

#include "vectors.h"

#define DPAOT_UNROLL_PANEL _Pragma("GCC unroll 24")

namespace dpaot::lanes {
namespace {

template <class Real>
struct ProductKernels : Vectors<Real> {
    using S = Vectors<Real>;
    using S::lanes;
    using S::load;
    using S::masked;
    using S::step_of;
    using S::store;
    using typename S::V;

    // Three quarters of the registers hold sums.
    static constexpr int n_sums = vector_registers * 3 / 4;
    static constexpr int block_height = 4, block_width = n_sums / block_height;
    static constexpr size_t part_bytes = 6400 * vector_bytes;
    static_assert(block_height + block_width <= spare_rows);

    // Calls step(k) for each k below `depth`, and asks for upcoming memory in between. Requests in bursts get lost.
    template <class Step>
    static DPAOT_INLINE void while_fetching(Upcoming& upcoming, size_t depth, Step step) {
        const size_t first = upcoming.n_fetched, n_waiting = upcoming.n_added - first;
        const size_t end = first + (n_waiting < depth / 2 ? n_waiting : depth / 2);
        size_t k = 0;
        for (size_t next = first; next < end; ++next) {
            const char* address = static_cast<const char*>(upcoming.addresses[next % Upcoming::capacity]);
            __builtin_prefetch(address, 0, 2);
            __builtin_prefetch(address + 64, 0, 2);
            step(k++);
            step(k++);
        }
        upcoming.n_fetched = end;
        _Pragma("GCC unroll 2") for (; k < depth; ++k) step(k);
    }

    // The first `width` outputs of each panel from `first` to `end`.
    template <int slots, int width, bool blends>
    static __attribute__((noinline)) void linear_panels(const Linear<Real>& op, const Workspace<Real>& work,
                                                        size_t group, size_t shift, size_t first, size_t end,
                                                        const Mask<Real>* chosen) {
        constexpr size_t panel_width = n_sums / slots;
        const size_t depth = size_t(op.depth), start = (group * size_t(op.panels) + first) * panel_width;
        const int32_t *const in = op.in + group * depth, *out = op.out + start;
        const int32_t* addends = op.addends + start * size_t(op.n_addends);
        const Real* weights = op.weights + first * (1 + depth) * panel_width;
        Real* const rows = work.rows + shift;
        for (size_t panel = first; panel < end; ++panel, out += panel_width) {
            V sums[width][slots];
            DPAOT_UNROLL_PANEL for (int n = 0; n < width; ++n) {
                DPAOT_UNROLL for (int s = 0; s < slots; ++s) sums[n][s] = S::all(weights[n]);
            }
            weights += panel_width;
            while_fetching(*work.upcoming, depth, [&](size_t k) __attribute__((always_inline)) {
                const Real* x = rows + in[k];
                if (slots == 1) __builtin_prefetch(weights + 512);
                DPAOT_UNROLL for (int s = 0; s < slots; ++s) {
                    V value = load(x + s * lanes);
                    S::keep_in_register(value);
                    DPAOT_UNROLL_PANEL for (int n = 0; n < width; ++n) sums[n][s] += weights[n] * value;
                }
                weights += panel_width;
            });
            for (int left = op.n_addends; left > 0; --left, addends += panel_width) {
                const size_t step = step_of(*addends, work.first_tile);
                const Real* from = step ? rows : work.rows;
                DPAOT_UNROLL_PANEL for (int n = 0; n < width; ++n) {
                    DPAOT_UNROLL for (int s = 0; s < slots; ++s) sums[n][s] += load(from + addends[n] + s * step);
                }
            }
            DPAOT_UNROLL_PANEL for (int n = 0; n < width; ++n) {
                Real* y = rows + out[n];
                DPAOT_UNROLL for (int s = 0; s < slots; ++s) {
                    if constexpr (blends)
                        sums[n][s] = S::load_mask(chosen + s * lanes) ? sums[n][s] : load(y + s * lanes);
                    store(y + s * lanes, sums[n][s]);
                }
            }
        }
    }

    // Of the last panel, only the thirds that hold outputs are computed.
    template <int slots>
    static void linear_group(const Linear<Real>& op, const Workspace<Real>& work, size_t group, size_t shift,
                             const Mask<Real>* chosen) {
        constexpr int third = n_sums / slots / 3, whole = 3 * third;
        const size_t end = size_t(op.panels);
        if (chosen) return linear_panels<slots, whole, true>(op, work, group, shift, 0, end, chosen);
        const int thirds = (op.width - 1) % whole / third + 1;
        linear_panels<slots, whole, false>(op, work, group, shift, 0, end - (thirds < 3), nullptr);
        if (thirds == 1) linear_panels<slots, third, false>(op, work, group, shift, end - 1, end, nullptr);
        if (thirds == 2) linear_panels<slots, 2 * third, false>(op, work, group, shift, end - 1, end, nullptr);
    }

    static void linear(const Linear<Real>& op, const Workspace<Real>& work, const Mask<Real>* chosen) {
        with_slots(op.form, [&](auto slots) {
            for (size_t shift = 0; shift < S::span_end(op.form, work); shift += S::tile_size)
                for (size_t group = 0; group < size_t(op.groups); ++group)
                    linear_group<slots>(op, work, group, shift, chosen);
        });
    }

    // sums[i, j] += a(i) b(j)
    template <int height, int width, class A, class B>
    static DPAOT_INLINE void add_outer(V (&sums)[height][width], A a, B b) {
        V right[width];
        DPAOT_UNROLL for (int j = 0; j < width; ++j) right[j] = b(j);
        DPAOT_UNROLL for (int i = 0; i < height; ++i) {
            V left = a(i);
            S::keep_in_register(left);
            DPAOT_UNROLL for (int j = 0; j < width; ++j) sums[i][j] += left * right[j];
        }
    }

    template <int height, int width>
    static __attribute__((noinline)) void block(const Product<Real>& op, const Workspace<Real>& work, size_t i0,
                                                size_t j0) {
        const size_t depth = size_t(op.depth), stride = size_t(op.width);
        const int32_t *a = op.a + i0 * depth, *b = op.b + j0 * depth, *out = op.out + i0 * stride + j0;
        const size_t a_step = step_of(*a, work.first_tile), b_step = step_of(*b, work.first_tile);
        Real* const rows = work.rows;
        const Real factor = op.factor;
        V sums[height][width] = {};
        const auto add_slot = [&](size_t slot, auto seen) __attribute__((always_inline)) {
            const Real *left = rows + slot * a_step, *right = rows + slot * b_step;
            for (size_t k = 0; k < depth; ++k)
                add_outer(
                    sums, [&](size_t i) { return seen(load(left + a[i * depth + k])); },
                    [&](size_t j) { return seen(load(right + b[j * depth + k])); });
        };
        const auto plain = [](V value) { return value; };
        const auto write = [&](Real* to, bool adds) __attribute__((always_inline)) {
            DPAOT_UNROLL for (size_t i = 0; i < height; ++i) {
                DPAOT_UNROLL for (size_t j = 0; j < width; ++j) {
                    Real* y = to + out[i * stride + j];
                    store(y, adds ? factor * sums[i][j] + load(y) : factor * sums[i][j]);
                    sums[i][j] = V{};
                }
            }
        };

        if (op.form != Form::over_slots) {
            for (size_t slot = 0; slot < (op.form == Form::tiles ? tile_slots : 1); ++slot) {
                add_slot(slot, plain);
                write(rows + slot * lanes, false);
            }
        } else if (work.is_full) {
            for (size_t slot = 0; slot < tile_slots; ++slot)
                add_slot(slot, plain);
            write(rows, true);
        } else {
            for (size_t slot = 0; slot < tile_slots; ++slot)
                add_slot(slot, [&](V value) { return masked(value, work.mask + slot * lanes); });
            write(rows, true);
        }
    }

    // Where b is single rows, each of them serves all slots of a tile at once.
    template <int width>
    static __attribute__((noinline)) void tile_by_singles(const Product<Real>& op, const Workspace<Real>& work,
                                                          size_t i, size_t j0) {
        const size_t depth = size_t(op.depth);
        const int32_t *a = op.a + i * depth, *b = op.b + j0 * depth, *out = op.out + i * size_t(op.width) + j0;
        Real* const rows = work.rows;
        V sums[tile_slots][width] = {};
        for (size_t k = 0; k < depth; ++k)
            add_outer(
                sums, [&](size_t s) { return load(rows + a[k] + s * lanes); },
                [&](size_t j) { return load(rows + b[j * depth + k]); });
        const Real factor = op.factor;
        DPAOT_UNROLL for (size_t j = 0; j < width; ++j) {
            Real* y = rows + out[j];
            DPAOT_UNROLL for (size_t s = 0; s < tile_slots; ++s) store(y + s * lanes, factor * sums[s][j]);
        }
    }

    static void product(const Product<Real>& op, const Workspace<Real>& work) {
        constexpr int widest = 3;  // more would only add code
        if (op.form == Form::tiles && *op.a >= work.first_tile && *op.b < work.first_tile) {
            for (int j = 0; j < op.width; j += widest)
                with_count<widest>(op.width - j, [&](auto width) {
                    for (int i = 0; i < op.height; ++i)
                        tile_by_singles<width>(op, work, size_t(i), size_t(j));
                });
            return;
        }
        for (int j = 0; j < op.width; j += widest)
            for (int i = 0; i < op.height; i += block_height)
                with_count<block_height>(op.height - i, [&](auto height) {
                    with_count<widest>(op.width - j, [&](auto width) {
                        block<decltype(height)::value, width>(op, work, size_t(i), size_t(j));
                    });
                });
    }

    // Rows first .. first + count of a matrix, as [depth, count]. Past its end, the last row is repeated.
    template <int count>
    static DPAOT_INLINE void pack(const StoredProduct<Real>& op, const Matrix<Real>& from, int first, int end,
                                  Real* to) {
        const Real* starts[count];
        DPAOT_UNROLL for (int n = 0; n < count; ++n) starts[n] =
            from.start + from.down[first + n < end ? first + n : end - 1];
        for (int k = 0; k < op.depth; ++k) {
            DPAOT_UNROLL for (int n = 0; n < count; ++n, to += lanes) {
                const V value = load(starts[n] + from.across[k]);
                store(to, op.mask ? masked(value, op.mask + k * lanes) : value);
            }
        }
    }

    // b is packed once, in parts that stay in the second cache, and a in pieces that stay in the first.
    static void stored_product(const StoredProduct<Real>& op) {
        const size_t row_size = size_t(op.depth) * lanes;
        const int n_parts = 1 + int(size_t(op.width) * row_size * sizeof(Real) / part_bytes);
        const int part = (op.width / n_parts / block_width + 1) * block_width;
        Real *const left = op.scratch, *const right = left + block_height * row_size;
        for (int first = 0; first < op.width; first += part) {
            const int end = first + part < op.width ? first + part : op.width;
            for (int j = first; j < end; j += block_width)
                pack<block_width>(op, op.b, j, end, right + size_t(j - first) * row_size);
            for (int i = 0; i < op.height; i += block_height) {
                pack<block_height>(op, op.a, i, op.height, left);
                for (int j = first; j < end; j += block_width)
                    stored_block(op, left, right + size_t(j - first) * row_size, i, j, (j - first) / block_width);
            }
        }
    }

    static __attribute__((noinline)) void stored_block(const StoredProduct<Real>& op, const Real* a, const Real* b,
                                                       int i0, int j0, int number) {
        const int height = op.height - i0, width = op.width - j0;
        Real* const out = op.out.start;
        const int64_t *down = op.out.down + i0, *across = op.out.across + j0;
        // The results go far away, and so lie the next rows of a, of which each block asks for some.
        for (int i = 0; i < block_height && i < height; ++i) {
            for (int j = 0; j < block_width && j < width; ++j)
                __builtin_prefetch(out + down[i] + across[j], 1);
            for (int k = 8 * number; k < 8 * number + 8 && k < op.depth && block_height + i < height; ++k)
                __builtin_prefetch(op.a.start + op.a.down[i0 + block_height + i] + op.a.across[k], 0, 2);
        }
        V sums[block_height][block_width] = {};
        _Pragma("GCC unroll 2") for (int k = op.depth; k > 0;
                                     --k, a += block_height * lanes, b += block_width * lanes) {
            add_outer(sums, [&](int i) { return load(a + i * lanes); }, [&](int j) { return load(b + j * lanes); });
        }
        DPAOT_UNROLL for (int i = 0; i < block_height; ++i) {
            DPAOT_UNROLL for (int j = 0; j < block_width; ++j) {
                if (i < height && j < width) store(out + down[i] + across[j], sums[i][j]);
            }
        }
    }
};

}  // namespace
}  // namespace dpaot::lanes
