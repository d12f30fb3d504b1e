// The neighbours within a cutoff, found once for several models.
#pragma once

#include "../array.h"
#include "system.h"

namespace dpaot {

class PrunedList {
public:
    // The result points into this object, and is valid until the next call.
    System update(System system, double cutoff) {
        const dpaot_neighbors& list = system.list;
        counts_.assign(size_t(system.atoms.count), 0);
        rows_.assign(size_t(system.atoms.count), nullptr);
        size_t used = 0;
        for (int32_t k = 0; k < list.n_centers; ++k) {
            const int32_t i = list.centers[k];
            if (system.atoms.types[i] < 0) continue;
            grow(entries_, used + size_t(list.counts[i]) + 1);
            used += size_t(counts_[size_t(i)] = system.neighbors_within(i, cutoff, &entries_[used]));
        }
        used = 0;
        for (int32_t k = 0; k < list.n_centers; ++k) {  // only now, as the entries may have moved
            rows_[size_t(list.centers[k])] = entries_.data() + used;
            used += size_t(counts_[size_t(list.centers[k])]);
        }
        system.list = {list.n_centers, list.centers, counts_.data(), rows_.data(), 0, list.exchange, 0};
        system.has_hidden = false;
        system.exact_for = cutoff;
        return system;
    }

private:
    Array<int32_t> entries_;
    std::vector<int32_t> counts_;
    std::vector<const int32_t*> rows_;
};

}  // namespace dpaot
