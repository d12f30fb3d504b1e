// What the blocks of all fused programs do around their descriptor and their net.
#pragma once

#include "block_edges.h"

namespace dpaot {

// What blocks have met in one call, for its warnings.
struct Findings {
    double least_squared = HUGE_VAL;  // of the distances
    bool has_close_pair = false;      // one that counts is shorter than the model's reach
};

// The list is the one thing that comes from memory, and the centres of a block may lie apart in it.
inline void prefetch_list(const System& system, int32_t i) {
    for (int32_t k = 0; k < system.list.counts[i]; k += 16)
        __builtin_prefetch(system.list.neighbors[i] + k);
}

// Writes [fparam, aparam] to rows of a panel, normalised.
template <class Real, class Model>
void write_parameters(const Model& model, const Inputs& inputs, const BlockAtom* atoms, int count, size_t block,
                      Real* rows) {
    for (size_t p = 0; p < model.parameter_shift.size(); ++p) {
        Real* row = rows + p * block;
        std::fill_n(row, block, Real(0));
        for (int k = 0; k < count; ++k)
            row[k] = Real((inputs.at(atoms[k].index, int(p)) - model.parameter_shift[p]) * model.parameter_scale[p]);
    }
}

inline void commit_energy(const EnergyArrays& results, const BlockAtom& atom) {
    *results.total += atom.energy;
    if (results.atom_energy) results.atom_energy[atom.index] = atom.energy;
}

inline void commit_virial(const EnergyArrays& results, const double virial[9]) {
    for (int k = 0; results.virial && k < 9; ++k)
        results.virial[k] += virial[k];
}

}  // namespace dpaot
