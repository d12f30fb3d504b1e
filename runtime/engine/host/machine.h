// The processor and the GPUs of this machine.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace dpaot {

std::string machine_name();
const std::set<std::string>& cpu_flags();
const std::vector<int>& gpu_capabilities();   // of each visible GPU, such as 90
std::string why_gpu_is_absent(size_t index);  // empty if it is there

}  // namespace dpaot
