#include <cstdlib>
#include <vector>

#include "../error.h"
#include "kernels.h"
#include "lanes/lanes.h"

namespace dpaot {

const KernelSet& choose_kernels() {
    std::vector<const KernelSet*> usable;
#if defined(__x86_64__)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        usable.push_back(&kernels_avx512);
    if (avx2) usable.push_back(&kernels_avx2);
#endif
    usable.push_back(&kernels_portable);
    const char* wanted = std::getenv("DPAOT_ISA");
    if (!wanted || !*wanted) return *usable.front();
    std::string names;
    for (const KernelSet* set : usable) {
        if (std::string(wanted) == set->float32.name) return *set;
        names += text(names.empty() ? "" : ", ", set->float32.name);
    }
    throw Error(DPAOT_UNAVAILABLE, "DPAOT_ISA is ", wanted, ", but this processor can run only ", names);
}

const lanes::KernelSet& lanes::choose_kernels() {
#if defined(__x86_64__)
    const dpaot::KernelSet* chosen = &dpaot::choose_kernels();
    if (chosen == &dpaot::kernels_avx512) return kernels_avx512;
    if (chosen == &dpaot::kernels_avx2) return kernels_avx2;
#endif
    return kernels_portable;
}

}  // namespace dpaot
