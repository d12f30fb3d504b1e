// Opens the programs that run in libtorch.
#pragma once

#include "../../io/archive.h"
#include "../../io/json.h"
#include "../../driver/program.h"

namespace dpaot {

// Throws DPAOT_UNAVAILABLE, before any of the program's code is loaded, if it cannot run on that device.
std::unique_ptr<Program> open_in_torch(const ModelInfo& info, Archive& archive, const Json& entry, const std::string& device,
                                       const char* python, int threads);

}  // namespace dpaot
