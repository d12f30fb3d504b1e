// Evaluates a block of centres of one type. Its memory depends on the block, not on the system.
#pragma once

#include "../../driver/assembly.h"
#include "../../neighbors/cap.h"
#include "exact_embedding.h"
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
          per_type_(size_t(info.n_types())) {}

    // Finds energies and dU/dvec. Shared memory is only read, so blocks run side by side.
    void evaluate(const Task& task, int type, const std::vector<int32_t>& centers) {
        const System& system = task.system;
        const Center<Real>& center = model_.centers[size_t(type)];
        tabulated_.clear();
        close_.clear();
        n_edges_ = 0;
        for (const int32_t i : centers)
            collect(system, center, i);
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
        size_t first;          // of its edges; a multiple of the vector length
        size_t row;            // in filled_
        double energy;
    };

    void collect(const System& system, const Center<Real>& center, int32_t i) {
        const size_t first = n_edges_, room = first + size_t(system.list.counts[i]) + width_step;
        for (auto* array : {&x_, &y_, &z_, &gx_, &gy_, &gz_})
            grow(*array, room);
        for (auto* array : {&neighbor_, &table_})
            grow(*array, room);
        int32_t* found = &neighbor_[first];
        int count = system.neighbors_within(i, info_.cutoff, found);
        double nearest = copy_edges(system, i, first, count);
        if (nearest < model_.reach * model_.reach) system.refuse_coincident(i, found, count);
        least_squared = std::min(least_squared, nearest);

        if (cap.is_exceeded(count, per_type_)) {
            count = cap.apply(system, i, found, count);
            copy_edges(system, i, first, count);
        }
        const size_t types = per_type_.size(), row = tabulated_.size() + close_.size();
        grow(filled_, (row + 1) * types);
        for (size_t u = 0; u < types; ++u)
            filled_[row * types + u] = PairRule(center.rules[u]) == PairRule::deleted ? 0 : Real(per_type_[u]);
        if (center.has_rules) {
            const auto ruled_out = [&](int32_t j) { return center.rules[size_t(system.atoms.types[j])] != 0; };
            count = int(std::remove_if(found, found + count, ruled_out) - found);
            nearest = copy_edges(system, i, first, count);
        }

        n_edges_ = first + size_t(round_up(count, kernels_.lanes));
        for (size_t e = first + size_t(count); e < n_edges_; ++e) {  // spare lanes get a harmless edge
            x_[e] = Real(info_.cutoff);
            y_[e] = z_[e] = 0;
            table_[e] = 0;
        }
        (nearest < model_.reach * model_.reach ? close_ : tabulated_).push_back({i, count, first, row, 0});
    }

    // Fills the vectors and types of the listed edges, counts them by type, and returns the least r^2.
    double copy_edges(const System& system, int32_t i, size_t first, int count) {
        const double *positions = system.atoms.positions, *p = positions + 3 * size_t(i);
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        double nearest = info_.cutoff * info_.cutoff;
        std::fill(per_type_.begin(), per_type_.end(), 0);
        for (size_t e = first; e < first + size_t(count); ++e) {
            const size_t j = size_t(neighbor_[e]);
            const double x = positions[3 * j] - x0, y = positions[3 * j + 1] - y0, z = positions[3 * j + 2] - z0;
            x_[e] = Real(x), y_[e] = Real(y), z_[e] = Real(z);
            nearest = std::min(nearest, x * x + y * y + z * z);
            ++per_type_[size_t(table_[e] = system.atoms.types[j])];
        }
        return nearest;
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

    Edges<Real> edges_of(const Atom& atom) {
        const size_t e = atom.first;
        return {atom.count, &x_[e], &y_[e], &z_[e], &table_[e], &gx_[e], &gy_[e], &gz_[e]};
    }

    void run(const Task& task, const Center<Real>& center, bool exact, Atom* atoms, int count) {
        const Plan<Real>& plan = exact ? center.exact : center.reduced;
        const Tables<Real> tables = exact ? tables_per_edge(task.system, center, atoms, count)
                                          : Tables<Real>{center.table.data(), plan.width, false};
        const int lanes = kernels_.lanes, vectors = (count + lanes - 1) / lanes;
        const size_t size = 4 * size_t(plan.width), group = size * size_t(lanes);
        make_room(plan);

        set_parameters(task.inputs, plan, atoms, count);
        for (int k = 0; k < count; ++k)
            atoms[k].energy = center.offset;
        if (center.subtracts_vacuum) {
            std::fill_n(panels_[0].begin(), size_t(plan.n_pairs) * size_t(kernels_.block), Real(0));
            const Real* vacuum = forward(plan, vectors);
            for (int k = 0; k < count; ++k)
                atoms[k].energy -= vacuum[k];
        }

        for (int v = 0; v < vectors; ++v) {
            std::fill_n(moments_.begin(), group, Real(0));
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k) {
                Real* moments = &moments_[size_t(k % lanes) * size];
                set_empty_slots(plan, atoms[k], moments);
                kernels_.moments(center.radial, tables, edges_of(atoms[k]), moments);
            }
            kernels_.features(moments_.data(), plan.width, plan.pairs.data(), plan.n_pairs, &channels_[v * group],
                              &panels_[0][size_t(v * lanes)]);
        }

        const Real* energies = forward(plan, vectors);
        for (int k = 0; k < count; ++k)
            atoms[k].energy += energies[k];
        const Real* d_features = backward(plan, vectors);

        for (int v = 0; v < vectors; ++v) {
            kernels_.feature_gradients(&channels_[v * group], plan.width, plan.pairs.data(), plan.n_pairs,
                                       d_features + v * lanes, d_channels_.data(), moments_.data());
            for (int k = v * lanes; k < std::min(count, (v + 1) * lanes); ++k)
                kernels_.edge_gradients(center.radial, tables, edges_of(atoms[k]), &moments_[size_t(k % lanes) * size]);
        }
    }

    void make_room(const Plan<Real>& plan) {
        const size_t block = size_t(kernels_.block), size = 4 * size_t(plan.width);
        grow(moments_, size * size_t(kernels_.lanes));
        grow(d_channels_, size * size_t(kernels_.lanes));
        grow(channels_, size * block);
        if (slopes_.size() < plan.layers.size()) slopes_.resize(plan.layers.size());
        for (size_t l = 0; l < plan.layers.size(); ++l) {
            const Layer<Real> layer = plan.layers[l].view();
            grow(panels_[input_of(l)], size_t(round_up(layer.inputs, tile_outputs)) * block);
            grow(panels_[input_of(l + 1)], size_t(round_up(layer.outputs, tile_outputs)) * block);
            grow(slopes_[l], size_t(layer.outputs) * block);
        }
    }

    void set_empty_slots(const Plan<Real>& plan, const Atom& atom, Real* first_row) const {
        const size_t width = size_t(plan.width), types = per_type_.size();
        std::copy_n(plan.base.data(), width, first_row);
        for (size_t u = 0; u < types; ++u)
            if (const Real filled = filled_[atom.row * types + u]; filled != 0)
                for (size_t m = 0; m < width; ++m)
                    first_row[m] -= filled * plan.slot[u * width + m];
    }

    void set_parameters(const Inputs& inputs, const Plan<Real>& plan, const Atom* atoms, int count) {
        for (int p = 0; p < info_.n_parameters(); ++p) {
            Real* row = &panels_[0][size_t(plan.n_pairs + p) * size_t(kernels_.block)];
            std::fill_n(row, kernels_.block, Real(0));
            for (int k = 0; k < count; ++k)
                row[k] = Real((inputs.at(atoms[k].index, p) - model_.parameter_shift[size_t(p)]) *
                              model_.parameter_scale[size_t(p)]);
        }
    }

    // Only slopes are needed on the way back, so hidden layers take turns in two panels.
    static size_t input_of(size_t layer) { return layer == 0 ? 0 : 1 + layer % 2; }

    const Real* forward(const Plan<Real>& plan, int vectors) {
        for (size_t l = 0; l < plan.layers.size(); ++l)
            kernels_.layer(plan.layers[l].view(), vectors, panels_[input_of(l)].data(), panels_[input_of(l + 1)].data(),
                           slopes_[l].data());
        return panels_[input_of(plan.layers.size())].data();
    }

    const Real* backward(const Plan<Real>& plan, int vectors) {
        std::fill_n(panels_[input_of(plan.layers.size())].begin(), kernels_.block, Real(1));
        for (size_t l = plan.layers.size(); l-- > 0;)
            kernels_.layer_gradient(plan.layers[l].view(), vectors, panels_[input_of(l + 1)].data(), slopes_[l].data(),
                                    panels_[input_of(l)].data());
        return panels_[0].data();
    }

    void sum_virial() {
        double sum[9] = {};
        for (size_t e = 0; e < n_edges_; ++e) {  // spare lanes have no gradient
            const double g[3] = {gx_[e], gy_[e], gz_[e]}, v[3] = {x_[e], y_[e], z_[e]};
            add_virial(sum, g, v);
        }
        std::copy_n(sum, 9, virial_);
    }

    const ModelInfo& info_;
    const FusedModel<Real>& model_;
    const Kernels<Real>& kernels_;
    ExactEmbedding embedding_;

    std::vector<Atom> tabulated_, close_;
    std::vector<int> per_type_;
    size_t n_edges_ = 0;
    Array<int32_t> neighbor_, table_;
    Array<Real> x_, y_, z_, gx_, gy_, gz_;
    Array<Real> filled_;  // [atoms, types] slots that neighbours occupy
    Array<Real> edge_tables_, moments_, channels_, d_channels_, panels_[3];
    std::vector<Array<Real>> slopes_;
    double virial_[9];
};

}  // namespace dpaot
