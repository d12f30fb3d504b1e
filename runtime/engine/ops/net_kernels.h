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

    static constexpr int tile_vectors = vector_registers / 8;
    // Weights come from a far cache, so each should serve enough atoms to hide that.
    static constexpr int block_vectors = 4;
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
            for (int v = 0; v < vectors; v += tile_vectors)
                with_count<tile_vectors>(vectors - v, [&](auto count) {
                    tile<count>(weights + size_t(first) * depth, depth, in + v * lanes,
                                out + first * block + v * lanes);
                });
            for (int row = first; row < first + tile_outputs && row < rows; ++row)
                finish(row);
        }
    }

    // Row `row` of the layer's output, and its slope, from the sums of its weighted inputs.
    template <Activation kind>
    static DPAOT_INLINE void finish_row(const Layer<Real>& layer, int row, int vectors, const Real* sums, Real bias,
                                        const Real* in, Real* out, Real* slopes) {
        const Real step = layer.step[row], threshold = layer.threshold;
        const Real* skipped = layer.skip ? in + (row < layer.inputs ? row : row - layer.inputs) * block : nullptr;
        DPAOT_UNROLL for (int v = 0; v < block_vectors; ++v) {
            if (v == vectors) break;
            V slope, y = step * S::template activate<kind>(load(sums + v * lanes) + bias, threshold, slope);
            if (skipped) y += load(skipped + v * lanes);
            store(out + row * block + v * lanes, y);
            store(slopes + v * lanes, step * slope);
        }
    }

    static DPAOT_INLINE void add_row(int vectors, const Real* from, Real* to) {
        DPAOT_UNROLL for (int v = 0; v < block_vectors; ++v) {
            if (v < vectors) store(to + v * lanes, load(to + v * lanes) + load(from + v * lanes));
        }
    }

    static DPAOT_INLINE void scale_row(int vectors, const Real* by, Real* row) {
        DPAOT_UNROLL for (int v = 0; v < block_vectors; ++v) {
            if (v < vectors) store(row + v * lanes, load(row + v * lanes) * load(by + v * lanes));
        }
    }

    // From the gradient at the outputs of `matrix`, which takes the layer's inputs.
    static void input_gradient(const Layer<Real>& layer, const Matrix<Real>& matrix, int vectors, const Real* d_sums,
                               const Real* d_out, Real* d_in) {
        const int skipped = layer.skip ? layer.outputs : 0, inputs = layer.inputs;
        multiply(matrix.backward, matrix.outputs, inputs, vectors, d_sums, d_in, [&](int row) {
            for (int copy = row; copy < skipped; copy += inputs)
                add_row(vectors, d_out + copy * block, d_in + row * block);
        });
    }

    static void layer(const Layer<Real>& layer, int vectors, const Real* in, Real* out, Real* slopes) {
        with_activation(layer.activation, [&](auto kind) {
            multiply(layer.forward, layer.inputs, layer.outputs, vectors, in, out, [&](int row) {
                finish_row<kind>(layer, row, vectors, out + row * block, layer.bias[row], in, out,
                                 slopes + row * block);
            });
        });
    }

    static void layer_gradient(const Layer<Real>& layer, int vectors, const Real* d_out, Real* slopes, Real* d_in) {
        for (int row = 0; row < layer.outputs; ++row)
            scale_row(vectors, d_out + row * block, slopes + row * block);
        input_gradient(layer, layer, vectors, slopes, d_out, d_in);
    }

    // `scratch` and `slopes` have their rows in the order of the factors.
    static void factored_layer(const Layer<Real>& layer, const Factors<Real>& factors, int vectors, const Real* in,
                               Real* out, Real* slopes, Real* scratch, Real* misfit) {
        multiply(factors.sketch, layer.inputs, sketch_rows, vectors, in, scratch, [&](int row) {
            for (int v = 0; v < vectors; ++v) {
                const V left_out = load(scratch + row * block + v * lanes) - factors.center[row];
                store(misfit + v * lanes, load(misfit + v * lanes) + left_out * left_out);
            }
        });
        const int rank = factors.left.outputs;
        with_activation(layer.activation, [&](auto kind) {
            const auto finish = [&](int k) {
                finish_row<kind>(layer, factors.order[k], vectors, scratch + k * block, factors.bias[k], in, out,
                                 slopes + k * block);
            };
            multiply(factors.left.forward, layer.inputs, rank, vectors, in, scratch, finish);
            multiply(factors.mix.forward, rank, factors.mix.outputs, vectors, scratch, scratch + rank * block,
                     [&](int row) { finish(rank + row); });
        });
    }

    static void factored_gradient(const Layer<Real>& layer, const Factors<Real>& factors, int vectors,
                                  const Real* d_out, Real* slopes, Real* scratch, Real* d_in) {
        const int rank = factors.left.outputs;
        for (int k = 0; k < layer.outputs; ++k)
            scale_row(vectors, d_out + factors.order[k] * block, slopes + k * block);
        multiply(factors.mix.backward, factors.mix.outputs, rank, vectors, slopes + rank * block, scratch,
                 [&](int row) { add_row(vectors, slopes + row * block, scratch + row * block); });
        input_gradient(layer, factors.left, vectors, scratch, d_out, d_in);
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
