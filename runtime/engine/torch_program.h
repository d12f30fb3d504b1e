// The aoti program, run through the bridge to libtorch.
#pragma once

#include "archive.h"
#include "json.h"
#include "program.h"

namespace dpaot {

// Throws DPAOT_UNAVAILABLE, before any of the program's code is loaded, if it cannot run here.
std::unique_ptr<Program> open_aoti(const ModelInfo& info, Archive& archive, const Json& entry, const char* python,
                                   int threads);

}  // namespace dpaot
