// What an artefact says about its model and its programs. docs/artefact.md describes the format.
#pragma once

#include <map>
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
    bool is_assembled = false;  // from dU/dvec: forces and virials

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

struct ModelInfo {
    std::vector<std::string> type_names;
    double cutoff = 0;
    double center_share = 0;
    double least_distance = 0;  // where its pair tables start
    int halo_width = 0;
    std::vector<size_t> unseen_types;  // its training data lacked them
    std::vector<Quantity> inputs, outputs;
    NeighborList edges;

    int n_types() const { return int(type_names.size()); }
    int n_parameters() const;                              // the widths of all inputs together
    const Quantity* input(const std::string& name) const;  // null if there is none
    const Quantity* output(const std::string& name) const;
    bool is_plain_energy() const;  // it has the energy and what follows from it, and no other output

    // The names of what a program returns, in order. Only programs for a GPU return the last ones.
    std::vector<std::string> returned() const;
};

struct ProgramEntry {
    explicit ProgramEntry(const Json& entry);
    const std::string& member(const std::string& role) const;

    std::string kind, device, target, precision;
    std::map<std::string, std::string> members;  // role -> name in the zip

    // What it requires. Empty or 0 means anything.
    std::string machine, torch;
    std::vector<std::string> cpu_flags;
    int capability = 0;
};

// The `model` section with all its declarations, which the first artefacts of format 1 only implied.
Json with_declarations(Json model);
ModelInfo read_info(const Json& model);

struct Manifest {
    // `path` is for messages.
    Manifest(const std::string& text, const std::string& path);

    Json model;
    ModelInfo info;
    std::vector<ProgramEntry> programs;
    std::optional<ProgramEntry> grade;  // the native program of the extrapolation grade
};

}  // namespace dpaot
