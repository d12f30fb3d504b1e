// After a program has failed, finds out whether memory was the cause, and how many atoms would fit.
#pragma once

#include <algorithm>

#include "program.h"

namespace dpaot {

// `runs(n)` tries the first n centres, without the other domains. The result is -1 if the message does not speak of
// memory, and 0 if not even one centre runs, as then too the cause is another.
template <class Trial>
int64_t centers_that_fit(const std::string& message, int64_t n_centers, Trial runs) {
    // A compiled package does not pass on why it failed.
    const auto signs = {"bad_alloc", "allocate memory", "out of memory", "API call failed"};
    if (std::none_of(signs.begin(), signs.end(), [&](const char* sign) { return message.find(sign) != message.npos; }))
        return -1;

    int64_t fit = 0;
    int64_t too_many = n_centers;
    while (too_many - fit > std::max<int64_t>(fit / 4, 1)) {
        const int64_t trial = (fit + too_many) / 2;
        if (runs(trial)) {
            fit = trial;
        } else {
            too_many = trial;
        }
    }
    return fit;
}

inline Error too_many_atoms(int64_t n_centers, int64_t fit) {
    return Error(DPAOT_FAILED, "out of memory with ", n_centers, " atoms in this process. About ", fit,
                 " would fit: use fewer, or share these among ", (n_centers + fit - 1) / fit,
                 " MPI ranks that each have this much memory");
}

// run(n, is_trial) runs the first n centres. Returns what it gives for all, or throws an error that says how many fit.
template <class Run, class Release>
Returned within_memory(int64_t n_centers, Run run, Release release_memory) {
    try {
        return run(n_centers, false);
    } catch (const ProgramFailure& failure) {
        const int64_t fit = centers_that_fit(failure.what(), n_centers, [&](int64_t count) {
            release_memory();
            try {
                run(count, true);
                return true;
            } catch (const ProgramFailure&) {
                return false;
            }
        });
        release_memory();
        if (fit <= 0) throw;
        throw too_many_atoms(n_centers, fit);
    }
}

}  // namespace dpaot
