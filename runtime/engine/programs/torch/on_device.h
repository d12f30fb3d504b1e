// For a GPU: the list stays there until it changes. Each step sends positions, and fetches rows for the atoms.
#pragma once

#include <memory>

#include "../../driver/assembly.h"
#include "../../driver/evaluator.h"
#include "../../driver/numbering.h"
#include "../../driver/out_of_memory.h"
#include "in_libtorch.h"

namespace dpaot {

// It takes one frame in each call, as the C interface gives no more.
class DeviceEvaluator : public Evaluator {
public:
    DeviceEvaluator(const ModelInfo& info, std::unique_ptr<TorchProgram> program, int64_t block_edges)
        : info_(info), program_(std::move(program)), block_edges_(info.halo_width ? 0 : block_edges) {}

    std::string target() const override { return program_->target(); }

    void add(const Task& task, Warnings& warnings) override {
        task_ = &task;
        const System& system = task.system;
        if (!has_list_of(system)) send_list(system);

        parameters_.clear();
        const int n_parameters = info_.n_parameters();
        for (size_t k = 0; k < n_centers_; ++k)
            for (int p = 0; p < n_parameters; ++p)
                parameters_.push_back(task.inputs.at(int(numbering_.atoms()[k]), p));
        TorchProgram::check(program_->bridge.find_edges(program_->handle, system.atoms.positions, parameters_.data(),
                                                        with_rounding(info_.cutoff), &shortest_));
        if (shortest_ < coincident_below) name_coincident_atoms(system);
        check_shortest(shortest_, info_.least_distance, warnings);
    }

    void finish(Warnings& warnings) override {
        const auto run = [&](int64_t n_centers, bool is_trial) {
            const dpaot_exchange* exchange = is_trial ? nullptr : task_->system.list.exchange;
            const HaloHook halo = halo_.hook(exchange, numbering_, n_centers_, size_t(task_->given.count));
            const DeviceRun order{n_centers, block_edges_, task_->energy.atom_virial != nullptr, info_.center_share,
                                  halo};
            Returned returned;
            TorchProgram::check(program_->bridge.run_on_device(program_->handle, &order, &returned));
            return returned;
        };
        const Returned returned = within_memory(int64_t(n_centers_), run, [&] { program_->release_memory(); });
        store(returned);
        warnings.once_each(returned.warnings);
    }

private:
    bool has_list_of(const System& system) const {
        const int32_t* types = system.atoms.types;
        return revision_ && revision_ == system.list.revision &&
               std::equal(types, types + system.atoms.count, listed_types_.begin(), listed_types_.end());
    }

    void send_list(const System& system) {
        revision_ = 0;
        numbering_.reset(size_t(system.atoms.count));
        for (int32_t k = 0; k < system.list.n_centers; ++k)
            if (system.atoms.types[system.list.centers[k]] >= 0) numbering_.of(system.list.centers[k]);
        n_centers_ = numbering_.atoms().size();

        std::vector<int32_t> counts, entries;
        std::vector<int64_t> owner_number(size_t(system.atoms.count), -1);
        for (size_t k = 0; k < n_centers_; ++k) {
            const int64_t i = numbering_.atoms()[k];
            const size_t before = entries.size();
            for (int32_t n = 0; n < system.list.counts[i]; ++n) {
                const int32_t j = system.list.neighbors[i][n] & ~system.list.flag_bits;
                if (uint32_t(j) >= uint32_t(system.atoms.count)) system.refuse_index(j);
                if (system.atoms.types[j] < 0) continue;
                entries.push_back(j);
                if (owner_number[size_t(j)] < 0) owner_number[size_t(j)] = numbering_.of(system.owner_of(j));
            }
            counts.push_back(int32_t(entries.size() - before));
        }
        std::vector<int64_t> types;
        for (const int64_t atom : numbering_.atoms())
            types.push_back(system.atoms.types[atom]);

        const ListArrays list{system.atoms.count,      int64_t(types.size()),     int64_t(n_centers_),
                              int64_t(entries.size()), info_.n_parameters(),      types.data(),
                              owner_number.data(),     numbering_.atoms().data(), counts.data(),
                              entries.data()};
        TorchProgram::check(program_->bridge.set_list(program_->handle, &list));
        listed_types_.assign(system.atoms.types, system.atoms.types + system.atoms.count);
        revision_ = system.list.revision;
    }

    void name_coincident_atoms(const System& system) const {
        for (size_t k = 0; k < n_centers_; ++k) {
            const int i = int(numbering_.atoms()[k]);
            std::vector<int32_t> found(size_t(system.list.counts[i]) + 1);
            system.refuse_coincident(i, found.data(), system.neighbors_within(i, info_.cutoff, found.data()));
        }
    }

    void store(const Returned& returned) const {
        const std::vector<int64_t>& atoms = numbering_.atoms();
        std::vector<Destination> centers;
        for (size_t k = 0; k < n_centers_; ++k)
            centers.push_back({task_, size_t(atoms[k])});
        store_rows(info_, returned, centers.data(), n_centers_);

        const auto scatter = [&](const char* name, size_t width, double* array) {
            if (!array) return;
            const double* rows = values_of(returned, name, atoms.size() * width);
            for (size_t k = 0; k < atoms.size(); ++k)
                std::copy_n(rows + k * width, width, array + size_t(atoms[k]) * width);
        };
        const EnergyArrays& energy = task_->energy;
        scatter("forces", 3, energy.forces);
        scatter("atom_virial", 9, energy.atom_virial);
        if (energy.virial) std::copy_n(values_of(returned, "virial", 9), 9, energy.virial);
    }

    const ModelInfo info_;
    const std::unique_ptr<TorchProgram> program_;
    const int64_t block_edges_;

    // The list on the device.
    int64_t revision_ = 0;
    std::vector<int32_t> listed_types_;
    Numbering numbering_;
    size_t n_centers_ = 0;

    const Task* task_ = nullptr;
    std::vector<double> parameters_;
    double shortest_ = 0;  // of the edges
    Halo halo_;
};

}  // namespace dpaot
