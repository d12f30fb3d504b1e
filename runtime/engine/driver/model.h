// An open model: what stands behind the handle of the C interface.
#pragma once

#include <memory>

#include "../neighbors/cell_list.h"
#include "../neighbors/domain_list.h"
#include "../neighbors/pruned_list.h"
#include "evaluator.h"
#include "unseen.h"

struct dpaot_model {
    void set_info(const dpaot::ModelInfo& own) {
        info = own;
        program_info = own.of_programs();
    }

    dpaot::ModelInfo info;          // as callers see it
    dpaot::ModelInfo program_info;  // as the evaluator does
    std::unique_ptr<dpaot::Evaluator> evaluator;
    std::string backend, precision, target, device;
    dpaot::Warnings warnings;
    dpaot::UnseenTypes unseen;
    std::unique_ptr<dpaot_model> grade;  // see grade.h; or null

    dpaot::CellList cells;
    dpaot::CellList committee_cells;  // for a longer cutoff than its own, so that calls in turn keep both lists
    dpaot::DomainList domain;
    dpaot::PrunedList pruned;
    std::vector<int32_t> owners;  // of the atoms of a list whose ghosts are all periodic images
    dpaot::ExchangeFloats exchange_floats = nullptr;

    // The same facts for C. They point into the members above.
    std::vector<const char*> type_names;
    std::vector<dpaot_quantity> inputs, outputs;
    dpaot_info summary;
};

namespace dpaot {

// Opens any model file with the fastest of its programs that can run here.
std::unique_ptr<dpaot_model> open_model(const std::string& path, const dpaot_options& options);

}  // namespace dpaot
