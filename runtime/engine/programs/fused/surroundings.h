// The edges that one descriptor has around the atoms of a block: from those to the net's inputs, and back.
#pragma once

#include <numeric>

#include "block_edges.h"
#include "exact_embedding.h"
#include "tables.h"

namespace dpaot {

template <class Real>
class Surroundings {
public:
    Surroundings(const FusedModel<Real>& model, const Descriptor<Real>& descriptor, const Kernels<Real>& kernels,
                 const KernelSet& set)
        : cap(descriptor.cap),
          model_(model),
          descriptor_(descriptor),
          kernels_(kernels),
          embedding_(set.float64),
          per_type_(descriptor.centers.size()),
          per_group_(2 * per_type_.size()) {}

    void start(int type) {
        first_pair_ = size_t(type) * per_type_.size();
        center_ = &descriptor_.centers[size_t(type)];
        n_near_.clear();
        edges.clear();
    }

    struct Distances {
        double least_squared = HUGE_VAL;    // of the true ones
        double nearest_squared = HUGE_VAL;  // of those that the model sees
        bool in_core = false;
        bool is_close = false;  // an edge that counts is shorter than the tables reach
    };

    // Selects its own edges among the neighbours of atom i that the model offers. `keep` must follow.
    void find(const System& system, int32_t i, const int32_t* offered, int n_offered, Distances& distances) {
        const CenterTables<Real>& center = *center_;
        grow(within_, size_t(n_offered) + 1);
        grow(found_, size_t(n_offered) + 1);
        int32_t* within = within_.data();
        count_ = select(system, i, offered, n_offered);
        const double far = center.series ? center.series->radius : HUGE_VAL;
        double nearest = measure(system, i, far, distances);
        distances.nearest_squared = std::min(distances.nearest_squared, nearest);
        distances.least_squared = std::min(distances.least_squared, nearest);

        if (cap.is_exceeded(count_, per_type_)) {
            count_ = cap.apply(system, i, within, count_);
            measure(system, i, far, distances);
        }
        const size_t types = per_type_.size(), row = edges.n_atoms();
        grow(filled_, (row + 1) * types);
        for (size_t u = 0; u < types; ++u)
            filled_[row * types + u] = PairRule(center.rules[u]) == PairRule::deleted ? 0 : Real(per_type_[u]);
        if (center.has_rules) {
            const auto ruled_out = [&](int32_t j) { return center.rules[size_t(system.atoms.types[j])] != 0; };
            count_ = int(std::remove_if(within, within + count_, ruled_out) - within);
            nearest = measure(system, i, far, distances);
        }
        distances.is_close |= nearest < descriptor_.reach * descriptor_.reach;
    }

    void keep(const System& system, int32_t i, Distances distances) {
        if (distances.is_close) measure(system, i, HUGE_VAL, distances);
        const size_t types = per_type_.size(), row = edges.n_atoms();
        grow(n_far_, (row + 1) * types);
        std::copy_n(&per_group_[types], types, &n_far_[row * types]);
        n_near_.push_back(std::accumulate(per_group_.begin(), per_group_.begin() + ptrdiff_t(types), 0));
        append_by_group();
    }

    // Writes its rows of the net's inputs, from `panel` on, and returns their number.
    int write_features(const System& system, bool exact, const BlockAtom* atoms, int count, Real* panel) {
        const Channels<Real>& plan = exact ? center_->exact : center_->reduced;
        tables_ =
            exact ? tables_per_edge(system, atoms, count) : Tables<Real>{center_->table.data(), plan.width, false};
        const int lanes = kernels_.lanes;
        const size_t size = 4 * size_t(plan.width), group = size * size_t(lanes);
        grow(moments_, group);
        grow(d_channels_, group);
        grow(channels_, size * size_t(kernels_.block));
        for (int v = 0; v * lanes < count; ++v) {
            std::fill_n(moments_.begin(), group, Real(0));
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k) {
                Real* moments = &moments_[size_t(k % lanes) * size];
                set_empty_slots(plan, atoms[k].row, moments);
                on_edges(kernels_.moments, kernels_.series_moments, atoms[k].row, moments);
            }
            kernels_.features(moments_.data(), plan.width, plan.pairs.data(), plan.n_pairs, &channels_[v * group],
                              panel + v * lanes);
        }
        return plan.n_pairs;
    }

    // From the gradients of those rows to dU/dvec.
    int read_gradients(bool exact, const BlockAtom* atoms, int count, const Real* panel) {
        const Channels<Real>& plan = exact ? center_->exact : center_->reduced;
        const int lanes = kernels_.lanes;
        const size_t size = 4 * size_t(plan.width), group = size * size_t(lanes);
        for (int v = 0; v * lanes < count; ++v) {
            kernels_.feature_gradients(&channels_[v * group], plan.width, plan.pairs.data(), plan.n_pairs,
                                       panel + v * lanes, d_channels_.data(), moments_.data());
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k)
                on_edges(kernels_.edge_gradients, kernels_.series_gradients, atoms[k].row,
                         &moments_[size_t(k % lanes) * size]);
        }
        return plan.n_pairs;
    }

    NeighborCap cap;
    BlockEdges<Real> edges;  // those that reach the tables: the near ones, and then the far ones of each type

private:
    // An edge as the list has it. Its group is its type, or the number of types more if it is far.
    struct Found {
        Real x, y, z;
        int32_t group, rank;  // rank: within the group
    };

    int select(const System& system, int32_t i, const int32_t* offered, int n_offered) {
        if (descriptor_.cutoff == model_.cutoff)
            return int(std::copy_n(offered, n_offered, within_.data()) - within_.data());
        const double limit = with_rounding(descriptor_.cutoff) * with_rounding(descriptor_.cutoff);
        size_t count = 0;
        for (int k = 0; k < n_offered; ++k) {
            within_[count] = offered[k];
            count += system.squared_distance(i, offered[k]) < limit;
        }
        return int(count);
    }

    Sloped seen_distance(const System& system, int32_t j, double r) const {
        const auto& core = model_.terms.core;
        return core ? core->seen(first_pair_ + size_t(system.atoms.types[j]), r) : Sloped{r, 1};
    }

    // Finds the vectors and groups of the edges to `within_`, counts them, and returns the least r^2 that it sees.
    double measure(const System& system, int32_t i, double far, Distances& distances) {
        return model_.terms.core ? measure<true>(system, i, far, distances) : measure<false>(system, i, far, distances);
    }

    template <bool has_core>
    double measure(const System& system, int32_t i, double far, Distances& distances) {
        const double *positions = system.atoms.positions, *p = positions + 3 * size_t(i);
        const double* squared_radius = &model_.terms.squared_radius[first_pair_];
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        const int32_t n_types = int32_t(per_type_.size());
        double nearest = HUGE_VAL;
        std::fill(per_group_.begin(), per_group_.end(), 0);
        for (size_t e = 0, count = size_t(count_); e < count; ++e) {
            const size_t j = size_t(within_[e]);
            const int32_t type = system.atoms.types[j];
            double x = positions[3 * j] - x0, y = positions[3 * j + 1] - y0, z = positions[3 * j + 2] - z0;
            double squared = x * x + y * y + z * z;
            if (has_core && __builtin_expect(squared < squared_radius[type], 0)) {
                distances.least_squared = std::min(distances.least_squared, squared);
                distances.in_core = true;
                const double r = std::sqrt(squared), seen = seen_distance(system, within_[e], r).value;
                x *= seen / r, y *= seen / r, z *= seen / r;
                squared = seen * seen;
            }
            const int32_t group = type + n_types * (squared >= far * far);
            found_[e] = {Real(x), Real(y), Real(z), group, per_group_[size_t(group)]++};
            nearest = std::min(nearest, squared);
        }
        for (size_t u = 0; u < per_type_.size(); ++u)
            per_type_[u] = per_group_[u] + per_group_[per_type_.size() + u];
        return nearest;
    }

    void append_by_group() {
        const size_t first = edges.open(count_, kernels_.lanes), count = size_t(count_);
        std::exclusive_scan(per_group_.begin(), per_group_.end(), per_group_.begin(), 0);
        const int32_t n_types = int32_t(per_type_.size());
        for (size_t k = 0; k < count; ++k) {
            const Found& edge = found_[k];
            const size_t e = first + size_t(per_group_[size_t(edge.group)] + edge.rank);
            edges.x[e] = edge.x, edges.y[e] = edge.y, edges.z[e] = edge.z;
            edges.neighbor[e] = within_[k];
            edges.table[e] = std::min(edge.group, n_types - 1);  // far edges use none
        }
        edges.close(count_, kernels_.lanes, descriptor_.cutoff);
    }

    Tables<Real> tables_per_edge(const System& system, const BlockAtom* atoms, int count) {
        const size_t width = size_t(center_->exact.width);
        int32_t next = 0;
        edge_tables_.clear();
        for (const BlockAtom* atom = atoms; atom < atoms + count; ++atom)
            for (size_t e = edges.span(atom->row).first; e < edges.span(atom->row).end; ++e) {
                const double r = std::sqrt(least_square + system.squared_distance(atom->index, edges.neighbor[e]));
                embedding_.evaluate(descriptor_, *center_, size_t(edges.table[e]),
                                    seen_distance(system, edges.neighbor[e], r).value);
                const size_t start = edge_tables_.size();
                edge_tables_.resize(start + table_terms * width);
                for (size_t m = 0; m < embedding_.value.size(); ++m) {
                    edge_tables_[start + m] = Real(embedding_.value[m]);
                    edge_tables_[start + width + m] = Real(embedding_.slope[m]);
                }
                edges.table[e] = next++;
            }
        return {edge_tables_.data(), center_->exact.width, true};
    }

    // Calls the kernels on the groups in their order, as each may write gradients past its last edge.
    template <class Near, class Far, class Moments>
    void on_edges(Near near, Far far, size_t row, Moments* moments) {
        size_t e = edges.span(row).first;
        if (n_near_[row] > 0) near(center_->radial, tables_, edges.view(e, n_near_[row]), moments);
        e += size_t(n_near_[row]);
        for (size_t u = 0; u < per_type_.size(); ++u)
            if (const int count = n_far_[row * per_type_.size() + u]; count > 0) {
                far(center_->radial, center_->series->view(u), edges.view(e, count), moments);
                e += size_t(count);
            }
    }

    void set_empty_slots(const Channels<Real>& plan, size_t row, Real* first_row) const {
        const size_t width = size_t(plan.width), types = per_type_.size();
        std::copy_n(plan.base.data(), width, first_row);
        for (size_t u = 0; u < types; ++u)
            if (const Real filled = filled_[row * types + u]; filled != 0)
                for (size_t m = 0; m < width; ++m)
                    first_row[m] -= filled * plan.slot[u * width + m];
    }

    const FusedModel<Real>& model_;
    const Descriptor<Real>& descriptor_;
    const Kernels<Real>& kernels_;
    ExactEmbedding embedding_;

    // The type of the block.
    const CenterTables<Real>* center_ = nullptr;
    size_t first_pair_ = 0;  // in arrays [types, types]

    // The atom that is being collected.
    int count_ = 0;
    std::vector<int> per_type_, per_group_;
    Array<int32_t> within_;
    Array<Found> found_;

    // All atoms of the block.
    std::vector<int> n_near_;
    Array<Real> filled_;    // [atoms, types] slots that neighbours occupy
    Array<int32_t> n_far_;  // [atoms, types]
    Tables<Real> tables_{};
    Array<Real> edge_tables_, moments_, channels_, d_channels_;
};

}  // namespace dpaot
