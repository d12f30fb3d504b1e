#include "tables.h"

#include <algorithm>

namespace dpaot {
namespace {

void require(bool condition, const std::string& name) {
    if (!condition) throw Malformed("the array ", name, " is out of range");
}

double scalar(const NamedArrays& arrays, const std::string& name) { return arrays.get<double>(name, {})[0]; }

Array<int32_t> indices(const NamedArrays& arrays, const std::string& name, std::initializer_list<int> shape, int end) {
    Array<int32_t> values = arrays.get<int32_t>(name, shape);
    for (const int32_t value : values)
        require(value >= 0 && value < end, name);
    return values;
}

bool flag(const NamedArrays& arrays, const std::string& name) { return indices(arrays, name, {}, 2)[0]; }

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
Radial<Real> read_radial(const NamedArrays& arrays, const std::string& prefix, double cutoff) {
    const auto radii = arrays.get<double>("radii", {3});  // reach, break, rcut_smth
    const auto pieces = indices(arrays, "pieces", {2}, 1 << 14);
    const auto statistics = arrays.get<double>(prefix + "statistics", {3});
    require(0 < radii[0] && radii[0] < radii[1] && radii[1] < cutoff && radii[2] < cutoff, "radii");
    require(pieces[0] > 0 && pieces[1] > 0, "pieces");
    return {Real(cutoff),
            Real(1 / (cutoff - radii[2])),
            Real(scalar(arrays, "protection")),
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
PackedSeries<Real>::PackedSeries(const NamedArrays& arrays, const std::string& prefix, const ModelInfo& info, int width)
    : radius(scalar(arrays, "series.radius")),
      terms_(arrays.extent(prefix + "series", 1)),
      width_(width),
      variable_(arrays.get<Real>("series.variable", {3})),
      forward_(arrays.get<Real>(prefix + "series", {info.n_types(), terms_, width})) {
    require(radius > 0 && radius < info.cutoff, "series.radius");
    require(terms_ > 0 && terms_ <= most_series_terms, prefix + "series");
    const size_t types = size_t(info.n_types()), terms = size_t(terms_), channels = size_t(width);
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
Plan<Real>::Plan(const NamedArrays& arrays, const std::string& prefix, const ModelInfo& info)
    : width(arrays.extent(prefix + "base", 0)),
      n_pairs(arrays.extent(prefix + "pairs", 0)),
      base(arrays.get<Real>(prefix + "base", {width})),
      slot(arrays.get<Real>(prefix + "slot", {info.n_types(), width})),
      pairs(indices(arrays, prefix + "pairs", {n_pairs, 2}, width)) {
    require(width > 0 && width % width_step == 0 && n_pairs > 0, prefix + "base");
    for (auto& dense : read_layers<Real>(arrays, prefix + "layer.", n_pairs + info.n_parameters()))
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
Center<Real>::Center(const NamedArrays& arrays, int type, const ModelInfo& info)
    : reduced(arrays, text("center.", type, ".reduced."), info), exact(arrays, text("center.", type, ".exact."), info) {
    const std::string prefix = text("center.", type, '.');
    const int types = info.n_types();
    radial = read_radial<Real>(arrays, prefix, info.cutoff);
    precise_radial = read_radial<double>(arrays, prefix, info.cutoff);
    table = arrays.get<Real>(prefix + "table", {types, radial.pieces, table_terms, reduced.width});
    if (arrays.has(prefix + "series")) series.emplace(arrays, prefix, info, reduced.width);
    nets = indices(arrays, prefix + "nets", {types}, types * types);
    rules = indices(arrays, prefix + "rules", {types}, 3);
    has_rules = std::any_of(rules.begin(), rules.end(), [](int32_t rule) { return rule != 0; });
    offset = scalar(arrays, prefix + "offset");
    has_energy = flag(arrays, prefix + "has_energy");
    subtracts_vacuum = flag(arrays, prefix + "subtracts_vacuum");
}

template <class Real>
FusedModel<Real>::FusedModel(const NamedArrays& arrays, const ModelInfo& info)
    : reach(arrays.get<double>("radii", {3})[0]),
      total_cap(0),
      embedding_scale(scalar(arrays, "embedding_scale")),
      parameter_shift(arrays.get<double>("parameter_shift", {info.n_parameters()})),
      parameter_scale(arrays.get<double>("parameter_scale", {info.n_parameters()})) {
    require(reach > coincident_below, "radii");
    if (arrays.has("cap")) {
        cap = indices(arrays, "cap", {arrays.extent("cap", 0) == 1 ? 1 : info.n_types()}, 1 << 20);
        total_cap = indices(arrays, "total_cap", {}, 1 << 30)[0];
    }
    while (arrays.has(text("embedding.", embeddings.size(), ".0.matrix")))
        embeddings.push_back(read_layers<double>(arrays, text("embedding.", embeddings.size(), '.'), 1));
    while (embeddings.empty() && arrays.has(text("lookup.", lookups.size(), ".coefficients")))
        lookups.emplace_back(arrays, text("lookup.", lookups.size(), '.'));
    if (arrays.has("smoothing_radius")) smoothing_radius = scalar(arrays, "smoothing_radius");

    const size_t n_nets = embeddings.size() + lookups.size();
    const auto width_of = [&](size_t net) {
        return lookups.empty() ? embeddings[net].back().outputs : lookups[net].width;
    };
    for (int type = 0; type < info.n_types(); ++type) {
        Center<Real>& center = centers.emplace_back(arrays, type, info);
        for (const size_t net : center.nets)
            require(net < n_nets && width_of(net) <= center.exact.width, "nets");
        if (const std::string name = text("center.", type, ".pair_bias"); arrays.has(name)) {
            require(embeddings.size() == 1, "nets");
            center.pair_bias = arrays.get<double>(name, {info.n_types(), embeddings[0].front().outputs});
        }
        if (const std::string name = text("center.", type, ".pair_gain", smoothing_radius ? "_cubic" : "");
            arrays.has(name)) {
            require(n_nets == 1, "nets");
            center.pair_gain = arrays.get<double>(name, {info.n_types(), 2, width_of(0)});
        }
    }
}

template struct FusedModel<float>;
template struct FusedModel<double>;

}  // namespace dpaot
