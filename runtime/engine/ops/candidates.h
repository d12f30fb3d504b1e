// The neighbour list of one atom, as the kernel that picks from it takes it.
#pragma once

#include <cstdint>

namespace dpaot {

struct Candidates {
    const double* positions;
    int32_t n_atoms, center;
    const int32_t* entries;
    int32_t count, mask;  // an entry is an index once it is masked
    double limit;         // of r^2
};

// Writes those within the limit, in their order, and returns their number; or -1 if an entry is no atom.
using PickWithin = int (*)(const Candidates&, int32_t* found);

}  // namespace dpaot
