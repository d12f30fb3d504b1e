// The models of a pair style or a compute, and what both need to run them on LAMMPS's atoms.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "dpaot.h"
#include "pointers.h"

namespace LAMMPS_NS {
class NeighList;
}

namespace dpaot_lammps {

using namespace LAMMPS_NS;

// Rows of numbers for each atom, on their way between owners and ghosts.
class GhostRows {
public:
    std::function<void(bool forward)> communicate;  // has LAMMPS call the four functions below

    template <class Real>
    void exchange(bool forward, Real* rows, int width) {
        rows_ = reinterpret_cast<char*>(rows);
        size_ = size_t(width) * sizeof(Real);
        add_ = add<Real>;
        communicate(forward);
    }

    int pack_owners(int n, const int* atoms, double* buffer) const {
        for (int k = 0; k < n; ++k)
            std::memcpy(in(buffer, k), row(atoms[k]), size_);
        return length(n);
    }
    void set_ghosts(int n, int first, double* buffer) { std::copy(in(buffer, 0), in(buffer, n), row(first)); }

    int pack_ghosts(int n, int first, double* buffer) const {
        std::copy(row(first), row(first + n), in(buffer, 0));
        return length(n);
    }
    void add_to_owners(int n, const int* atoms, double* buffer) {
        for (int k = 0; k < n; ++k)
            add_(in(buffer, k), row(atoms[k]), size_);
    }

private:
    template <class Real>
    static void add(const char* from, char* to, size_t size) {
        for (size_t at = 0; at < size; at += sizeof(Real)) {
            Real term;
            std::memcpy(&term, from + at, sizeof term);
            *reinterpret_cast<Real*>(to + at) += term;
        }
    }

    // LAMMPS moves doubles, of which each may hold two floats.
    int length(int n_rows) const { return int((size_t(n_rows) * size_ + sizeof(double) - 1) / sizeof(double)); }
    char* in(double* buffer, int k) const { return reinterpret_cast<char*>(buffer) + size_t(k) * size_; }
    char* row(int atom) const { return rows_ + size_t(atom) * size_; }

    char* rows_ = nullptr;
    size_t size_ = 0;  // of a row, in bytes
    void (*add_)(const char* from, char* to, size_t size) = nullptr;
};

// Gives a Pair or a Compute the hooks by which LAMMPS moves `rows`.
template <class Style>
class Communicating : public Style {
public:
    template <class... Arguments>
    explicit Communicating(Arguments... arguments) : Style(arguments...) {
        // LAMMPS makes room for the widest rows that the style has declared, and takes narrower ones too.
        rows.communicate = [this](bool forward) {
            forward ? this->comm->forward_comm(this) : this->comm->reverse_comm(this);
        };
    }
    int pack_forward_comm(int n, int* atoms, double* buffer, int, int*) override {
        return rows.pack_owners(n, atoms, buffer);
    }
    void unpack_forward_comm(int n, int first, double* buffer) override { rows.set_ghosts(n, first, buffer); }
    int pack_reverse_comm(int n, int first, double* buffer) override { return rows.pack_ghosts(n, first, buffer); }
    void unpack_reverse_comm(int n, int* atoms, double* buffer) override { rows.add_to_owners(n, atoms, buffer); }

protected:
    GhostRows rows;
};

// What the models see of this rank's atoms and ghosts.
struct Configuration {
    const std::vector<int32_t>& model_type;  // by LAMMPS type; -1 hides it
    const double* positions;                 // [atoms, 3] in LAMMPS's units
    const double* fparam = nullptr;
    const double* aparam = nullptr;
};

class Models : protected Pointers {
public:
    // `style` starts each message.
    Models(LAMMPS* lmp, std::string style, const std::vector<std::string>& files, GhostRows& rows,
           const std::string& backend = "auto", const std::string& device = "auto");

    int count() const { return int(handles_.size()); }
    const dpaot_info& info(int k = 0) const { return *dpaot_model_info(handles_[size_t(k)]); }
    int halo_width() const;
    double cutoff() const;  // the longest, in LAMMPS's units

    // The charge and the multiplicity of the system, for all later calls.
    void set_charge_spin(const std::vector<double>& values);

    // `n` models, from number `first` on: for the atoms of `list`, or for atoms as the engine takes them.
    // Here and below, a null list stands for all atoms of this rank, whose neighbours the engine finds.
    void compute(int first, int n, const Configuration& configuration, const NeighList* list, dpaot_results* results);
    void compute(int first, int n, const dpaot_atoms& atoms, dpaot_results* results);

    // The first model. It returns its new warnings, and they stay new until they are passed to `warn`.
    std::vector<std::string> compute_quietly(const Configuration& configuration, const NeighList* list,
                                             dpaot_results& results);

    // The first model's extrapolation grade. The result goes by atom, and holds at least for `wanted`.
    bool has_grade() const;
    void require_grade() const;
    std::vector<double> grades(const Configuration& configuration, const NeighList* list,
                               const std::vector<int32_t>& wanted);
    std::vector<double> grades(const dpaot_atoms& atoms);

    std::vector<int32_t> centers_of(const NeighList* list) const;

    // Warns of pairs of visible atoms that the list leaves out.
    void check_list(const std::vector<int32_t>& types, const NeighList* list);

    // For all ranks at once.
    [[noreturn]] void fail(const std::string& message) const;
    void warn(const std::string& message);  // once, whatever its figures

    double angstrom() const;  // in LAMMPS's units
    double electronvolt() const;

private:
    void require_one_program(const std::string& file, const dpaot_info& info) const;
    void warn_once(const std::string& kind, const std::string& message);
    dpaot_atoms for_engine(const Configuration& configuration, const NeighList* list);
    std::array<dpaot_input, 2> further_inputs() const;
    void settle(dpaot_status status, const std::string& file = "");
    std::vector<std::string> new_warnings(dpaot_status status, const std::string& file = "");
    std::string message_of(int rank, const char* text) const;
    bool drops_bonded_pairs(const std::vector<int32_t>& types) const;

    const std::string style_;
    GhostRows& rows_;
    std::vector<std::unique_ptr<dpaot_model, void (*)(dpaot_model*)>> owned_;
    std::vector<dpaot_model*> handles_;
    std::set<std::string> warned_;
    int64_t revision_ = 0, builds_seen_ = -1;  // of the neighbour list
    std::vector<double> charge_spin_;

    // What the result of `for_engine` points to.
    std::vector<int32_t> atom_types_, own_atoms_;
    std::vector<double> positions_;
    dpaot_exchange exchange_{};
    dpaot_neighbors neighbors_{};
};

}  // namespace dpaot_lammps
