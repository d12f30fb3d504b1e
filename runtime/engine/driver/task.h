// One frame for one model: its atoms and neighbours, its inputs, and where its outputs go.
#pragma once

#include "../io/model_info.h"
#include "../neighbors/system.h"

namespace dpaot {

// For a caller who has left out this input.
Error missing(const Quantity& input);

// The model's inputs, as one row of numbers for each centre.
class Inputs {
public:
    void append(const Quantity& input, const double* values) {
        for (int k = 0; k < input.width; ++k)
            columns_.push_back({values + k, input.per_atom ? size_t(input.width) : 0});
    }

    double at(int atom, int column) const {
        const Column& own = columns_[size_t(column)];
        return own.values[size_t(atom) * own.stride];
    }

private:
    struct Column {
        const double* values;
        size_t stride;
    };
    std::vector<Column> columns_;
};

// Of an energy model. `total` and `forces` are always there, and the others if they are wanted.
struct EnergyArrays {
    double* total = nullptr;
    double* forces = nullptr;
    double* virial = nullptr;
    double* atom_energy = nullptr;
    double* atom_virial = nullptr;
};

struct Task {
    // given: the caller's atoms. inputs, outputs: an array or null for each that the model declares, in that order.
    // It checks the inputs, and sets the outputs to zero.
    Task(const ModelInfo& info, const dpaot_atoms& given, const System& system, const double* const* inputs,
         double* const* outputs);
    Task(const Task&) = delete;

    // Once the evaluator has finished: it takes the means, and refuses what is not finite.
    void complete(const ModelInfo& info) const;

    const dpaot_atoms given;
    const System system;  // the engine's own list serves the next frame once this one has been added
    Inputs inputs;
    std::vector<double*> outputs;
    EnergyArrays energy;

private:
    std::vector<size_t> n_averaged_;  // by output: the centres that a mean is taken over
    std::vector<double> unwanted_forces_;
    double unwanted_energy_ = 0;
};

}  // namespace dpaot
