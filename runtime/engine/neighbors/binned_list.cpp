#include "binned_list.h"

#include <atomic>

#include "cell.h"

namespace dpaot {

// Bins are half the reach wide. They are sorted keys rather than a grid, so that vacuum costs nothing.
void BinnedList::search(System system, const std::vector<bool>& is_center, double cutoff, double reach) {
    const double* positions = system.atoms.positions;
    constexpr int bits = 21, span = 2;
    constexpr double middle = 1 << (bits - 1);
    std::vector<std::pair<int64_t, int32_t>> binned;
    for (size_t i = 0; i < size_t(system.atoms.count); ++i) {
        if (system.atoms.types[i] < 0) continue;
        int64_t key = 0;
        for (int a = 0; a < 3; ++a) {
            const double bin = std::floor(positions[3 * i + a] * span / reach);
            key = key << bits | int64_t(middle + std::clamp(bin, span - middle, middle - span - 1));
        }
        binned.emplace_back(key, int32_t(i));
    }
    std::sort(binned.begin(), binned.end());

    centers_.clear();
    entries_.clear();
    counts_.assign(is_center.size(), 0);
    rows_.assign(is_center.size(), nullptr);
    static std::atomic<int64_t> builds{0};
    revision_ = -++builds;
    system.list = view(nullptr);
    std::vector<int32_t> near, found;
    std::vector<double> x, y, z, squared;
    int64_t current = -1;
    for (const auto& [key, i] : binned) {
        if (size_t(i) >= is_center.size() || !is_center[size_t(i)]) continue;
        if (key != current) {
            current = key;
            near.clear();
            for (int64_t a = -span; a <= span; ++a)
                for (int64_t b = -span; b <= span; ++b) {
                    const int64_t row = key + (a * (int64_t(1) << bits) + b) * (int64_t(1) << bits);
                    auto at = std::lower_bound(binned.begin(), binned.end(), std::pair(row - span, int32_t(0)));
                    for (; at != binned.end() && at->first <= row + span; ++at)
                        near.push_back(at->second);
                }
            for (auto* column : {&x, &y, &z, &squared})
                column->resize(near.size());
            found.resize(near.size());
            for (size_t k = 0; k < near.size(); ++k) {
                const double* p = &positions[3 * size_t(near[k])];
                x[k] = p[0], y[k] = p[1], z[k] = p[2];
            }
        }
        const Vector p{positions[3 * size_t(i)], positions[3 * size_t(i) + 1], positions[3 * size_t(i) + 2]};
        for (size_t k = 0; k < near.size(); ++k) {
            const Vector v{x[k] - p[0], y[k] - p[1], z[k] - p[2]};
            squared[k] = dot(v, v);
        }
        size_t count = 0;
        for (size_t k = 0; k < near.size(); ++k) {
            found[count] = near[k];
            count += (squared[k] <= reach * reach) & (near[k] != i);
        }
        counts_[i] = int32_t(count);
        rows_[i] = found.data();  // until the entries have their final place
        system.refuse_crowded(i, cutoff);
        centers_.push_back(i);
        entries_.insert(entries_.end(), found.begin(), found.begin() + long(count));
    }

    const int32_t* row = entries_.data();
    for (const int32_t i : centers_) {
        rows_[i] = row;
        row += counts_[i];
    }
}

}  // namespace dpaot
