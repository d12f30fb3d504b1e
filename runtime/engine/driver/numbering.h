// A program numbers the atoms that it uses from 0, centres first. This translates to and from the caller's numbers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace dpaot {

class Numbering {
public:
    // Starts anew, for atoms whose own numbers are below `limit`.
    void reset(size_t limit) {
        for (const int64_t atom : atoms_)
            numbers_[size_t(atom)] = -1;
        atoms_.clear();
        numbers_.resize(std::max(limit, numbers_.size()), -1);
    }

    // An atom gets its number when it is first asked for.
    int64_t of(int64_t atom) {
        int32_t& number = numbers_[size_t(atom)];
        if (number < 0) {
            atoms_.push_back(atom);
            number = int32_t(atoms_.size() - 1);
        }
        return number;
    }

    const std::vector<int64_t>& atoms() const { return atoms_; }

private:
    std::vector<int32_t> numbers_;
    std::vector<int64_t> atoms_;
};

}  // namespace dpaot
