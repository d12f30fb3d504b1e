// Reads a native program. It checks every index and size, so that no file can make an instruction leave its memory.
#pragma once

#include "../../io/model_info.h"
#include "../../io/named_arrays.h"
#include "plan.h"

namespace dpaot::native {

template <class Real>
void read_plan(const Json& text, const NamedArrays& arrays, const ModelInfo& info, const lanes::Kernels<Real>& kernels,
               Plan<Real>& plan);

}  // namespace dpaot::native
