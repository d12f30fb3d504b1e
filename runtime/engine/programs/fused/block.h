// Evaluates a block of centres of one type. Its memory depends on the block, not on the system.
#pragma once

#include <numeric>

#include "../../driver/assembly.h"
#include "../../neighbors/cap.h"
#include "exact_embedding.h"
#include "fitting.h"
#include "tables.h"

namespace dpaot {

template <class Real>
class Block {
public:
    Block(const ModelInfo& info, const FusedModel<Real>& model, const Kernels<Real>& kernels, const KernelSet& set)
        : cap({model.cap.begin(), model.cap.end()}, model.total_cap),
          info_(info),
          model_(model),
          kernels_(kernels),
          embedding_(set.float64),
          fitting_(kernels),
          per_type_(size_t(info.n_types())),
          per_group_(2 * per_type_.size()) {}

    // Finds energies and dU/dvec. Shared memory is only read, so blocks run side by side.
    void evaluate(const Task& task, int type, const std::vector<int32_t>& centers) {
        const System& system = task.system;
        const Center<Real>& center = model_.centers[size_t(type)];
        tabulated_.clear();
        close_.clear();
        n_edges_ = 0;
        for (size_t k = 0; k < centers.size(); ++k) {
            if (k + 1 < centers.size()) prefetch_list(system, centers[k + 1]);
            collect(system, center, centers[k]);
        }
        if (!tabulated_.empty()) run(task, center, false, tabulated_.data(), int(tabulated_.size()));
        // A table per edge is bulky, so these go a few at a time.
        for (size_t first = 0; first < close_.size(); first += exact_batch)
            run(task, center, true, &close_[first], int(std::min(exact_batch, close_.size() - first)));
        used_exact |= !close_.empty();
        std::fill_n(virial_, 9, 0.0);
        if (task.energy.virial) sum_virial();
    }

    // Adds what `evaluate` found. One block at a time.
    void commit(const Task& task) const {
        const System& system = task.system;
        const EnergyArrays& results = task.energy;
        for (const auto* atoms : {&tabulated_, &close_})
            for (const Atom& atom : *atoms) {
                *results.total += atom.energy;
                if (results.atom_energy) results.atom_energy[atom.index] = atom.energy;
                double total[3] = {};
                for (size_t e = atom.first; e < atom.first + size_t(atom.count); ++e) {
                    const size_t j = size_t(system.owner_of(neighbor_[e]));
                    const double g[3] = {gx_[e], gy_[e], gz_[e]};
                    for (int a = 0; a < 3; ++a) {
                        total[a] += g[a];
                        results.forces[3 * j + a] -= g[a];
                    }
                    if (results.atom_virial) {
                        const double v[3] = {x_[e], y_[e], z_[e]};
                        add_virial(results.atom_virial + 9 * j, g, v);
                    }
                }
                for (int a = 0; a < 3; ++a)
                    results.forces[3 * size_t(atom.index) + a] += total[a];
            }
        if (results.virial)
            for (int k = 0; k < 9; ++k)
                results.virial[k] += virial_[k];
    }

    // A call that failed must not leave its findings to the next.
    void forget_findings() {
        cap.forget_findings();
        used_exact = false;
        least_squared = HUGE_VAL;
    }

    NeighborCap cap;
    bool used_exact = false;
    double least_squared = HUGE_VAL;  // of the distances

private:
    static constexpr size_t exact_batch = 4;

    struct Atom {
        int32_t index, count;  // count: edges that reach the tables
        int32_t n_near;        // those come first, and then the far edges of each type
        size_t first;          // of its edges; a multiple of the vector length
        size_t row;            // in filled_ and n_far_
        double energy;
    };

    // An edge as the list has it. Its group is its type, or the number of types more if it is far.
    struct Found {
        Real x, y, z;
        int32_t group, rank;  // rank: within the group
    };

    // The list is the one thing that comes from memory, and centres of one type lie apart in it.
    static void prefetch_list(const System& system, int32_t i) {
        for (int32_t k = 0; k < system.list.counts[i]; k += 16)
            __builtin_prefetch(system.list.neighbors[i] + k);
    }

    void collect(const System& system, const Center<Real>& center, int32_t i) {
        const size_t listed = size_t(system.list.counts[i]) + 1;
        grow(within_, listed);
        grow(found_, listed);
        int32_t* within = within_.data();
        const double far = center.series ? center.series->radius : HUGE_VAL;
        int count = system.neighbors_within(i, info_.cutoff, within);
        double nearest = measure(system, i, count, far);
        if (nearest < model_.reach * model_.reach) system.refuse_coincident(i, within, count);
        least_squared = std::min(least_squared, nearest);

        if (cap.is_exceeded(count, per_type_)) {
            count = cap.apply(system, i, within, count);
            measure(system, i, count, far);
        }
        const size_t types = per_type_.size(), row = tabulated_.size() + close_.size();
        grow(filled_, (row + 1) * types);
        for (size_t u = 0; u < types; ++u)
            filled_[row * types + u] = PairRule(center.rules[u]) == PairRule::deleted ? 0 : Real(per_type_[u]);
        if (center.has_rules) {
            const auto ruled_out = [&](int32_t j) { return center.rules[size_t(system.atoms.types[j])] != 0; };
            count = int(std::remove_if(within, within + count, ruled_out) - within);
            nearest = measure(system, i, count, far);
        }
        const bool close = nearest < model_.reach * model_.reach;
        if (close) measure(system, i, count, HUGE_VAL);

        grow(n_far_, (row + 1) * types);
        std::copy_n(&per_group_[types], types, &n_far_[row * types]);
        const int n_near = std::accumulate(per_group_.begin(), per_group_.begin() + ptrdiff_t(types), 0);
        (close ? close_ : tabulated_).push_back({i, count, n_near, n_edges_, row, 0});
        append_by_group(count);
    }

    // Finds the vectors and groups of the edges to `within_`, counts them, and returns the least r^2.
    double measure(const System& system, int32_t i, int count, double far) {
        const double *positions = system.atoms.positions, *p = positions + 3 * size_t(i);
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        const int32_t n_types = int32_t(per_type_.size());
        double nearest = info_.cutoff * info_.cutoff;
        std::fill(per_group_.begin(), per_group_.end(), 0);
        for (size_t e = 0; e < size_t(count); ++e) {
            const size_t j = size_t(within_[e]);
            const double x = positions[3 * j] - x0, y = positions[3 * j + 1] - y0, z = positions[3 * j + 2] - z0;
            const double squared = x * x + y * y + z * z;
            const int32_t group = system.atoms.types[j] + n_types * (squared >= far * far);
            found_[e] = {Real(x), Real(y), Real(z), group, per_group_[size_t(group)]++};
            nearest = std::min(nearest, squared);
        }
        for (size_t u = 0; u < per_type_.size(); ++u)
            per_type_[u] = per_group_[u] + per_group_[per_type_.size() + u];
        return nearest;
    }

    // A whole vector of harmless edges follows, as the last group may start anywhere.
    void append_by_group(int count) {
        const size_t first = n_edges_;
        n_edges_ = first + size_t(round_up(count + kernels_.lanes - 1, kernels_.lanes));
        for (auto* array : {&x_, &y_, &z_, &gx_, &gy_, &gz_})
            grow(*array, n_edges_);
        for (auto* array : {&neighbor_, &table_})
            grow(*array, n_edges_);
        std::exclusive_scan(per_group_.begin(), per_group_.end(), per_group_.begin(), 0);
        const int32_t n_types = int32_t(per_type_.size());
        for (size_t k = 0; k < size_t(count); ++k) {
            const Found& edge = found_[k];
            const size_t e = first + size_t(per_group_[size_t(edge.group)] + edge.rank);
            x_[e] = edge.x, y_[e] = edge.y, z_[e] = edge.z;
            neighbor_[e] = within_[k];
            table_[e] = std::min(edge.group, n_types - 1);  // far edges use none
        }
        for (size_t e = first + size_t(count); e < n_edges_; ++e) {
            x_[e] = Real(info_.cutoff);
            y_[e] = z_[e] = 0;
            table_[e] = 0;
        }
    }

    Tables<Real> tables_per_edge(const System& system, const Center<Real>& center, const Atom* atoms, int count) {
        const size_t width = size_t(center.exact.width);
        int32_t next = 0;
        edge_tables_.clear();
        for (const Atom* atom = atoms; atom < atoms + count; ++atom)
            for (size_t e = atom->first; e < atom->first + size_t(atom->count); ++e) {
                const double r = std::sqrt(system.squared_distance(atom->index, neighbor_[e]));
                embedding_.evaluate(model_, center, size_t(table_[e]), r);
                const size_t start = edge_tables_.size();
                edge_tables_.resize(start + table_terms * width);
                for (size_t m = 0; m < embedding_.value.size(); ++m) {
                    edge_tables_[start + m] = Real(embedding_.value[m]);
                    edge_tables_[start + width + m] = Real(embedding_.slope[m]);
                }
                table_[e] = next++;
            }
        return {edge_tables_.data(), center.exact.width, true};
    }

    Edges<Real> edges_at(size_t e, int count) {
        return {count, &x_[e], &y_[e], &z_[e], &table_[e], &gx_[e], &gy_[e], &gz_[e]};
    }

    // Calls the kernels on the groups in their order, as each may write gradients past its last edge.
    template <class Near, class Far, class Moments>
    void on_edges(Near near, Far far, const Center<Real>& center, const Tables<Real>& tables, const Atom& atom,
                  Moments* moments) {
        if (atom.n_near > 0) near(center.radial, tables, edges_at(atom.first, atom.n_near), moments);
        size_t e = atom.first + size_t(atom.n_near);
        for (size_t u = 0; u < per_type_.size(); ++u)
            if (const int count = n_far_[atom.row * per_type_.size() + u]; count > 0) {
                far(center.radial, center.series->view(u), edges_at(e, count), moments);
                e += size_t(count);
            }
    }

    void run(const Task& task, const Center<Real>& center, bool exact, Atom* atoms, int count) {
        const Plan<Real>& plan = exact ? center.exact : center.reduced;
        const Tables<Real> tables = exact ? tables_per_edge(task.system, center, atoms, count)
                                          : Tables<Real>{center.table.data(), plan.width, false};
        const int lanes = kernels_.lanes, vectors = (count + lanes - 1) / lanes;
        const size_t size = 4 * size_t(plan.width), group = size * size_t(lanes);
        make_room(plan);
        Real* panel = fitting_.prepare(plan);

        set_parameters(task.inputs, plan, atoms, count, panel);
        for (int k = 0; k < count; ++k)
            atoms[k].energy = center.offset;
        if (center.subtracts_vacuum) {
            std::fill_n(panel, size_t(plan.n_pairs) * size_t(kernels_.block), Real(0));
            const Real* vacuum = fitting_.energies(plan, count);
            for (int k = 0; k < count; ++k)
                atoms[k].energy -= vacuum[k];
        }

        for (int v = 0; v < vectors; ++v) {
            std::fill_n(moments_.begin(), group, Real(0));
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k) {
                Real* moments = &moments_[size_t(k % lanes) * size];
                set_empty_slots(plan, atoms[k], moments);
                on_edges(kernels_.moments, kernels_.series_moments, center, tables, atoms[k], moments);
            }
            kernels_.features(moments_.data(), plan.width, plan.pairs.data(), plan.n_pairs, &channels_[v * group],
                              panel + v * lanes);
        }

        const Real* energies = fitting_.energies_and_gradients(plan, count);
        for (int k = 0; k < count; ++k)
            atoms[k].energy += energies[k];

        for (int v = 0; v < vectors; ++v) {
            kernels_.feature_gradients(&channels_[v * group], plan.width, plan.pairs.data(), plan.n_pairs,
                                       panel + v * lanes, d_channels_.data(), moments_.data());
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k)
                on_edges(kernels_.edge_gradients, kernels_.series_gradients, center, tables, atoms[k],
                         &moments_[size_t(k % lanes) * size]);
        }
    }

    void make_room(const Plan<Real>& plan) {
        const size_t block = size_t(kernels_.block), size = 4 * size_t(plan.width);
        grow(moments_, size * size_t(kernels_.lanes));
        grow(d_channels_, size * size_t(kernels_.lanes));
        grow(channels_, size * block);
    }

    void set_empty_slots(const Plan<Real>& plan, const Atom& atom, Real* first_row) const {
        const size_t width = size_t(plan.width), types = per_type_.size();
        std::copy_n(plan.base.data(), width, first_row);
        for (size_t u = 0; u < types; ++u)
            if (const Real filled = filled_[atom.row * types + u]; filled != 0)
                for (size_t m = 0; m < width; ++m)
                    first_row[m] -= filled * plan.slot[u * width + m];
    }

    void set_parameters(const Inputs& inputs, const Plan<Real>& plan, const Atom* atoms, int count, Real* panel) {
        for (int p = 0; p < info_.n_parameters(); ++p) {
            Real* row = panel + size_t(plan.n_pairs + p) * size_t(kernels_.block);
            std::fill_n(row, kernels_.block, Real(0));
            for (int k = 0; k < count; ++k)
                row[k] = Real((inputs.at(atoms[k].index, p) - model_.parameter_shift[size_t(p)]) *
                              model_.parameter_scale[size_t(p)]);
        }
    }

    void sum_virial() {
        double sum[9] = {};
        for (const auto* atoms : {&tabulated_, &close_})
            for (const Atom& atom : *atoms)
                for (size_t e = atom.first; e < atom.first + size_t(atom.count); ++e) {
                    const double g[3] = {gx_[e], gy_[e], gz_[e]}, v[3] = {x_[e], y_[e], z_[e]};
                    add_virial(sum, g, v);
                }
        std::copy_n(sum, 9, virial_);
    }

    const ModelInfo& info_;
    const FusedModel<Real>& model_;
    const Kernels<Real>& kernels_;
    ExactEmbedding embedding_;
    Fitting<Real> fitting_;

    std::vector<Atom> tabulated_, close_;
    std::vector<int> per_type_, per_group_;
    Array<int32_t> within_;
    Array<Found> found_;
    size_t n_edges_ = 0;
    Array<int32_t> neighbor_, table_;
    Array<Real> x_, y_, z_, gx_, gy_, gz_;
    Array<Real> filled_;    // [atoms, types] slots that neighbours occupy
    Array<int32_t> n_far_;  // [atoms, types]
    Array<Real> edge_tables_, moments_, channels_, d_channels_;
    double virial_[9];
};

}  // namespace dpaot
