// Runs an embedding net itself, for atoms with a neighbour closer than the tables reach.
#pragma once

#include <algorithm>

#include "tables.h"

namespace dpaot {

class ExactEmbedding {
public:
    explicit ExactEmbedding(const Kernels<double>& kernels) : kernels_(kernels) {}

    // Leaves G and dG/dr, for a neighbour of type u at the distance r, in `value` and `slope`.
    template <class Real>
    void evaluate(const Descriptor<Real>& model, const CenterTables<Real>& center, size_t u, double r) {
        const Radial<double>& radial = center.precise_radial;
        const Sloped step = smooth_step((radial.cutoff - r) * radial.inverse_ramp);
        const double w = step.value, d_w = -radial.inverse_ramp * step.slope;
        const double s = w / (r + radial.protection), d_s = (d_w - s) / (r + radial.protection);
        const bool is_radial = !center.input_statistics.empty();
        const double mean = is_radial ? center.input_statistics[0] : radial.mean;
        const double inverse_std = is_radial ? 1 / center.input_statistics[1] : radial.inverse_std;
        value.assign(1, (s - mean) * inverse_std);
        slope.assign(1, d_s * inverse_std);

        const size_t number = size_t(center.nets[u]);
        if (model.lookups.empty()) {
            const std::vector<Dense<double>>& net = model.embeddings[number];
            apply(net[0], center.pair_bias.empty() ? nullptr : &center.pair_bias[u * size_t(net[0].outputs)]);
            for (size_t l = 1; l < net.size(); ++l)
                apply(net[l], nullptr);
        } else {
            look_up(model.lookups[number]);
        }

        double fade = w, d_fade = d_w;
        if (model.smoothing_radius) {
            const double rest = std::clamp(1 - *model.smoothing_radius * w / r, 0.0, 1.0);
            fade = 1 - rest * rest * rest;
            d_fade = 3 * rest * rest * std::max(*model.smoothing_radius, 0.0) * (d_w - w / r) / r;
        }
        const bool typed = !center.pair_gain.empty();
        for (size_t m = 0, width = value.size(); m < width; ++m) {
            const double fixed = typed ? center.pair_gain[2 * u * width + m] : 0;
            const double switched = typed ? center.pair_gain[(2 * u + 1) * width + m] : 0;
            const double gain = model.embedding_scale * (1 + fixed + fade * switched);
            slope[m] = slope[m] * gain + value[m] * model.embedding_scale * d_fade * switched;
            value[m] *= gain;
        }
        if (is_radial) divide_by_row((s - radial.mean) * radial.inverse_std, d_s * radial.inverse_std);
    }

    Array<double> value, slope;

private:
    // se_e2_r sums G itself, so the kernels' factor is taken out beforehand. Its first channel is a constant.
    void divide_by_row(double x, double d_x) {
        for (size_t m = 0; m < value.size(); ++m) {
            value[m] /= x;
            slope[m] = (slope[m] - value[m] * d_x) / x;
        }
        value.insert(value.begin(), 0);
        slope.insert(slope.begin(), 0);
    }

    void look_up(const Lookup& lookup) {
        const double x = value[0], d_x = slope[0];
        size_t stretch = 0;
        for (size_t k = 1; k < Lookup::stretches; ++k)
            stretch += x >= lookup.start[k];
        const double position = (x - lookup.start[stretch]) / lookup.step[stretch];
        const double piece = position > 0 ? std::floor(position) : 0;
        const double d = x - (lookup.start[stretch] + piece * lookup.step[stretch]);
        const size_t row = size_t(std::min(lookup.first_row[stretch] + piece, double(lookup.rows - 1)));
        const size_t width = size_t(lookup.width);
        value.assign(width, 0);
        slope.assign(width, 0);
        for (size_t power = table_terms; power-- > 0;) {
            const double* coefficients = &lookup.coefficients[(row * table_terms + power) * width];
            for (size_t m = 0; m < width; ++m) {
                slope[m] = slope[m] * d + value[m] * d_x;
                value[m] = value[m] * d + coefficients[m];
            }
        }
    }

    void apply(const Dense<double>& layer, const double* extra_bias) {
        const size_t outputs = size_t(layer.outputs), padded = size_t(round_up(layer.outputs, width_step));
        z_.assign(padded, 0);
        d_z_.assign(padded, 0);
        gain_.resize(padded);
        for (size_t n = 0; n < outputs; ++n)
            z_[n] = layer.bias[n] + (extra_bias ? extra_bias[n] : 0);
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
