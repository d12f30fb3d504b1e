// Opens the programs that run in libtorch.
#pragma once

#include <memory>

#include "../../driver/evaluator.h"
#include "../../io/archive.h"
#include "../../io/manifest.h"

namespace dpaot {

// Throws DPAOT_UNAVAILABLE, before any of the program's code is loaded, if it cannot run with this torch.
std::unique_ptr<Evaluator> open_in_torch(const ModelInfo& info, Archive& archive, const ProgramEntry& entry,
                                         const std::string& device, const char* python, int threads);

}  // namespace dpaot
