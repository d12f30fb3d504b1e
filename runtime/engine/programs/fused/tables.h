// The tables and weights of a fused program, checked and packed. docs/artefact.md lists the arrays.
#pragma once

#include <optional>
#include <vector>

#include "../../io/model_info.h"
#include "../../io/named_arrays.h"
#include "../../neighbors/input_limits.h"
#include "../../ops/kernels.h"
#include "pair_terms.h"

namespace dpaot {

// A layer as it is stored.
template <class Real>
struct Dense {
    Dense(const NamedArrays& arrays, const std::string& prefix, int inputs);

    int inputs, outputs;
    Array<Real> matrix, bias, step;  // [inputs, outputs], [outputs], [outputs]
    Activation activation;
    Real threshold;
    bool skip;
};

template <class Real>
class PackedMatrix {
public:
    PackedMatrix(const Array<Real>& matrix, int inputs, int outputs);

    Matrix<Real> view() const { return {inputs_, outputs_, forward_.data(), backward_.data()}; }

private:
    int inputs_, outputs_;
    Array<Real> forward_, backward_;
};

template <class Real>
class PackedFactors {
public:
    PackedFactors(const NamedArrays& arrays, const std::string& prefix, int inputs, int outputs);

    Factors<Real> view() const {
        return {left_.view(), mix_.view(), sketch_.data(), center_.data(), order_.data(), bias_.data()};
    }

private:
    int rank_;
    PackedMatrix<Real> left_, mix_;
    Array<Real> sketch_, center_;
    Array<int32_t> order_;
    Array<Real> bias_;
};

template <class Real>
class PackedLayer {
public:
    explicit PackedLayer(Dense<Real> dense);

    Layer<Real> view() const {
        const Dense<Real>& d = dense_;
        return {matrix_.view(), d.bias.data(), d.step.data(), d.activation, d.threshold, d.skip};
    }

    std::optional<PackedFactors<Real>> factors;

private:
    Dense<Real> dense_;
    PackedMatrix<Real> matrix_;
};

// The series of one centre type, for each type of neighbour.
template <class Real>
class PackedSeries {
public:
    PackedSeries(const NamedArrays& arrays, const std::string& part, int type, int n_types, int width, double cutoff);

    Series<Real> view(size_t type) const {
        const size_t first = type * size_t(width_);
        return {variable_[0],
                variable_[1],
                variable_[2],
                terms_,
                width_,
                &forward_[first * size_t(terms_)],
                &backward_[first * most_series_terms]};
    }

    double radius;  // it serves the edges from here to the cutoff

private:
    int terms_, width_;
    Array<Real> variable_, forward_, backward_;
};

// The table that a compressed TensorFlow graph has in place of an embedding net; see model/nn/lookup.py.
struct Lookup {
    static constexpr int stretches = 4;

    Lookup(const NamedArrays& arrays, const std::string& prefix);

    int rows, width;
    Array<double> coefficients;  // [rows, table_terms, width]
    Array<double> start, step;   // [stretches]
    Array<int32_t> first_row;    // [stretches]
};

// From the moments of an atom to inputs of the net: in the reduced basis, or in the model's own.
template <class Real>
struct Channels {
    Channels(const NamedArrays& arrays, const std::string& prefix, int n_types);

    int width, n_pairs;
    Array<Real> base;      // [width] first row of the moments of a lone atom
    Array<Real> slot;      // [types, width] what a neighbour takes from that row by filling a slot
    Array<int32_t> pairs;  // [n_pairs, 2] channels whose product is an input of the net
};

enum class PairRule : int32_t { normal, silenced, deleted };

// What a descriptor has for one type of centre.
template <class Real>
struct CenterTables {
    CenterTables(const NamedArrays& arrays, const std::string& part, int type, int n_types, double cutoff);

    Radial<Real> radial;
    Radial<double> precise_radial;
    Array<Real> table;  // [types, pieces, table_terms, reduced.width]
    std::optional<PackedSeries<Real>> series;
    Channels<Real> reduced, exact;
    Array<int32_t> nets;             // [types] embedding net of each neighbour type
    Array<int32_t> rules;            // [types] a PairRule
    Array<double> pair_bias;         // optional, [types, width]: added in the net's first layer
    Array<double> pair_gain;         // optional, [types, 2, width]: G is multiplied by 1 + gain[0] + s gain[1]
    Array<double> input_statistics;  // of se_e2_r, [2]: the mean and the deviation of its nets' input
    bool has_rules;
};

// The model's descriptor, or a part of a hybrid. The names of its arrays begin with `part`.
template <class Real>
struct Descriptor {
    Descriptor(const NamedArrays& arrays, const std::string& part, int n_types, double longest_cutoff);

    double cutoff;
    double reach;  // the tables start at this distance
    NeighborCap cap;
    double embedding_scale;
    std::optional<double> smoothing_radius;  // r0 of s = 1 - (1 - r0 w / r)^3; without it, s is w
    std::vector<std::vector<Dense<double>>> embeddings;
    std::vector<Lookup> lookups;  // in their place
    std::vector<CenterTables<Real>> centers;
};

// The fitting net for one kind of channels. Its inputs are the pairs of all descriptors, and then the parameters.
template <class Real>
struct Plan {
    Plan(const NamedArrays& arrays, const std::string& prefix, int n_pairs, int n_parameters);

    int n_pairs;
    std::vector<PackedLayer<Real>> layers;
    std::optional<Real> most_misfit;  // eV^2. An atom with more goes through the whole layers, not their factors
};

template <class Real>
struct Center {
    Plan<Real> reduced, exact;
    double offset;          // eV
    bool has_energy;        // false for atom_exclude_types
    bool subtracts_vacuum;  // the net's output for a zero descriptor depends on parameters
};

template <class Real>
struct FusedModel {
    FusedModel(const NamedArrays& arrays, const ModelInfo& info);

    static constexpr bool mixes_types = false;  // in a block

    bool has_energy(int type) const { return centers[size_t(type)].has_energy; }

    double cutoff;           // the longest of its descriptors
    double reach = 0;        // of the first one's tables
    NeighborCap shared_cap;  // of a hybrid, before those of its parts
    Array<double> parameter_shift, parameter_scale;
    std::vector<Descriptor<Real>> descriptors;
    std::vector<Center<Real>> centers;
    PairTerms terms;
};

}  // namespace dpaot
