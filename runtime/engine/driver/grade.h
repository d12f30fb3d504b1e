// The extrapolation grade of an artefact, as a model of its own whose one output is the grade of each atom.
#pragma once

#include "../io/archive.h"
#include "../io/manifest.h"
#include "model.h"

namespace dpaot {

constexpr const char* grade_name = "extrapolation";

// Null if the artefact has none. It keeps its bytes, so the file may change afterwards. `path` is for messages.
std::unique_ptr<dpaot_model> open_grade(const Manifest& manifest, Archive& archive, const std::string& path,
                                        int threads);

// For a caller who asks for the grade of a model that has none.
Error no_grade(const ModelInfo& info);

}  // namespace dpaot
