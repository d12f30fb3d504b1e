// The search itself: a full list among the atoms as they stand, with no periodic images of its own.
#pragma once

#include <vector>

#include "system.h"

namespace dpaot {

// How far a list reaches beyond the cutoff, in Angstrom.
inline double skin_for(double cutoff) { return std::min(1.0, cutoff / 4); }

class BinnedList {
public:
    // `is_center` goes by atom, and may end early. Hidden atoms are left out, and crowded ones are refused.
    void search(System system, const std::vector<bool>& is_center, double cutoff, double reach);

    // It points into this object.
    dpaot_neighbors view(const dpaot_exchange* exchange) const {
        return {int32_t(centers_.size()), centers_.data(), counts_.data(), rows_.data(), 0, exchange, revision_};
    }

private:
    int64_t revision_ = 0;  // unique among all such lists, and negative: the others are the caller's
    std::vector<int32_t> centers_, counts_, entries_;
    std::vector<const int32_t*> rows_;
};

}  // namespace dpaot
