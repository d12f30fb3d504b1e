// The native program: any model, as data that the engine interprets.
#pragma once

#include <memory>

#include "../../driver/evaluator.h"

namespace dpaot {

std::unique_ptr<Evaluator> open_native(const ModelInfo& info, const std::string& precision, const std::string& plan,
                                       std::string arrays, int threads);

}  // namespace dpaot
