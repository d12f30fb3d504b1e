// A spin model with virtual atoms is an energy model of points: the atoms, and for each a partner that its spin places.
// This turns a frame into those points, and their results into the frame's.
#pragma once

#include "../array.h"
#include "task.h"

namespace dpaot {

// How much farther than the cutoff atoms interact, in Angstrom per Bohr magneton.
double reach_per_moment(const ModelInfo& info);

// With A atoms, point A + i is the partner of atom i. That of an atom which is not magnetic is hidden, or
// is a placeholder: it lies on its atom, and only takes a place under the cap of an imported model.
class Points {
public:
    // The atoms and their list must have been checked. `inputs` are those that the model declares.
    Points(const ModelInfo& info, const dpaot_atoms& atoms, const double* const* inputs,
           ExchangeFloats exchange_floats);
    Points(const Points&) = delete;

    const dpaot_atoms& as_atoms() const { return points_; }
    const double* const* inputs() const { return input_arrays_.data(); }
    ExchangeFloats exchange_floats() const;

    // Marks the partners in a system of these points. Unless they pass messages, they are no centres.
    System marked(System system, bool passes_messages);

    // Arrays for the outputs of a further model, of which the caller wants `wanted`.
    double* const* outputs_for(const ModelInfo& info, double* const* wanted);
    // From those of that model to the caller's.
    void fold(const ModelInfo& info, size_t model) const;

private:
    struct Outputs {
        std::vector<double*> wanted, arrays;
        std::vector<std::vector<double>> rows;
    };

    void place(const ModelInfo& info, const double* spins);
    void extend_inputs(const ModelInfo& info, const double* const* inputs);
    void extend_list(const dpaot_neighbors& list);
    void extend_rows(const dpaot_neighbors& list);
    void extend_exchange(const dpaot_exchange& exchange);

    const dpaot_atoms atoms_;
    const size_t n_;  // of the atoms
    const Partners& partners_;
    const ExchangeFloats exchange_floats_;

    dpaot_atoms points_;
    std::vector<double> positions_, shifts_;  // the second leads from each atom to its partner
    std::vector<int32_t> types_, ids_;
    std::vector<std::vector<double>> input_rows_;
    std::vector<const double*> input_arrays_;

    dpaot_neighbors list_{};
    dpaot_exchange exchange_{};
    std::vector<int32_t> centers_, real_centers_, counts_;
    Array<int32_t> entries_;
    std::vector<const int32_t*> rows_;

    std::vector<Outputs> outputs_;  // by model
};

}  // namespace dpaot
