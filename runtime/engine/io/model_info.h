// What a model declares: the `model` section of a manifest. docs/artefact.md describes its keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "json.h"

namespace dpaot {

// An input or an output of a model; see runtime/declarations.py.
struct Quantity {
    std::string name;
    int width = 0;
    bool per_atom = false;
    std::optional<std::vector<double>> default_value;  // of an input
    std::vector<std::pair<int, int>> ranges;           // of the whole numbers in each column of an input; or none
    std::string sum_of;
    std::string derivative_of;
    bool is_assembled = false;    // from dU/dvec: forces and virials
    std::vector<bool> mean_over;  // by type, if this sum is divided by the number of atoms of those types

    // Whether a program returns it, with a row for each centre.
    bool is_returned() const { return sum_of.empty() && !is_assembled; }
    size_t size(size_t n_atoms) const { return size_t(width) * (per_atom ? n_atoms : 1); }
};

// The engine reads the cap of the first list, which holds the model's edges.
struct NeighborList {
    std::vector<int> cap;  // none, one number for all types, or one for each
    int total_cap = 0;
    std::string cap_key;  // its name in the model's input
};

// Of a spin model with virtual atoms; see driver/points.h.
struct Partners {
    std::vector<double> scales;     // by type, Angstrom per Bohr magneton; 0 if it is not magnetic
    bool has_placeholders = false;  // such a type has partners too
};

struct ModelInfo {
    std::vector<std::string> type_names;
    double cutoff = 0;
    double center_share = 0;
    double least_distance = 0;  // where its pair tables start
    int halo_width = 0;
    std::vector<size_t> unseen_types;  // its training data lacked them
    std::vector<bool> is_magnetic;     // by type, in a spin model
    std::vector<Quantity> inputs, outputs;
    NeighborList edges;
    std::optional<Partners> partners;

    // What its programs compute: the same, or with partners an energy model of twice as many types that takes no spins.
    ModelInfo of_programs() const;
    int n_types() const { return int(type_names.size()); }
    int n_parameters() const;                              // the widths of all inputs together
    const Quantity* input(const std::string& name) const;  // null if there is none
    const Quantity* output(const std::string& name) const;
    size_t position_of_output(const std::string& name) const { return size_t(output(name) - outputs.data()); }
    bool is_plain_energy() const;  // it has the energy and what follows from it, and no other output

    // The names of what a program returns, in order. Only programs for a GPU return the last ones.
    std::vector<std::string> returned() const;
};

// The `model` section with all its declarations, which the first artefacts of format 1 only implied.
Json with_declarations(Json model);
ModelInfo read_info(const Json& model);

}  // namespace dpaot
