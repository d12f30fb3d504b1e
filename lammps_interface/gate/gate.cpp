// The entry point that LAMMPS calls when it loads the plugin. It names no symbol of LAMMPS, so that any LAMMPS can
// load it and be told of a mismatch. The styles are in a second library.
#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "lmptype.h"

namespace {

// Such as "22 Jul 2025 - Update 4". No function of LAMMPS tells the update, so it is read from the text of
// `lmp -h`, in the binary that holds `function`.
std::string release_of(const void* function) {
    struct Search {
        uintptr_t function;
        std::string found;
    } search{reinterpret_cast<uintptr_t>(function), "unknown"};
    const auto visit = [](dl_phdr_info* binary, size_t, void* data) {
        Search& search = *static_cast<Search*>(data);
        const auto *first = binary->dlpi_phdr, *last = first + binary->dlpi_phnum;
        const auto holds = [&](const auto& part) {
            return part.p_type == PT_LOAD && search.function - (binary->dlpi_addr + part.p_vaddr) < part.p_memsz;
        };
        if (std::none_of(first, last, holds)) return 0;
        const std::string marker = "Massively Parallel Simulator - ";
        for (const bool code : {false, true})  // reading the code would page all of it in
            for (const auto* part = first; part != last; ++part) {
                if (part->p_type != PT_LOAD || !(part->p_flags & PF_R) || bool(part->p_flags & PF_X) != code) continue;
                const void* start = reinterpret_cast<const void*>(binary->dlpi_addr + part->p_vaddr);
                if (const void* at = memmem(start, part->p_filesz, marker.data(), marker.size())) {
                    const char* text = static_cast<const char*>(at) + marker.size();
                    search.found.assign(text, std::strcspn(text, "\n"));
                    return 1;
                }
            }
        return 1;
    };
    dl_iterate_phdr(visit, &search);
    return search.found;
}

// A plugin depends on the layout of LAMMPS's classes, which changes with the update, the size of its integers
// and its MPI. Empty if all three are those that the plugin was built for.
std::string mismatch(void* lammps, const void* function) {
    if (const std::string found = release_of(function); found != DPAOT_LAMMPS_RELEASE)
        return "LAMMPS " DPAOT_LAMMPS_RELEASE ", and this is " + found;
    Dl_info binary;
    void* symbols = dladdr(function, &binary) ? dlopen(binary.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    const auto find = [&](const char* name) { return dlsym(symbols ? symbols : RTLD_DEFAULT, name); };
    const auto setting = reinterpret_cast<int (*)(void*, const char*)>(find("lammps_extract_setting"));
    const auto has_mpi = reinterpret_cast<int (*)()>(find("lammps_config_has_mpi_support"));
    if (!setting || !has_mpi) return "a LAMMPS that exports its library interface";
#if defined(MPI_STUBS)
    const std::string built = "no MPI";
#elif defined(OPEN_MPI)
    const std::string built = "Open MPI";
#else
    const std::string built = "an MPI of the MPICH family";
#endif
    const std::string running = !has_mpi()                    ? "no MPI"
                                : find("ompi_mpi_comm_world") ? "Open MPI"
                                                              : "an MPI of the MPICH family";
    if (built != running) return "a LAMMPS with " + built + ", and this one has " + running;
    if (setting(lammps, "tagint") != sizeof(LAMMPS_NS::tagint))
        return "a LAMMPS with another size of integers (see -DLAMMPS_BIGBIG)";
    return "";
}

void refuse(const std::string& reason) {
    std::fprintf(stderr,
                 "dpaot: skipping a plugin for pair_style deepmd: the plugin was built for %s. Build one for this "
                 "LAMMPS with `dp lammps-plugin --include SOURCE --include MPI_HEADERS`, or use `dp lmp`.\n",
                 reason.c_str());
}

}  // namespace

extern "C" void lammpsplugin_init(void* lammps, void* handle, void* callback) {
    if (const std::string reason = mismatch(lammps, callback); !reason.empty()) return refuse(reason);
    void* styles = dlopen(DPAOT_STYLES, RTLD_NOW);
    void* entry = styles ? dlsym(styles, "dpaot_register_styles") : nullptr;
    if (!entry) return refuse(std::string("another build of this release, or another dpaot (") + dlerror() + ")");
    reinterpret_cast<void (*)(void*, void*, void*)>(entry)(lammps, handle, callback);
}
