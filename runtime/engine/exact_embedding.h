// Runs an embedding net itself, for atoms with a neighbour closer than the tables reach.
#pragma once

#include "fused_model.h"

namespace dpaot {

class ExactEmbedding {
public:
    explicit ExactEmbedding(const Kernels<double>& kernels) : kernels_(kernels) {}

    // Leaves G and dG/dr at the distance r in `value` and `slope`.
    void evaluate(const std::vector<Dense<double>>& net, const Radial<double>& radial, double r) {
        const double t = std::clamp((radial.cutoff - r) * radial.inverse_ramp, 0.0, 1.0);
        const double s = t * t * t * (10 + t * (6 * t - 15)) / (r + radial.protection);
        const double d_s = (-30 * radial.inverse_ramp * t * t * (1 - t) * (1 - t) - s) / (r + radial.protection);
        value.assign(1, (s - radial.mean) * radial.inverse_std);
        slope.assign(1, d_s * radial.inverse_std);
        for (const Dense<double>& layer : net) apply(layer);
    }

    Array<double> value, slope;

private:
    void apply(const Dense<double>& layer) {
        const size_t outputs = size_t(layer.outputs), padded = size_t(round_up(layer.outputs, width_step));
        z_.assign(padded, 0);
        d_z_.assign(padded, 0);
        gain_.resize(padded);
        std::copy(layer.bias.begin(), layer.bias.end(), z_.begin());
        for (size_t k = 0; k < size_t(layer.inputs); ++k) {
            const double *row = &layer.matrix[k * outputs], x = value[k], d_x = slope[k];
            for (size_t n = 0; n < outputs; ++n) {
                z_[n] += x * row[n];
                d_z_[n] += d_x * row[n];
            }
        }
        kernels_.activate(layer.activation, layer.threshold, int(padded), z_.data(), gain_.data());
        for (size_t n = 0; n < outputs; ++n) {
            z_[n] = layer.step[n] * z_[n] + (layer.skip ? value[n % value.size()] : 0);
            d_z_[n] = layer.step[n] * gain_[n] * d_z_[n] + (layer.skip ? slope[n % value.size()] : 0);
        }
        value.assign(z_.begin(), z_.begin() + layer.outputs);
        slope.assign(d_z_.begin(), d_z_.begin() + layer.outputs);
    }

    const Kernels<double>& kernels_;
    Array<double> z_, d_z_, gain_;
};

}  // namespace dpaot
