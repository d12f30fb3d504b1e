// For a GPU: the list is made there, or stays there until it changes. Each step sends positions, and fetches rows for
// the atoms.
#pragma once

#include <memory>

#include "../../driver/assembly.h"
#include "../../driver/evaluator.h"
#include "../../driver/halo.h"
#include "../../driver/out_of_memory.h"
#include "../../neighbors/domain_list.h"
#include "in_libtorch.h"

namespace dpaot {

// It takes one frame in each call, as the C interface gives no more.
class DeviceEvaluator : public Evaluator {
public:
    DeviceEvaluator(const ModelInfo& info, std::unique_ptr<TorchProgram> program, int64_t block_edges)
        : info_(info), program_(std::move(program)), block_edges_(info.halo_width ? 0 : block_edges) {}

    std::string target() const override { return program_->target(); }
    bool can_search() const override { return true; }

    void add(const Task& task, Warnings& warnings) override {
        task_ = &task;
        const System& system = task.system;
        if (system.has_rows() && !has_list_of(system)) send_list(system);
        if (!system.has_rows() && !origin_.serves(system, info_.cutoff)) search(system);

        parameters_.clear();
        const int n_parameters = info_.n_parameters();
        for (size_t k = 0; n_parameters && k < n_centers_; ++k)
            for (int p = 0; p < n_parameters; ++p)
                parameters_.push_back(task.inputs.at(int(numbering_.atoms()[k]), p));
        double shortest = HUGE_VAL;
        TorchProgram::check(program_->bridge.set_positions(program_->handle, system.atoms.positions, parameters_.data(),
                                                           with_rounding(info_.cutoff), &shortest));
        check(shortest, warnings);  // before other domains wait for it
    }

    void finish(Warnings& warnings) override {
        double shortest = HUGE_VAL;
        const auto run = [&](int64_t n_centers, bool is_trial) {
            const bool exchanges = info_.halo_width && !is_trial;
            const HaloHook halo = exchanges ? halo_.hook(task_->system, numbering_, n_centers_) : HaloHook{};
            const DeviceRun order{n_centers, block_edges_, task_->energy.atom_virial != nullptr, info_.center_share,
                                  halo};
            Returned returned;
            TorchProgram::check(program_->bridge.run_on_device(program_->handle, &order, &returned, &shortest));
            return returned;
        };
        const Returned returned = within_memory(int64_t(n_centers_), run, [&] { program_->release_memory(); });
        check(shortest, warnings);
        store(returned);
        warnings.once_each(returned.warnings);
    }

private:
    bool has_list_of(const System& system) const {
        const int32_t* types = system.atoms.types;
        return revision_ && revision_ == system.list.revision &&
               std::equal(types, types + system.atoms.count, listed_types_.begin(), listed_types_.end());
    }

    void number_centers(const System& system) {
        revision_ = 0;
        origin_.forget();
        numbering_.reset(size_t(system.atoms.count));
        for (int32_t k = 0; k < system.list.n_centers; ++k)
            if (system.atoms.types[system.list.centers[k]] >= 0) numbering_.of(system.list.centers[k]);
        n_centers_ = numbering_.atoms().size();
        atom_of_row_.assign(size_t(system.atoms.count), -1);
    }

    void number(const System& system, int32_t row) {
        int64_t& atom = atom_of_row_[size_t(row)];
        if (atom < 0) atom = numbering_.of(system.owner_of(row));
    }

    // Where atoms are too crowded for the card's search, that of the host serves, or names one of them.
    void search(const System& system) {
        number_centers(system);
        for (int32_t row = 0; row < system.atoms.count; ++row)
            if (system.atoms.types[row] >= 0) number(system, row);
        if (!set_list(system, nullptr, nullptr)) send_list(DomainList().update(system, info_.cutoff));
        origin_.remember(system, info_.cutoff);
    }

    void send_list(const System& system) {
        number_centers(system);
        std::vector<int64_t> first{0};
        std::vector<int32_t> entries;
        for (size_t k = 0; k < n_centers_; ++k) {
            const int32_t i = int32_t(numbering_.atoms()[k]);
            number(system, i);
            for (int32_t n = 0; n < system.list.counts[i]; ++n) {
                const int32_t j = system.list.neighbors[i][n] & ~system.list.flag_bits;
                if (uint32_t(j) >= uint32_t(system.atoms.count)) system.refuse_index(j);
                if (system.atoms.types[j] < 0) continue;
                entries.push_back(j);
                number(system, j);
            }
            first.push_back(int64_t(entries.size()));
        }
        set_list(system, first.data(), entries.data());
        listed_types_.assign(system.atoms.types, system.atoms.types + system.atoms.count);
        revision_ = system.list.revision;
    }

    bool set_list(const System& system, const int64_t* first, const int32_t* entries) {
        std::vector<int64_t> types;
        for (const int64_t atom : numbering_.atoms())
            types.push_back(system.atoms.types[atom]);
        ListArrays list{};
        list.n_positions = system.atoms.count;
        list.n_atoms = int64_t(types.size());
        list.n_centers = int64_t(n_centers_);
        list.n_parameters = info_.n_parameters();
        list.types = types.data();
        list.atom = atom_of_row_.data();
        list.center = numbering_.atoms().data();
        list.first = first;
        list.entries = entries;
        list.first_partner_type = system.has_partners() ? system.first_partner_type : 0;
        list.positions = system.atoms.positions;
        list.reach = with_rounding(info_.cutoff) + skin_for(info_.cutoff);
        bool is_set = false;
        TorchProgram::check(program_->bridge.set_list(program_->handle, &list, &is_set));
        return is_set;
    }

    void check(double shortest, Warnings& warnings) const {
        if (shortest < coincident_below) name_coincident_atoms();
        check_shortest(shortest, info_.least_distance, warnings);
    }

    void name_coincident_atoms() const {
        DomainList list;
        const System system = task_->system.has_rows() ? task_->system : list.update(task_->system, info_.cutoff);
        for (size_t k = 0; k < n_centers_; ++k) {
            const int i = int(numbering_.atoms()[k]);
            std::vector<int32_t> found(size_t(system.list.counts[i]) + 1);
            system.refuse_coincident(i, found.data(), system.neighbors_within(i, info_.cutoff, found.data()));
        }
    }

    void store(const Returned& returned) {
        const std::vector<int64_t>& atoms = numbering_.atoms();
        centers_.resize(n_centers_);
        for (size_t k = 0; k < n_centers_; ++k)
            centers_[k] = {task_, size_t(atoms[k])};
        store_rows(info_, returned, centers_.data(), n_centers_);

        const EnergyArrays& energy = task_->energy;
        scatter<3>(returned, "forces", energy.forces);
        scatter<9>(returned, "atom_virial", energy.atom_virial);
        if (energy.virial) std::copy_n(values_of(returned, "virial", 9), 9, energy.virial);
    }

    template <size_t width>
    void scatter(const Returned& returned, const char* name, double* array) const {
        if (!array) return;
        const std::vector<int64_t>& atoms = numbering_.atoms();
        const double* rows = values_of(returned, name, atoms.size() * width);
        for (size_t k = 0; k < atoms.size(); ++k)
            for (size_t a = 0; a < width; ++a)
                array[size_t(atoms[k]) * width + a] = rows[k * width + a];
    }

    const ModelInfo info_;
    const std::unique_ptr<TorchProgram> program_;
    const int64_t block_edges_;

    // The list on the device: the caller's of that revision, or one that was made for the atoms of `origin_`.
    int64_t revision_ = 0;
    std::vector<int32_t> listed_types_;
    ListOrigin origin_;
    Numbering numbering_;
    std::vector<int64_t> atom_of_row_;
    size_t n_centers_ = 0;

    const Task* task_ = nullptr;
    std::vector<double> parameters_;
    std::vector<Destination> centers_;
    Halo halo_;
};

}  // namespace dpaot
