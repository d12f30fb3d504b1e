#include "model.h"

#include "../reading.h"

namespace dpaot {
namespace {

using namespace fused_arrays;

// [groups, rows, width] -> [groups, chunks, rows, lanes], of the columns from `first` to `end`, padded with zeros.
// The chunks of a group lie `stride` apart from those of the next.
template <class Real>
void pack_chunks(const Array<Real>& from, size_t rows, size_t width, size_t first, size_t end, size_t lanes,
                 size_t stride, Real* to) {
    for (size_t group = 0; group < from.size() / (rows * width); ++group)
        for (size_t row = 0; row < rows; ++row)
            for (size_t c = 0; c < end - first; ++c)
                to[group * stride + (c / lanes * rows + row) * lanes + c % lanes] =
                    from[(group * rows + row) * width + first + c];
}

}  // namespace

template <class Real>
CompactModel<Real>::CompactModel(const NamedArrays& arrays, const ModelInfo& info, int lanes)
    : cutoff(fused_arrays::cutoff(arrays, "", info.cutoff)),
      reach(scalar(arrays, "reach")),
      parameter_shift(arrays.get<double>("parameter_shift", {info.n_parameters()})),
      parameter_scale(arrays.get<double>("parameter_scale", {info.n_parameters()})),
      offsets(arrays.get<double>("offsets", {info.n_types()})),
      deleted(indices(arrays, "deleted", {info.n_types(), info.n_types()}, 2)),
      n_type_inputs(arrays.extent("type_inputs", 1)),
      type_inputs(arrays.get<Real>("type_inputs", {info.n_types(), n_type_inputs})),
      terms(arrays, info),
      n_features(indices(arrays, "n_features", {}, 1 << 20)[0]),
      net(arrays, "net.", n_features + n_type_inputs, info.n_parameters()),
      has_energy_(indices(arrays, "has_energy", {info.n_types()}, 2)) {
    require(n_features > 0, "n_features");
    read_curves(arrays, info.n_types(), lanes);
    read_polynomials(arrays);
}

template <class Real>
void CompactModel<Real>::read_curves(const NamedArrays& arrays, int n_types, int lanes) {
    Curves<Real>& c = curves_;
    c.degree = arrays.extent("widths", 0) - 1;
    require(c.degree >= lowest_degree && c.degree <= highest_degree, "widths");
    const auto widths = indices(arrays, "widths", {c.degree + 1}, 1 << 10);
    require(std::is_sorted(widths.rbegin(), widths.rend()) && widths.back() > 0 && widths[1] <= width_step, "widths");
    std::copy(widths.begin(), widths.end(), c.widths);

    const int channels = widths[0];
    c.pieces = arrays.extent("curves", 0);
    c.modes = arrays.extent("curves", 2) - channels;
    require(c.pieces > 0 && c.pieces <= 1 << 14 && c.modes >= 0 && c.modes <= most_modes, "curves");
    const double bend = scalar(arrays, "bend");
    require(bend > cutoff / 1000 && bend < 1000 * cutoff, "bend");
    c.inverse_cutoff = Real(1 / cutoff);
    c.bend = Real(bend);
    c.density = Real(c.pieces * (cutoff + bend) / cutoff);
    c.chunks = round_up(channels, lanes) / lanes;
    c.mode_chunks = round_up(c.modes, lanes) / lanes;
    c.scalars = round_up(channels, width_step);
    n_sums_ = c.scalars + (c.degree + 1) * (c.degree + 1) * width_step;

    const auto table = arrays.get<Real>("curves", {c.pieces, table_terms, channels + c.modes});
    const size_t width = size_t(channels + c.modes), chunk = size_t(table_terms * lanes);
    const size_t piece = size_t(c.chunks + c.mode_chunks) * chunk;
    table_.resize(size_t(c.pieces) * piece);
    pack_chunks(table, table_terms, width, 0, channels, lanes, piece, table_.data());
    pack_chunks(table, table_terms, width, channels, width, lanes, piece, table_.data() + size_t(c.chunks) * chunk);
    c.table = table_.data();

    const auto film = arrays.get<Real>("film", {n_types, n_types, 2 + c.modes, channels});
    const size_t pair = size_t(c.chunks * (2 + c.modes) * lanes);
    film_.resize(size_t(n_types) * size_t(n_types) * pair);
    pack_chunks(film, 2 + c.modes, channels, 0, channels, lanes, pair, film_.data());
    c.film = film_.data();
}

template <class Real>
void CompactModel<Real>::read_polynomials(const NamedArrays& arrays) {
    const int n_terms = arrays.extent("terms.factors", 0), n_results = arrays.extent("terms.starts", 0) - 1;
    require(n_results >= n_features && n_results < 1 << 20, "terms.starts");
    n_rows_ = n_sums_ + n_results - n_features;
    starts_ = indices(arrays, "terms.starts", {n_results + 1}, n_terms + 1);
    require(std::is_sorted(starts_.begin(), starts_.end()), "terms.starts");

    const auto rows = indices(arrays, "terms.rows", {n_terms, 2}, n_rows_);
    const auto factors = arrays.get<Real>("terms.factors", {n_terms});
    for (size_t k = 0; k < size_t(n_terms); ++k)
        terms_.push_back({rows[2 * k], rows[2 * k + 1], factors[k]});
    for (size_t result = 0; result < size_t(n_results); ++result)
        for (size_t k = size_t(starts_[result]); k < size_t(starts_[result + 1]); ++k)
            require(std::max(terms_[k].left, terms_[k].right) < n_sums_ + int(result), "terms.rows");
}

template class CompactModel<float>;
template class CompactModel<double>;

}  // namespace dpaot
