// Tells LAMMPS of the styles, once gate/gate.cpp has found that they suit it. builtin/ does the same in a source tree.
#include "compute_deeptensor.h"
#include "compute_extrapolation.h"
#include "fix_deviation.h"
#include "fix_watch.h"
#include "pair_deepmd.h"

namespace dpaot_lammps {
namespace {

// What LAMMPS expects of a plugin. Its wheel does not ship the header that declares this.
struct Registration {
    const char *lammps_version, *style, *name, *info, *author;
    void* create;
    void* handle;
};

template <class Style>
void* create_pair(void* lammps) {
    return new Style(static_cast<LAMMPS*>(lammps));
}

// A compute or a fix.
template <class Style>
void* create(void* lammps, int narg, char** arg) {
    return new Style(static_cast<LAMMPS*>(lammps), narg, arg);
}

}  // namespace
}  // namespace dpaot_lammps

extern "C" void dpaot_register_styles(void* lammps, void* handle, void* callback) {
    using namespace dpaot_lammps;
    const char* version = static_cast<LAMMPS*>(lammps)->version;
    Registration styles[] = {{version, "pair", "deepmd", "Deep Potential models", "dpaot",
                              reinterpret_cast<void*>(create_pair<PairDeepmd>), handle},
                             {version, "pair", "deepspin", "Deep Potential models with spin", "dpaot",
                              reinterpret_cast<void*>(create_pair<PairDeepspin>), handle},
                             {version, "fix", FixDeviation::style_name, "Internal to pair_style deepmd", "dpaot",
                              reinterpret_cast<void*>(create<FixDeviation>), handle},
                             {version, "fix", FixWatch::style_name, "Internal to pair_style deepmd", "dpaot",
                              reinterpret_cast<void*>(create<FixWatch>), handle},
                             {version, "compute", "deepmd/extrapolation", "Extrapolation grades of a Deep Potential",
                              "dpaot", reinterpret_cast<void*>(create<ComputeExtrapolation>), handle},
                             {version, "compute", "deeptensor/atom", "Deep Potential tensors", "dpaot",
                              reinterpret_cast<void*>(create<ComputeDeeptensor>), handle}};
    for (Registration& style : styles)
        reinterpret_cast<void (*)(Registration*, void*)>(callback)(&style, lammps);
}
