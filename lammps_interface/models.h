// The models of a pair style or a compute, and what both need to run them on LAMMPS's atoms.
#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "dpaot.h"
#include "ghost_rows.h"
#include "pointers.h"

namespace LAMMPS_NS {
class NeighList;
}

namespace dpaot_lammps {

using namespace LAMMPS_NS;

// What the models see of this rank's atoms and ghosts.
struct Configuration {
    const std::vector<int32_t>& model_type;  // by LAMMPS type; -1 hides it
    const double* positions;                 // [atoms, 3] in LAMMPS's units
    const double* fparam = nullptr;
    const double* aparam = nullptr;
    const double* spins = nullptr;  // [atoms, 3] in Bohr magnetons
};

struct Results : dpaot_results {
    double* force_mag;  // [atoms, 3] in eV per Bohr magneton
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

    bool gives_energy(int k) const;
    bool takes_spins() const;
    std::vector<double> spins() const;  // of this rank's atoms and ghosts; none if the models take none

    // The charge and the multiplicity of the system, for all later calls.
    void set_charge_spin(const std::vector<double>& values);

    // `n` models, from number `first` on: for the atoms of `list`, or for atoms as the engine takes them.
    // Here and below, a null list stands for all atoms of this rank, whose neighbours the engine finds.
    void compute(int first, int n, const Configuration& configuration, const NeighList* list, Results* results);
    void compute(int first, int n, const dpaot_atoms& atoms, const double* spins, Results* results);

    // The first model. It returns its new warnings, and they stay new until they are passed to `warn`.
    std::vector<std::string> compute_quietly(const Configuration& configuration, const NeighList* list,
                                             Results& results);

    // The first model's extrapolation grade. The result goes by atom, and holds at least for `wanted`.
    bool has_grade() const;
    void require_grade() const;
    std::vector<double> grades(const Configuration& configuration, const NeighList* list,
                               const std::vector<int32_t>& wanted);
    std::vector<double> grades(const dpaot_atoms& atoms, const double* spins);

    std::vector<int32_t> centers_of(const NeighList* list) const;

    // Whether neigh_modify hides pairs. Monte Carlo fixes try a deletion by excluding a group of their own.
    bool has_exclusions(bool with_monte_carlo) const;
    // Warns of pairs of visible atoms that the list leaves out.
    void check_list(const std::vector<int32_t>& types, const NeighList* list);

    const std::string& style() const { return style_; }

    // For all ranks at once.
    [[noreturn]] void fail(const std::string& message) const;
    void warn(const std::string& message);  // once, whatever its figures

    double angstrom() const;  // in LAMMPS's units
    double electronvolt() const;

private:
    void require_one_program(const std::string& file, const dpaot_info& info) const;
    void warn_once(const std::string& kind, const std::string& message);
    dpaot_atoms for_engine(const Configuration& configuration, const NeighList* list);
    std::vector<dpaot_input> further_inputs(const double* spins) const;
    dpaot_status run(int first, int n, const dpaot_atoms& atoms, const double* spins, Results* results);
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
