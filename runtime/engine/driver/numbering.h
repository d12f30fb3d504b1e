// A program numbers the atoms that it uses from 0, centres first. This translates to and from the caller's numbers.
#pragma once

#include <algorithm>
#include <vector>

#include "../../include/dpaot.h"
#include "arrays.h"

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

// Lets a program exchange rows with other domains, through the caller.
class Halo {
public:
    // The hook is valid while this object and the numbering stay as they are.
    HaloHook hook(const dpaot_exchange* exchange, const Numbering& numbering, size_t n_centers, size_t n_atoms) {
        exchange_ = exchange;
        numbering_ = &numbering;
        n_centers_ = n_centers;
        n_atoms_ = n_atoms;
        const auto call = [](void* self, bool outwards, const double* from, double* to, int64_t width) {
            static_cast<Halo*>(self)->carry(outwards, from, to, size_t(width));
        };
        return {exchange && exchange->forward ? +call : nullptr, this};
    }

private:
    void carry(bool outwards, const double* from, double* to, size_t width) {
        const std::vector<int64_t>& atoms = numbering_->atoms();
        const size_t n_from = outwards ? n_centers_ : atoms.size();
        const size_t n_to = outwards ? atoms.size() : n_centers_;
        rows_.assign(n_atoms_ * width, 0.0);
        for (size_t k = 0; k < n_from; ++k)
            std::copy_n(from + k * width, width, rows_.data() + size_t(atoms[k]) * width);
        const auto communicate = outwards ? exchange_->forward : exchange_->reverse;
        communicate(exchange_->context, rows_.data(), int32_t(width));
        for (size_t k = 0; k < n_to; ++k)
            std::copy_n(rows_.data() + size_t(atoms[k]) * width, width, to + k * width);
    }

    const dpaot_exchange* exchange_ = nullptr;
    const Numbering* numbering_ = nullptr;
    size_t n_centers_ = 0;
    size_t n_atoms_ = 0;  // of the caller, ghosts included
    std::vector<double> rows_;
};

}  // namespace dpaot
