#include "tables.h"

#include <algorithm>

#include "reading.h"

namespace dpaot {
namespace {

using namespace fused_arrays;

template <class Real>
std::vector<Dense<Real>> read_layers(const NamedArrays& arrays, const std::string& prefix, int inputs) {
    std::vector<Dense<Real>> layers;
    do {
        layers.emplace_back(arrays, text(prefix, layers.size(), '.'), inputs);
        inputs = layers.back().outputs;
    } while (arrays.has(text(prefix, layers.size(), ".matrix")));
    return layers;
}

// [rows / tile, depth, tile], padded with zeros, from entries that lie at row * row_stride + k * depth_stride.
template <class Real>
Array<Real> pack(const Array<Real>& matrix, int rows, int depth, size_t row_stride, size_t depth_stride) {
    Array<Real> packed(size_t(round_up(rows, tile_outputs)) * depth);
    for (size_t row = 0; row < size_t(rows); ++row)
        for (size_t k = 0; k < size_t(depth); ++k)
            packed[(row / tile_outputs * depth + k) * tile_outputs + row % tile_outputs] =
                matrix[row * row_stride + k * depth_stride];
    return packed;
}

template <class Real>
Radial<Real> read_radial(const NamedArrays& arrays, const std::string& part, const std::string& prefix, double cutoff) {
    const auto radii = arrays.get<double>(part + "radii", {3});  // reach, break, rcut_smth
    const auto pieces = indices(arrays, part + "pieces", {2}, 1 << 14);
    const auto statistics = arrays.get<double>(prefix + "statistics", {3});
    require(0 < radii[0] && radii[0] < radii[1] && radii[1] < cutoff && radii[2] < cutoff, "radii");
    require(pieces[0] > 0 && pieces[1] > 0, "pieces");
    return {Real(cutoff),
            Real(1 / (cutoff - radii[2])),
            Real(scalar(arrays, part + "protection")),
            Real(statistics[0]),
            Real(1 / statistics[1]),
            Real(1 / statistics[2]),
            Real(1 / cutoff),
            Real(1 / radii[1]),
            Real(pieces[0] / (1 / radii[1] - 1 / cutoff)),
            Real(pieces[1] / (1 / radii[0] - 1 / radii[1])),
            pieces[0],
            pieces[0] + pieces[1]};
}

}  // namespace

template <class Real>
Dense<Real>::Dense(const NamedArrays& arrays, const std::string& prefix, int inputs)
    : inputs(inputs),
      outputs(arrays.extent(prefix + "matrix", 1)),
      matrix(arrays.get<Real>(prefix + "matrix", {inputs, outputs})),
      bias(arrays.get<Real>(prefix + "bias", {outputs})),
      step(arrays.get<Real>(prefix + "step", {outputs})),
      activation(Activation(indices(arrays, prefix + "activation", {}, int(Activation::count))[0])),
      threshold(Real(scalar(arrays, prefix + "threshold"))),
      skip(flag(arrays, prefix + "skip")) {
    require(outputs > 0 && (!skip || outputs == inputs || outputs == 2 * inputs), prefix + "matrix");
}

template <class Real>
PackedMatrix<Real>::PackedMatrix(const Array<Real>& matrix, int inputs, int outputs)
    : inputs_(inputs),
      outputs_(outputs),
      forward_(pack(matrix, outputs, inputs, 1, size_t(outputs))),
      backward_(pack(matrix, inputs, outputs, size_t(outputs), 1)) {}

template <class Real>
PackedFactors<Real>::PackedFactors(const NamedArrays& arrays, const std::string& prefix, int inputs, int outputs)
    : rank_(arrays.extent(prefix + "left", 1)),
      left_(arrays.get<Real>(prefix + "left", {inputs, rank_}), inputs, rank_),
      mix_(arrays.get<Real>(prefix + "mix", {rank_, outputs - rank_}), rank_, outputs - rank_),
      sketch_(pack(arrays.get<Real>(prefix + "sketch", {inputs, sketch_rows}), sketch_rows, inputs, 1, sketch_rows)),
      center_(arrays.get<Real>(prefix + "center", {sketch_rows})),
      order_(indices(arrays, prefix + "order", {outputs}, outputs)),
      bias_(arrays.get<Real>(prefix + "bias", {outputs})) {
    require(rank_ > 0 && rank_ < outputs, prefix + "left");
    std::vector<int32_t> sorted(order_.begin(), order_.end());
    std::sort(sorted.begin(), sorted.end());
    require(std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end(), prefix + "order");
}

template <class Real>
PackedLayer<Real>::PackedLayer(Dense<Real> dense)
    : dense_(std::move(dense)), matrix_(dense_.matrix, dense_.inputs, dense_.outputs) {
    dense_.matrix = Array<Real>();
}

template <class Real>
PackedSeries<Real>::PackedSeries(const NamedArrays& arrays, const std::string& part, int type, int n_types, int width,
                                 double cutoff)
    : radius(scalar(arrays, part + "series.radius")),
      terms_(arrays.extent(text(part, "center.", type, ".series"), 1)),
      width_(width),
      variable_(arrays.get<Real>(part + "series.variable", {3})),
      forward_(arrays.get<Real>(text(part, "center.", type, ".series"), {n_types, terms_, width})) {
    require(radius > 0 && radius < cutoff, part + "series.radius");
    require(terms_ > 0 && terms_ <= most_series_terms, part + "series");
    const size_t types = size_t(n_types), terms = size_t(terms_), channels = size_t(width);
    backward_.resize(types * channels * most_series_terms);
    for (size_t u = 0; u < types; ++u)
        for (size_t k = 0; k < terms; ++k)
            for (size_t m = 0; m < channels; ++m)
                backward_[(u * channels + m) * most_series_terms + k] = forward_[(u * terms + k) * channels + m];
}

Lookup::Lookup(const NamedArrays& arrays, const std::string& prefix)
    : rows(arrays.extent(prefix + "coefficients", 0)),
      width(arrays.extent(prefix + "coefficients", 2)),
      coefficients(arrays.get<double>(prefix + "coefficients", {rows, table_terms, width})),
      start(arrays.get<double>(prefix + "start", {stretches})),
      step(arrays.get<double>(prefix + "step", {stretches})),
      first_row(indices(arrays, prefix + "first_row", {stretches}, rows)) {
    require(width > 0, prefix + "coefficients");
    for (const double length : step)
        require(length > 0, prefix + "step");
}

template <class Real>
Channels<Real>::Channels(const NamedArrays& arrays, const std::string& prefix, int n_types)
    : width(arrays.extent(prefix + "base", 0)),
      n_pairs(arrays.extent(prefix + "pairs", 0)),
      base(arrays.get<Real>(prefix + "base", {width})),
      slot(arrays.get<Real>(prefix + "slot", {n_types, width})),
      pairs(indices(arrays, prefix + "pairs", {n_pairs, 2}, width)) {
    require(width > 0 && width % width_step == 0 && n_pairs > 0, prefix + "base");
}

template <class Real>
CenterTables<Real>::CenterTables(const NamedArrays& arrays, const std::string& part, int type, int n_types,
                                 double cutoff)
    : reduced(arrays, text(part, "center.", type, ".reduced."), n_types),
      exact(arrays, text(part, "center.", type, ".exact."), n_types) {
    const std::string prefix = text(part, "center.", type, '.');
    radial = read_radial<Real>(arrays, part, prefix, cutoff);
    precise_radial = read_radial<double>(arrays, part, prefix, cutoff);
    table = arrays.get<Real>(prefix + "table", {n_types, radial.pieces, table_terms, reduced.width});
    if (arrays.has(prefix + "series")) series.emplace(arrays, part, type, n_types, reduced.width, cutoff);
    nets = indices(arrays, prefix + "nets", {n_types}, n_types * n_types);
    rules = indices(arrays, prefix + "rules", {n_types}, 3);
    has_rules = std::any_of(rules.begin(), rules.end(), [](int32_t rule) { return rule != 0; });
    if (arrays.has(prefix + "input_statistics"))
        input_statistics = arrays.get<double>(prefix + "input_statistics", {2});
}

template <class Real>
Descriptor<Real>::Descriptor(const NamedArrays& arrays, const std::string& part, int n_types, double longest_cutoff)
    : cutoff(fused_arrays::cutoff(arrays, part, longest_cutoff)),
      reach(arrays.get<double>(part + "radii", {3})[0]),
      cap(fused_arrays::cap(arrays, part, n_types)),
      embedding_scale(scalar(arrays, part + (arrays.has(part + "scale") ? "scale" : "embedding_scale"))) {
    require(reach > coincident_below, part + "radii");
    while (arrays.has(text(part, "embedding.", embeddings.size(), ".0.matrix")))
        embeddings.push_back(read_layers<double>(arrays, text(part, "embedding.", embeddings.size(), '.'), 1));
    while (embeddings.empty() && arrays.has(text(part, "lookup.", lookups.size(), ".coefficients")))
        lookups.emplace_back(arrays, text(part, "lookup.", lookups.size(), '.'));
    if (arrays.has(part + "smoothing_radius")) smoothing_radius = scalar(arrays, part + "smoothing_radius");

    const size_t n_nets = embeddings.size() + lookups.size();
    const auto width_of = [&](size_t net) {
        return lookups.empty() ? embeddings[net].back().outputs : lookups[net].width;
    };
    for (int type = 0; type < n_types; ++type) {
        CenterTables<Real>& center = centers.emplace_back(arrays, part, type, n_types, cutoff);
        const int n_constants = !center.input_statistics.empty();
        for (const size_t net : center.nets)
            require(net < n_nets && n_constants + width_of(net) <= center.exact.width, "nets");
        if (const std::string name = text(part, "center.", type, ".pair_bias"); arrays.has(name)) {
            require(embeddings.size() == 1, "nets");
            center.pair_bias = arrays.get<double>(name, {n_types, embeddings[0].front().outputs});
        }
        if (const std::string name = text(part, "center.", type, ".pair_gain", smoothing_radius ? "_cubic" : "");
            arrays.has(name)) {
            require(n_nets == 1, "nets");
            center.pair_gain = arrays.get<double>(name, {n_types, 2, width_of(0)});
        }
    }
}

template <class Real>
Plan<Real>::Plan(const NamedArrays& arrays, const std::string& prefix, int n_pairs, int n_parameters)
    : n_pairs(n_pairs) {
    for (auto& dense : read_layers<Real>(arrays, prefix + "layer.", n_pairs + n_parameters))
        layers.emplace_back(std::move(dense));
    require(layers.back().view().outputs == 1, prefix + "layer");
    if (!arrays.has(prefix + "most_misfit")) return;
    most_misfit = arrays.get<Real>(prefix + "most_misfit", {})[0];
    require(*most_misfit >= 0, prefix + "most_misfit");
    for (size_t l = 0; l < layers.size(); ++l)
        if (const std::string name = text(prefix, "factors.", l, '.'); arrays.has(name + "left"))
            layers[l].factors.emplace(arrays, name, layers[l].view().inputs, layers[l].view().outputs);
}

template <class Real>
FusedModel<Real>::FusedModel(const NamedArrays& arrays, const ModelInfo& info)
    : cutoff(fused_arrays::cutoff(arrays, "shared.", info.cutoff)),
      shared_cap(cap(arrays, "shared.", info.n_types())),
      parameter_shift(arrays.get<double>("parameter_shift", {info.n_parameters()})),
      parameter_scale(arrays.get<double>("parameter_scale", {info.n_parameters()})),
      terms(arrays, info) {
    require(!shared_cap.goes_by_type(), "shared.cap");
    std::string part;  // the first has no prefix
    do {
        descriptors.emplace_back(arrays, part, info.n_types(), cutoff);
        part = text("part.", descriptors.size(), '.');
    } while (arrays.has(part + "radii"));
    reach = descriptors[0].reach;

    for (int type = 0; type < info.n_types(); ++type) {
        int n_reduced = 0, n_exact = 0;
        for (const Descriptor<Real>& descriptor : descriptors) {
            n_reduced += descriptor.centers[size_t(type)].reduced.n_pairs;
            n_exact += descriptor.centers[size_t(type)].exact.n_pairs;
        }
        const std::string prefix = text("center.", type, '.');
        centers.push_back({{arrays, prefix + "reduced.", n_reduced, info.n_parameters()},
                           {arrays, prefix + "exact.", n_exact, info.n_parameters()},
                           scalar(arrays, prefix + "offset"),
                           flag(arrays, prefix + "has_energy"),
                           flag(arrays, prefix + "subtracts_vacuum")});
    }
}

template struct Plan<float>;
template struct Plan<double>;
template struct FusedModel<float>;
template struct FusedModel<double>;

}  // namespace dpaot
