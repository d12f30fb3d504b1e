// How much memory is left.
#pragma once

#include <cstdint>

namespace dpaot {

// Bytes that this process can still take, within the machine, its control group and its own limits.
int64_t free_memory();

}  // namespace dpaot
