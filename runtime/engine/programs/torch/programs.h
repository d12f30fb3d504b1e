// From a neighbour list to a program in libtorch, and back.
#pragma once

#include <numeric>

#include "../../driver/program.h"
#include "bridge.h"

namespace dpaot {

// A warning of `prepare` without its figures.
inline std::string kind_of(std::string warning) {
    const auto is_figure = [](char c) { return c >= '0' && c <= '9'; };
    warning.erase(std::remove_if(warning.begin(), warning.end(), is_figure), warning.end());
    return warning;
}

// The program numbers the atoms in use, centres first.
class TorchDriver : public Program {
public:
    TorchDriver(const ModelInfo& info, const TorchBridge& bridge, void* handle, std::string target)
        : info_(info), bridge_(bridge), handle_(handle), target_(std::move(target)) {}
    ~TorchDriver() override { bridge_.close(handle_); }

    std::string target() const override { return target_; }

    void compute(const System& system, dpaot_results& results, Warnings& warnings) override {
        system_ = &system;
        check_units(shortest_, warnings);
        AtomResults output;
        const char* failure = bridge_.run(handle_, {system.list.exchange ? exchange : nullptr, this}, results.atom_virial, &output);
        if (const int64_t fit = output.centers_that_fit; fit > 0)
            throw Error(DPAOT_FAILED, "out of memory with ", n_centers_, " atoms in this process. About ", fit,
                        " would fit: use fewer, or share these among ", (int64_t(n_centers_) + fit - 1) / fit,
                        " MPI ranks that each have this much memory");
        check(failure);
        std::istringstream lines(output.warning);
        for (std::string line; std::getline(lines, line);) warnings.once(kind_of(line), line);
        store(output, results);
    }

protected:
    void number_centers(const System& system) {
        number_.assign(size_t(system.atoms.count), -1);
        atoms_.clear();
        types_.clear();
        for (int32_t k = 0; k < system.list.n_centers; ++k)
            if (system.atoms.types[system.list.centers[k]] >= 0) number_of(system, system.list.centers[k]);
        n_centers_ = atoms_.size();
    }

    int32_t number_of(const System& system, int32_t atom) {
        if (number_[size_t(atom)] < 0) {
            number_[size_t(atom)] = int32_t(atoms_.size());
            atoms_.push_back(atom);
            types_.push_back(system.atoms.types[atom]);
        }
        return number_[size_t(atom)];
    }

    void collect_parameters(const System& system) {
        parameters_.clear();
        for (size_t k = 0; k < n_centers_; ++k)
            for (int p = 0; p < info_.n_parameters(); ++p) parameters_.push_back(system.parameter(info_, atoms_[k], p));
    }

    static void check(const char* message) {
        if (message) throw Error(DPAOT_FAILED, "the program failed in libtorch: ", message);
    }

    const ModelInfo info_;
    const TorchBridge& bridge_;
    void* const handle_;
    Array<int32_t> number_, atoms_;  // by the driver's index, and the reverse
    Array<int64_t> types_;
    Array<double> parameters_;
    size_t n_centers_ = 0;
    double shortest_ = 0;  // of the edges

private:
    void store(const AtomResults& output, dpaot_results& results) const {
        const auto scatter = [&](const double* rows, size_t count, size_t width, double* to) {
            for (size_t k = 0; to && k < count; ++k) std::copy_n(rows + k * width, width, to + size_t(atoms_[k]) * width);
        };
        if (info_.tensor_size) return scatter(output.rows, n_centers_, size_t(info_.tensor_size), results.atom_tensor);
        results.energy = std::accumulate(output.rows, output.rows + n_centers_, 0.0);
        scatter(output.rows, n_centers_, 1, results.atom_energy);
        scatter(output.forces, atoms_.size(), 3, results.forces);
        scatter(output.atom_virial, atoms_.size(), 9, results.atom_virial);
        if (results.virial) std::copy_n(output.virial, 9, results.virial);
    }

    // Translates between the program's numbering of atoms and the driver's, around the driver's communication.
    static void exchange(void* context, bool outwards, const double* from, double* to, int64_t columns) {
        TorchDriver& self = *static_cast<TorchDriver*>(context);
        const dpaot_exchange& driver = *self.system_->list.exchange;
        const size_t width = size_t(columns), n_atoms = self.atoms_.size();
        self.rows_.assign(size_t(self.system_->atoms.count) * width, 0.0);
        const auto row = [&](size_t k) { return self.rows_.data() + size_t(self.atoms_[k]) * width; };
        for (size_t k = 0; k < (outwards ? self.n_centers_ : n_atoms); ++k) std::copy_n(from + k * width, width, row(k));
        (outwards ? driver.forward : driver.reverse)(driver.context, self.rows_.data(), int32_t(columns));
        for (size_t k = 0; k < (outwards ? n_atoms : self.n_centers_); ++k) std::copy_n(row(k), width, to + k * width);
    }

    const std::string target_;
    Array<double> rows_;
    const System* system_ = nullptr;
};

// For a CPU: the engine finds the edges.
class HostDriver : public TorchDriver {
public:
    using TorchDriver::TorchDriver;

    void prepare(const System& system) override {
        number_centers(system);
        collect_parameters(system);
        center_.clear(), neighbor_.clear(), vec_.clear();
        shortest_ = HUGE_VAL;
        const double* positions = system.atoms.positions;
        for (size_t k = 0; k < n_centers_; ++k) {
            const int32_t i = atoms_[k];
            grow(found_, size_t(system.list.counts[i]) + 1);
            const int count = system.neighbors_within(i, info_.cutoff, found_.data());
            shortest_ = std::min(shortest_, std::sqrt(system.refuse_coincident(i, found_.data(), count)));
            for (size_t n = 0; n < size_t(count); ++n) {
                center_.push_back(int64_t(k));
                neighbor_.push_back(number_of(system, system.owner_of(found_[n])));
                for (size_t a = 0; a < 3; ++a)
                    vec_.push_back(positions[3 * size_t(found_[n]) + a] - positions[3 * size_t(i) + a]);
            }
        }
        const EdgeArrays edges{int64_t(atoms_.size()), int64_t(n_centers_), int64_t(center_.size()), info_.n_parameters(),
                               types_.data(), center_.data(), neighbor_.data(), vec_.data(), parameters_.data()};
        check(bridge_.set_edges(handle_, &edges));
    }

private:
    Array<int32_t> found_;
    Array<int64_t> center_, neighbor_;
    Array<double> vec_;
};

// For a GPU: the list stays there until it changes. Each step sends positions, and fetches rows for the atoms.
class ResidentDriver : public TorchDriver {
public:
    using TorchDriver::TorchDriver;

    void prepare(const System& system) override {
        const int32_t *types = system.atoms.types, *end = types + system.atoms.count;
        if (!revision_ || revision_ != system.list.revision || !std::equal(types, end, listed_types_.begin(), listed_types_.end())) {
            revision_ = 0;
            send_list(system);
            listed_types_.assign(types, end);
            revision_ = system.list.revision;
        }
        collect_parameters(system);
        check(bridge_.find_edges(handle_, system.atoms.positions, parameters_.data(), with_rounding(info_.cutoff), &shortest_));
        for (size_t k = 0; shortest_ < coincident_below && k < n_centers_; ++k) {  // to name the atoms
            std::vector<int32_t> found(size_t(system.list.counts[atoms_[k]]) + 1);
            system.refuse_coincident(atoms_[k], found.data(), system.neighbors_within(atoms_[k], info_.cutoff, found.data()));
        }
    }

private:
    void send_list(const System& system) {
        number_centers(system);
        std::vector<int32_t> counts, to;
        std::vector<int64_t> owner_number(size_t(system.atoms.count), -1);
        for (size_t k = 0; k < n_centers_; ++k) {
            const int32_t i = atoms_[k];
            const size_t before = to.size();
            for (int32_t n = 0; n < system.list.counts[i]; ++n) {
                const int32_t j = system.list.neighbors[i][n] & ~system.list.flag_bits;
                if (uint32_t(j) >= uint32_t(system.atoms.count)) system.refuse_index(j);
                if (system.atoms.types[j] < 0) continue;
                to.push_back(j);
                if (owner_number[size_t(j)] < 0) owner_number[size_t(j)] = number_of(system, system.owner_of(j));
            }
            counts.push_back(int32_t(to.size() - before));
        }
        const ListArrays list{system.atoms.count, int64_t(atoms_.size()), int64_t(n_centers_), int64_t(to.size()),
                              info_.n_parameters(), types_.data(), owner_number.data(), atoms_.data(), counts.data(), to.data()};
        check(bridge_.set_list(handle_, &list));
    }

    int64_t revision_ = 0;
    std::vector<int32_t> listed_types_;
};

}  // namespace dpaot
