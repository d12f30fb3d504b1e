// For a caller who gives centres and ghosts, but no list of their neighbours.
#pragma once

#include "binned_list.h"

namespace dpaot {

// The atoms as they were when a list was made for them.
class ListOrigin {
public:
    void forget() { revision_ = 0; }

    void remember(const System& system, double cutoff) {
        const dpaot_atoms& atoms = system.atoms;
        positions_.assign(atoms.positions, atoms.positions + 3 * size_t(atoms.count));
        types_.assign(atoms.types, atoms.types + atoms.count);
        centers_.assign(system.list.centers, system.list.centers + system.list.n_centers);
        cutoff_ = cutoff;
        revision_ = system.list.revision;
    }

    // Whether the list still holds all pairs within the cutoff.
    bool serves(const System& system, double cutoff) const {
        const dpaot_atoms& atoms = system.atoms;
        const dpaot_neighbors& list = system.list;
        if (!revision_ || revision_ != list.revision || cutoff != cutoff_) return false;
        if (!std::equal(types_.begin(), types_.end(), atoms.types, atoms.types + atoms.count)) return false;
        if (!std::equal(centers_.begin(), centers_.end(), list.centers, list.centers + list.n_centers)) return false;

        const double allowed = skin_for(cutoff) * skin_for(cutoff) / 4;
        bool has_strayed = false;
        for (size_t i = 0; i < types_.size(); ++i) {
            const double *now = atoms.positions + 3 * i, *then = &positions_[3 * i];
            const double x = now[0] - then[0], y = now[1] - then[1], z = now[2] - then[2];
            has_strayed |= (x * x + y * y + z * z > allowed) & (types_[i] >= 0);
        }
        return !has_strayed;
    }

private:
    int64_t revision_ = 0;
    double cutoff_ = 0;
    std::vector<double> positions_;
    std::vector<int32_t> types_, centers_;
};

class DomainList {
public:
    // The result points into this object, and is valid until the next call.
    System update(System system, double cutoff) {
        if (!origin_.serves(system, cutoff)) {
            origin_.forget();
            std::vector<bool> is_center(size_t(system.atoms.count));
            for (int32_t k = 0; k < system.list.n_centers; ++k)
                is_center[size_t(system.list.centers[k])] = true;
            list_.search(system, is_center, cutoff, with_rounding(cutoff) + skin_for(cutoff));
            origin_.remember(system, cutoff);
        }
        system.list = list_.view(system.list.exchange);
        system.has_hidden = false;
        return system;
    }

private:
    ListOrigin origin_;
    BinnedList list_;
};

}  // namespace dpaot
