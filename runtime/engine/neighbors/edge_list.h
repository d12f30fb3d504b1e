// The edges of some centres, taken from a neighbour list.
#pragma once

#include "../array.h"
#include "cap.h"

namespace dpaot {

// Finds the neighbours of one centre at a time, and applies the cap.
class NeighborFinder {
public:
    NeighborFinder(double cutoff, NeighborCap cap, int n_types)
        : cap(std::move(cap)), cutoff_(cutoff), per_type_(size_t(n_types)) {}

    // Refuses coincident atoms. The result is valid until the next call.
    const std::vector<int32_t>& of(const System& system, int32_t i) {
        found_.resize(size_t(system.list.counts[i]) + 1);
        int count = system.neighbors_within(i, cutoff_, found_.data());
        least_squared_ = std::min(least_squared_, system.refuse_coincident(i, found_.data(), count));
        std::fill(per_type_.begin(), per_type_.end(), 0);
        for (int k = 0; k < count; ++k)
            ++per_type_[size_t(system.atoms.types[found_[size_t(k)]])];
        if (cap.is_exceeded(count, per_type_)) count = cap.apply(system, i, found_.data(), count);
        found_.resize(size_t(count));
        return found_;
    }

    double shortest_distance() const { return std::sqrt(least_squared_); }

    void forget_findings() {
        least_squared_ = HUGE_VAL;
        cap.forget_findings();
    }

    NeighborCap cap;

private:
    double cutoff_;
    double least_squared_ = HUGE_VAL;
    std::vector<int> per_type_;
    std::vector<int32_t> found_;
};

// Edges, sorted by centre.
struct EdgeList {
    // The centre gets the number `number`, and a neighbour that of its owner plus `offset`.
    void append(const System& system, int32_t i, const std::vector<int32_t>& neighbors, int64_t number,
                int64_t offset) {
        const double* positions = system.atoms.positions;
        for (const int32_t j : neighbors) {
            center.push_back(number);
            neighbor.push_back(offset + system.owner_of(j));
            for (size_t a = 0; a < 3; ++a)
                vec.push_back(positions[3 * size_t(j) + a] - positions[3 * size_t(i) + a]);
        }
    }

    void clear() {
        center.clear();
        neighbor.clear();
        vec.clear();
    }

    size_t size() const { return center.size(); }

    Array<int64_t> center, neighbor;
    Array<double> vec;  // [edges, 3], neighbour minus centre
};

}  // namespace dpaot
