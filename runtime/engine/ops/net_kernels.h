// From moments to energies, and back. Atoms lie in the lanes of a vector and weights are broadcast,
// so layers of any width, and any list of features, cost just their arithmetic.
#pragma once

#include "simd.h"

namespace dpaot {
namespace {

template <class Real>
struct NetKernels : Simd<Real> {
    using S = Simd<Real>;
    using S::lanes;
    using S::load;
    using S::store;
    using typename S::V;

    static constexpr int block_vectors = vector_registers / 8;
    static constexpr size_t block = block_vectors * lanes;

    static void features(const Real* moments, int width, const int32_t* pairs, int n_pairs, Real* channels,
                         Real* panel) {
        const size_t size = 4 * size_t(width), stride = size_t(width) * lanes;
        for (size_t c = 0; c < size; c += lanes)
            S::transpose(moments + c, size, channels + c * lanes, lanes);
        for (int f = 0; f < n_pairs; ++f) {
            const Real *left = channels + pairs[2 * f] * lanes, *right = channels + pairs[2 * f + 1] * lanes;
            V sum{};
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) sum += load(left + a * stride) * load(right + a * stride);
            store(panel + f * block, sum);
        }
    }

    static void feature_gradients(const Real* channels, int width, const int32_t* pairs, int n_pairs,
                                  const Real* d_panel, Real* d_channels, Real* d_moments) {
        const size_t size = 4 * size_t(width), stride = size_t(width) * lanes;
        for (size_t c = 0; c < size; ++c)
            store(d_channels + c * lanes, V{});
        for (int f = 0; f < n_pairs;) {  // a run of pairs that share their first channel
            const int i = pairs[2 * f];
            V left[4], d_left[4] = {};
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) left[a] = load(channels + a * stride + i * lanes);
            for (; f < n_pairs && pairs[2 * f] == i; ++f) {
                const V d = load(d_panel + f * block);
                DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                    const size_t at = a * stride + size_t(pairs[2 * f + 1]) * lanes;
                    d_left[a] += d * load(channels + at);
                    store(d_channels + at, load(d_channels + at) + d * left[a]);
                }
            }
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                Real* target = d_channels + a * stride + i * lanes;
                store(target, load(target) + d_left[a]);
            }
        }
        for (size_t c = 0; c < size; c += lanes)
            S::transpose(d_channels + c * lanes, lanes, d_moments + c, size);
    }

    // out[tile_outputs rows] = weights[depth, tile_outputs]^T in[depth rows]
    template <int vectors>
    static __attribute__((noinline)) void tile(const Real* weights, int depth, const Real* in, Real* out) {
        V sum[tile_outputs][vectors];
        DPAOT_UNROLL for (int n = 0; n < tile_outputs; ++n) {
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum[n][v] = V{};
        }
        for (int k = 0; k < depth; ++k, in += block, weights += tile_outputs) {
            V x[vectors];
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) x[v] = load(in + v * lanes);
            __builtin_prefetch(weights + 128 * tile_outputs);
            DPAOT_UNROLL for (int n = 0; n < tile_outputs; ++n) {
                DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum[n][v] += weights[n] * x[v];
            }
        }
        DPAOT_UNROLL for (int n = 0; n < tile_outputs; ++n) {
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) store(out + n * block + v * lanes, sum[n][v]);
        }
    }

    // Calls finish(row) on each row of the product while it is still in the nearest cache.
    template <class Finish>
    static DPAOT_INLINE void multiply(const Real* weights, int depth, int rows, int vectors, const Real* in, Real* out,
                                      Finish finish) {
        for (int first = 0; first < rows; first += tile_outputs) {
            with_count<block_vectors>(vectors, [&](auto count) {
                tile<count>(weights + size_t(first) * depth, depth, in, out + first * block);
            });
            for (int row = first; row < first + tile_outputs && row < rows; ++row)
                finish(row);
        }
    }

    static void layer(const Layer<Real>& layer, int vectors, const Real* in, Real* out, Real* slopes) {
        with_activation(layer.activation, [&](auto kind) {
            multiply(layer.forward, layer.inputs, layer.outputs, vectors, in, out, [&](int row) {
                const Real bias = layer.bias[row], step = layer.step[row];
                const Real* skipped = in + (row < layer.inputs ? row : row - layer.inputs) * block;
                for (int v = 0; v < vectors; ++v) {
                    const size_t at = row * block + v * lanes;
                    V slope, y = step * S::template activate<kind>(load(out + at) + bias, layer.threshold, slope);
                    if (layer.skip) y += load(skipped + v * lanes);
                    store(out + at, y);
                    store(slopes + at, step * slope);
                }
            });
        });
    }

    static void layer_gradient(const Layer<Real>& layer, int vectors, const Real* d_out, Real* slopes, Real* d_in) {
        for (int row = 0; row < layer.outputs; ++row)
            for (size_t at = row * block; at < row * block + vectors * lanes; at += lanes)
                store(slopes + at, load(slopes + at) * load(d_out + at));
        multiply(layer.backward, layer.outputs, layer.inputs, vectors, slopes, d_in, [&](int row) {
            if (!layer.skip) return;
            for (int copy = row; copy < layer.outputs; copy += layer.inputs)
                for (int v = 0; v < vectors; ++v) {
                    Real* target = d_in + row * block + v * lanes;
                    store(target, load(target) + load(d_out + copy * block + v * lanes));
                }
        });
    }

    static void activate(Activation activation, Real threshold, int count, Real* values, Real* slopes) {
        with_activation(activation, [&](auto kind) {
            for (int at = 0; at < count; at += lanes) {
                V slope;
                store(values + at, S::template activate<kind>(load(values + at), threshold, slope));
                store(slopes + at, slope);
            }
        });
    }
};

}  // namespace
}  // namespace dpaot
