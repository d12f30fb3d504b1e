// The entry point that LAMMPS calls when it loads the plugin.
#include <dlfcn.h>
#include <sys/stat.h>

#include <cstdio>

#include "pair_deepmd.h"

namespace {

// What LAMMPS expects of a plugin. Its wheel does not ship the header that declares this.
struct Registration {
    const char *lammps_version, *style, *name, *info, *author;
    void* (*create)(void* lammps);
    void* handle;
};

// A plugin depends on the layout of LAMMPS's classes, which changes even between updates of one version,
// and LAMMPS does not tell its update. So the library itself is recognised.
bool built_for_this_lammps(const void* function_in_lammps) {
    Dl_info library;
    struct stat status;
    return dladdr(function_in_lammps, &library) && stat(library.dli_fname, &status) == 0 &&
           status.st_size == DPAOT_LAMMPS_BYTES;
}

void* create_pair(void* lammps) { return new LAMMPS_NS::PairDpaot(static_cast<LAMMPS_NS::LAMMPS*>(lammps)); }

}  // namespace

extern "C" void lammpsplugin_init(void* lammps, void* handle, void* callback) {
    if (!built_for_this_lammps(callback)) {
        std::fputs("dpaot: pair_style deepmd is not available: the plugin was built for another LAMMPS (the "
                   "lammps " DPAOT_LAMMPS_VERSION " package). Start that one with `dp lmp`.\n",
                   stderr);
        return;
    }
    Registration pair{"22 Jul 2025", "pair", "deepmd", "Deep Potential models (dpaot)", "dpaot", create_pair, handle};
    reinterpret_cast<void (*)(Registration*, void*)>(callback)(&pair, lammps);
}
