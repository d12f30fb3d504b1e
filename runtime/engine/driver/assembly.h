// From what a program returns to the caller's outputs.
#pragma once

#include "program.h"
#include "task.h"

namespace dpaot {

// sum[a, b] -= share g[a] v[b], with g = dU/dvec.
inline void add_virial(double* sum, const double g[3], const double v[3], double share = 1) {
    for (int a = 0; a < 3; ++a)
        for (int b = 0; b < 3; ++b)
            sum[3 * a + b] -= share * g[a] * v[b];
}

// The edge v from atom i to atom j. `center_share` of its virial goes to i, and the rest to j.
inline void add_edge(const EnergyArrays& arrays, size_t i, size_t j, const double g[3], const double v[3],
                     double center_share) {
    for (size_t a = 0; a < 3; ++a) {
        arrays.forces[3 * i + a] += g[a];
        arrays.forces[3 * j + a] -= g[a];
    }
    if (arrays.virial) add_virial(arrays.virial, g, v);
    if (arrays.atom_virial) {
        add_virial(arrays.atom_virial + 9 * i, g, v, center_share);
        add_virial(arrays.atom_virial + 9 * j, g, v, 1 - center_share);
    }
}

// For a GPU, which has summed the edges of atom i itself.
inline void add_atom(const EnergyArrays& arrays, size_t i, const double force[3], const double virial[9]) {
    for (size_t a = 0; a < 3; ++a)
        arrays.forces[3 * i + a] += force[a];
    for (size_t a = 0; a < 9; ++a) {
        if (arrays.virial) arrays.virial[a] += virial[a];
        if (arrays.atom_virial) arrays.atom_virial[9 * i + a] += virial[a];
    }
}

// Where the results of an atom go.
struct Destination {
    const Task* task;
    size_t atom;
};

// Stores the outputs that have a row for each centre, and adds those rows to their sums.
inline void store_rows(const ModelInfo& info, const Returned& returned, const Destination* centers, size_t n_centers) {
    for (size_t k = 0; k < info.outputs.size(); ++k) {
        const Quantity& output = info.outputs[k];
        if (output.is_assembled) continue;
        const size_t width = size_t(output.width);
        const double* rows = values_of(returned, output.per_atom ? output.name : output.sum_of, n_centers * width);
        for (size_t c = 0; c < n_centers; ++c) {
            double* array = centers[c].task->outputs[k];
            if (!array) continue;
            double* row = array + (output.per_atom ? centers[c].atom * width : 0);
            for (size_t a = 0; a < width; ++a)
                row[a] += rows[c * width + a];
        }
    }
}

}  // namespace dpaot
