// The cap of a list: DeePMD-kit's `sel`, which an imported model keeps.
#pragma once

#include "system.h"

namespace dpaot {

// What a cap ranks the edge v by; model/graph/prepare.py says why.
inline double nearness(const double v[3]) {
    double squared = 0;
    for (size_t a = 0; a < 3; ++a)
        squared += (v[a] - ranking_point[a]) * (v[a] - ranking_point[a]);
    return squared;
}

inline std::string cap_warning(const std::string& key, const std::vector<int>& limits, const std::vector<int>& needed) {
    const auto bracketed = [](const std::vector<int>& values) {
        std::string result;
        for (const int value : values)
            result += text(result.empty() ? "[" : ", ", value);
        return result + "]";
    };
    return text("some atoms have more neighbours than ", key, " ", bracketed(limits), " holds; keeping them all needs ",
                key, " ", bracketed(needed),
                " or more. The farthest are dropped, as in DeePMD-kit, so the energy is not smooth");
}

class NeighborCap {
public:
    // limits: none, one for all types together, or one for each type. Only the nearest `total` compete for them.
    NeighborCap(std::vector<int> limits, int total) : limits_(std::move(limits)), needed_(limits_), total_(total) {}

    bool goes_by_type() const { return limits_.size() > 1; }

    // For a centre with `count` neighbours, of which per_type[u] have the type u.
    bool is_exceeded(int count, const std::vector<int>& per_type) {
        bool exceeded = false;
        for (size_t u = 0; u < limits_.size(); ++u) {
            const int found = limits_.size() == 1 ? count : per_type[u];
            needed_[u] = std::max(needed_[u], found);
            exceeded |= found > limits_[u];
        }
        return exceeded;
    }

    // Moves the neighbours of i that stay to the front, and returns their number.
    int apply(const System& system, int32_t i, int32_t* neighbors, int count) {
        const double* positions = system.atoms.positions;
        ranked_.clear();
        for (int k = 0; k < count; ++k) {
            const double *to = positions + 3 * size_t(neighbors[k]), *from = positions + 3 * size_t(i);
            const double v[3] = {to[0] - from[0], to[1] - from[1], to[2] - from[2]};
            ranked_.emplace_back(nearness(v), neighbors[k]);
        }
        std::sort(ranked_.begin(), ranked_.end());

        room_ = limits_;
        int kept = 0;
        for (int k = 0; k < std::min(count, total_); ++k) {
            const int32_t j = ranked_[size_t(k)].second;
            int& room = room_[limits_.size() == 1 ? 0 : size_t(system.atoms.types[j])];
            if (room-- > 0) neighbors[kept++] = j;
        }
        return kept;
    }

    void forget_findings() { needed_ = limits_; }

    void add_findings(const NeighborCap& other) {
        for (size_t u = 0; u < needed_.size(); ++u)
            needed_[u] = std::max(needed_[u], other.needed_[u]);
    }

    void report(Warnings& warnings, const std::string& name) const {
        if (needed_ != limits_) warnings.once_each(cap_warning(name, limits_, needed_));
    }

    std::string key = "sel";  // its name in the model's input, where the manifest does not give that

private:
    std::vector<int> limits_;
    std::vector<int> needed_;  // to keep all the neighbours that were seen
    int total_;
    std::vector<int> room_;
    std::vector<std::pair<double, int32_t>> ranked_;
};

}  // namespace dpaot
