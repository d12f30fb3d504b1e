#include "pair_terms.h"

#include "../../driver/assembly.h"
#include "reading.h"

namespace dpaot {
namespace {

using namespace fused_arrays;

constexpr size_t zbl_terms = 4;
constexpr double negligible_exponent = -50;

}  // namespace

EdgeRule::EdgeRule(const NamedArrays& arrays, const std::string& prefix, const ModelInfo& info)
    : cutoff(fused_arrays::cutoff(arrays, prefix, info.cutoff)),
      cap(fused_arrays::cap(arrays, prefix, info.n_types())),
      deleted(indices(arrays, prefix + "deleted", {info.n_types(), info.n_types()}, 2)) {}

PairTable::PairTable(const NamedArrays& arrays, const std::string& prefix, int n_types)
    : pieces_(arrays.extent(prefix + "coefficients", 2)),
      grid_(arrays.get<double>(prefix + "grid", {2})),
      coefficients_(arrays.get<double>(prefix + "coefficients", {n_types, n_types, pieces_, 4})) {
    require(pieces_ > 0 && grid_[1] > 0, prefix + "grid");
}

Sloped PairTable::at(size_t pair, double r) const {
    const double start = grid_[0], step = grid_[1], position = (r - start) / step;
    if (!(r < start + pieces_ * step + 2 * rounding)) return {0, 0};
    const size_t piece = position > 0 ? size_t(std::min(position, pieces_ - 1.0)) : 0;
    const double *c = &coefficients_[4 * (pair * size_t(pieces_) + piece)], z = position - double(piece);
    return {((c[0] * z + c[1]) * z + c[2]) * z + c[3], ((3 * c[0] * z + 2 * c[1]) * z + c[2]) / step};
}

Handover::Handover(const NamedArrays& arrays, const ModelInfo& info)
    : edges(arrays, "handover.", info),
      table(arrays, "handover.", info.n_types()),
      bias(arrays.get<double>("handover.bias", {info.n_types()})),
      inner(scalar(arrays, "handover.inner")),
      outer(scalar(arrays, "handover.outer")),
      alpha(scalar(arrays, "handover.alpha")),
      log_floor(scalar(arrays, "handover.log_floor")),
      idle_up_to(scalar(arrays, "handover.idle_up_to")) {
    require(inner < outer && alpha > 0, "handover.outer");
}

Core::Core(const NamedArrays& arrays, const ModelInfo& info)
    : edges(arrays, "core.", info),
      ramp(scalar(arrays, "core.ramp")),
      radius(arrays.get<double>("core.radius", {info.n_types(), info.n_types()})),
      strength(arrays.get<double>("core.strength", {info.n_types(), info.n_types(), zbl_terms})),
      decay(arrays.get<double>("core.decay", {info.n_types(), info.n_types(), zbl_terms})) {
    require(ramp > 0 && ramp < 1, "core.ramp");
    for (const double each : radius)
        require(each > 0 && each <= edges.cutoff, "core.radius");
}

Sloped Core::seen(size_t pair, double r) const {
    if (r >= radius[pair]) return {r, 1};
    const double width = ramp * radius[pair], y = (radius[pair] - r) / width;
    if (y >= 1) return {radius[pair] - width / 2, 0};
    return {r + width * y * y * y * y * (2.5 + y * (y - 3)), 1 - smooth_step(y).value};
}

Sloped Core::repulsion(size_t pair, double r) const {
    if (r >= radius[pair]) return {0, 0};
    double V = 0, d_V = 0;
    for (size_t k = pair * zbl_terms; k < (pair + 1) * zbl_terms; ++k) {
        const double term = strength[k] * std::exp(-decay[k] * r) / r;
        V += term;
        d_V -= term * (decay[k] + 1 / r);
    }
    const double width = ramp * radius[pair];
    const Sloped share = smooth_step((radius[pair] - r) / width);
    return {share.value * V, share.value * d_V - share.slope / width * V};
}

PairTerms::PairTerms(const NamedArrays& arrays, const ModelInfo& info)
    : n_types(size_t(info.n_types())), squared_radius(n_types * n_types) {
    if (arrays.has("core.radius")) core.emplace(arrays, info);
    if (arrays.has("handover.grid")) handover.emplace(arrays, info);
    for (std::string prefix; arrays.has((prefix = text("pair_table.", tables.size(), '.')) + "grid");)
        tables.emplace_back(EdgeRule(arrays, prefix, info), PairTable(arrays, prefix, info.n_types()));
    for (size_t pair = 0; core && pair < squared_radius.size(); ++pair)
        squared_radius[pair] = core->radius[pair] * core->radius[pair];
}

PairTermPass::PairTermPass(const PairTerms& terms)
    : terms_(terms), n_types_(terms.n_types), unreported_({}, 0), per_type_(n_types_) {
    for (const auto& [rule, table] : terms.tables)
        caps.push_back(rule.cap);
}

double PairTermPass::apply(const System& system, int32_t i, double nearest, bool in_core, double& energy) {
    double net_factor = 1;
    if (const auto& handover = terms_.handover;
        handover && (nearest < handover->outer || nearest > handover->idle_up_to))
        net_factor = hand_over(system, i, energy);
    for (size_t k = 0; k < terms_.tables.size(); ++k)
        energy += add_table(terms_.tables[k].second, add_edges(system, i, terms_.tables[k].first, caps[k]), 1);
    if (!in_core) return net_factor;

    const Core& core = *terms_.core;
    unreported_ = core.edges.cap;
    for (size_t e = add_edges(system, i, core.edges, unreported_); e < edges_.size(); ++e) {
        const Sloped repulsion = core.repulsion(edges_[e].pair, edges_[e].r);
        energy += repulsion.value / 2;
        edges_[e].slope = repulsion.slope / 2;
    }
    return net_factor;
}

size_t PairTermPass::add_edges(const System& system, int32_t i, const EdgeRule& rule, NeighborCap& cap) {
    const int32_t* types = system.atoms.types;
    grow(within_, size_t(system.list.counts[i]) + 1);
    int count = system.neighbors_within(i, rule.cutoff, within_.data());
    std::fill(per_type_.begin(), per_type_.end(), 0);
    for (int k = 0; k < count && cap.goes_by_type(); ++k)
        ++per_type_[size_t(types[within_[size_t(k)]])];
    if (cap.is_exceeded(count, per_type_)) count = cap.apply(system, i, within_.data(), count);

    const size_t first = edges_.size();
    const double* from = system.atoms.positions + 3 * size_t(i);
    for (size_t k = 0; k < size_t(count); ++k) {
        const int32_t j = within_[k];
        const size_t pair = size_t(types[i]) * n_types_ + size_t(types[j]);
        if (rule.deleted[pair]) continue;
        const double* to = system.atoms.positions + 3 * size_t(j);
        const double x = to[0] - from[0], y = to[1] - from[1], z = to[2] - from[2];
        const double r = std::sqrt(x * x + y * y + z * z);
        edges_.push_back({i, j, pair, {x, y, z}, r, terms_.core ? terms_.core->seen(pair, r) : Sloped{r, 1}, 0});
    }
    return first;
}

// Returns half the energy of the edges from `first` on. Their slopes get `factor` times that of this sum.
double PairTermPass::add_table(const PairTable& table, size_t first, double factor) {
    double energy = 0;
    for (size_t e = first; e < edges_.size(); ++e) {
        const Sloped term = table.at(edges_[e].pair, edges_[e].seen.value);
        energy += term.value / 2;
        edges_[e].slope += factor * term.slope / 2 * edges_[e].seen.slope;
    }
    return energy;
}

double PairTermPass::hand_over(const System& system, int32_t i, double& energy) {
    const Handover& handover = *terms_.handover;
    unreported_ = handover.edges.cap;
    const size_t first = add_edges(system, i, handover.edges, unreported_), count = edges_.size() - first;
    Edge* edges = edges_.data() + first;

    double top = handover.log_floor, total = 0, moment = 0;
    for (size_t e = 0; e < count; ++e)
        top = std::max(top, -edges[e].seen.value / handover.alpha);
    grow(weights_, count);
    for (size_t e = 0; e < count; ++e) {
        const double exponent = -edges[e].seen.value / handover.alpha - top;
        weights_[e] = exponent > negligible_exponent ? std::exp(exponent) : 0;
        total += weights_[e];
        moment += weights_[e] * edges[e].seen.value;
    }
    const double floor = std::exp(handover.log_floor - top), divisor = std::max(total, floor);
    const double minimum = moment / divisor, width = handover.outer - handover.inner;
    const Sloped share = smooth_step((handover.outer - minimum) / width);
    if (!count || share.value == 0) {
        edges_.resize(first);
        return 1;
    }

    const double of_table =
        add_table(handover.table, first, share.value) + handover.bias[size_t(system.atoms.types[i])];
    const double per_minimum = -(of_table - energy) * share.slope / width;
    const double mean = total > floor ? minimum : 0;  // the floor does not move with the atoms
    for (size_t e = 0; e < count; ++e) {
        const double d_minimum = weights_[e] / divisor * (1 - (edges[e].seen.value - mean) / handover.alpha);
        edges[e].slope += per_minimum * d_minimum * edges[e].seen.slope;
    }
    energy = (1 - share.value) * energy + share.value * of_table;
    return 1 - share.value;
}

void PairTermPass::commit(const Task& task) const {
    for (const Edge& edge : edges_) {
        if (edge.slope == 0) continue;
        const double scale = edge.slope / edge.r, g[3] = {scale * edge.v[0], scale * edge.v[1], scale * edge.v[2]};
        add_edge(task.energy, size_t(edge.center), size_t(task.system.owner_of(edge.neighbor)), g, edge.v, 0);
    }
}

}  // namespace dpaot
