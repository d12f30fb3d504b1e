// The `fused` program: tables and packed nets, run by the engine's own kernels.
#pragma once

#include <memory>

#include "../../driver/evaluator.h"

namespace dpaot {

std::unique_ptr<Evaluator> open_fused(const ModelInfo& info, const std::string& precision, std::string tables,
                                      int threads);

}  // namespace dpaot
