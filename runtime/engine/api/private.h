// What dpaot's Python and its LAMMPS plugin call, beyond the C interface. It may change in any release.
#pragma once

#include "../../include/dpaot.h"
#include "../driver/arrays.h"

extern "C" {

// Takes a question as JSON, and gives the answer as JSON, valid until this thread asks again. See questions.cpp.
DPAOT_API dpaot_status dpaot_private_ask(const char* question, const char** answer);

// A callback takes one struct, with the question and room for the answer. runtime/backends/callback.py says why.
struct dpaot_private_block {
    dpaot::EdgeArrays edges;
    dpaot::Returned returned;  // its `count` stays below 0 if the program fails
};

// A model whose program runs in the caller. `model_json` is the `model` section of a manifest.
typedef void (*dpaot_private_run)(dpaot_private_block* block);
DPAOT_API dpaot_status dpaot_private_open(const char* model_json, dpaot_private_run run, int64_t block_edges,
                                          dpaot_model** model);

// The extrapolation grade of an artefact, as a model whose one output it is.
DPAOT_API dpaot_status dpaot_private_open_grade(const char* path, int32_t threads, dpaot_model** grade);

// Several models on several frames. Each frame has an entry in `inputs` for each input of the models, and in `outputs`
// for each output of each model. Messages count the frames from `first_frame`, and name none if that is negative.
DPAOT_API dpaot_status dpaot_private_compute(dpaot_model* const* models, int32_t count, const dpaot_atoms* frames,
                                             int32_t n_frames, int64_t first_frame, const double* const* inputs,
                                             double* const* outputs);

// As dpaot_compute_committee, with the further inputs of dpaot_compute_named.
// `magnetic_forces` is null, or has an array or null for each model.
DPAOT_API dpaot_status dpaot_private_compute_with_inputs(dpaot_model* const* models, int32_t count,
                                                         const dpaot_atoms* atoms, const dpaot_input* inputs,
                                                         dpaot_results* results, double* const* magnetic_forces);

// Refuses models that cannot be evaluated together.
DPAOT_API dpaot_status dpaot_private_check_committee(dpaot_model* const* models, int32_t count);

// Lets a model in float32 exchange its rows in that precision, wherever it would call a dpaot_exchange.
DPAOT_API void dpaot_private_exchange_floats(dpaot_model* model, dpaot::ExchangeFloats exchange);

// Adds each line to the warnings of the model, unless it has had one of that kind.
DPAOT_API dpaot_status dpaot_private_warn(dpaot_model* model, const char* lines);

// Lets the model give again the warnings that it has given.
DPAOT_API void dpaot_private_forget_warnings(dpaot_model* model);

// Adds a warning if the model was not trained on some of these types.
DPAOT_API dpaot_status dpaot_private_warn_of_unseen(dpaot_model* model, const int32_t* types, int64_t count);

// Checks the cell, and the positions if there are any.
DPAOT_API dpaot_status dpaot_private_check(const dpaot_atoms* atoms, double cutoff);

// All edges of a frame, with the atoms numbered as they are given.
DPAOT_API dpaot_status dpaot_private_find_edges(const dpaot_atoms* atoms, double cutoff, dpaot::EdgeArrays** edges);
DPAOT_API void dpaot_private_free_edges(dpaot::EdgeArrays* edges);

// See driver/out_of_memory.h.
struct dpaot_private_trial {
    int64_t n_centers;
    bool has_run;
};
typedef void (*dpaot_private_try)(dpaot_private_trial* trial);
DPAOT_API int64_t dpaot_private_centers_that_fit(const char* message, int64_t n_centers, dpaot_private_try attempt);

// The deviation of a committee. For each item of `values` [n_items, n_models, width], it gives the root mean square
// distance of the models from an origin. `origins` [n_items, width] is read if `has_origins`, and else gets the means.
DPAOT_API void dpaot_private_spread(const double* values, int64_t n_items, int64_t n_models, int64_t width,
                                    int32_t has_origins, double* origins, double* spreads);
}
