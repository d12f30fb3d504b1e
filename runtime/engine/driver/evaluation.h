// One call of the driver: one or more models on one or more frames, whose neighbours are found once.
#pragma once

#include <deque>

#include "model.h"
#include "points.h"

namespace dpaot {

struct Request {
    dpaot_atoms atoms;
    const double* const* inputs;  // an array or null for each input that the models declare
    double* const* outputs;       // the same for the outputs of each model in turn
};

class Evaluation {
public:
    // A fault in the input names its frame, counting from `first_frame`, unless that is negative.
    Evaluation(dpaot_model* const* models, size_t count, int64_t first_frame = -1);

    // Does all that can fail for one domain alone.
    void add(const Request& request);
    // Completes one model's outputs. Domains exchange rows only here.
    void finish(size_t model);

private:
    template <class Body>
    void naming_frame(size_t k, Body body) const;
    void check(const dpaot_atoms& given) const;
    System shared_system(const dpaot_atoms& given, Points* points);

    const std::vector<dpaot_model*> models_;
    const int64_t first_frame_;
    std::vector<std::deque<Task>> tasks_;  // by model and frame
    std::deque<Points> points_;            // by frame, if the models have partners
    bool passes_messages_ = false;
};

// Refuses types and positions that no model could take.
void check_atoms(const dpaot_atoms& atoms, int n_types);
void check_committee(dpaot_model* const* models, size_t count);
void require_pointers(bool present);

}  // namespace dpaot
