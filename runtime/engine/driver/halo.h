// Lets a program exchange rows with other domains, through the caller. Only those of the border travel.
#pragma once

#include "../neighbors/system.h"
#include "numbering.h"

namespace dpaot {

class Halo {
public:
    // All domains call it together. The hook is valid while this object and its arguments stay as they are.
    HaloHook hook(const System& system, const Numbering& numbering, size_t n_centers) {
        exchange_ = system.list.exchange;
        if (!exchange_ || !exchange_->forward) return {};
        exchange_floats_ = system.exchange_floats;
        ghosts_.assign(numbering.atoms().begin() + ptrdiff_t(n_centers), numbering.atoms().end());
        is_center_.assign(size_t(system.atoms.count), false);
        for (size_t k = 0; k < n_centers; ++k)
            is_center_[size_t(numbering.atoms()[k])] = true;
        find_border(numbering.atoms(), n_centers);

        const auto call = [](void* self, bool outwards, const void* from, void* to, int64_t width, bool is_float32) {
            Halo& halo = *static_cast<Halo*>(self);
            const size_t columns = size_t(width);
            if (!is_float32) return halo.carry<double>(outwards, from, to, columns, halo.doubles_);
            if (halo.exchange_floats_) return halo.carry<float>(outwards, from, to, columns, halo.floats_);
            halo.carry<float>(outwards, from, to, columns, halo.doubles_);
        };
        return {call, this, border_numbers_.data(), int64_t(border_numbers_.size())};
    }

private:
    // The centres of which some domain uses a ghost. Each such ghost sends its owner a mark.
    void find_border(const std::vector<int64_t>& atoms, size_t n_centers) {
        std::vector<double> marks(is_center_.size(), exchange_->reverse ? 0 : 1);
        for (const int64_t ghost : ghosts_)
            marks[size_t(ghost)] = 1;
        if (exchange_->reverse) communicate(false, marks.data(), 1);
        border_.clear();
        border_numbers_.clear();
        for (size_t k = 0; k < n_centers; ++k) {
            if (marks[size_t(atoms[k])] == 0) continue;
            border_.push_back(atoms[k]);
            border_numbers_.push_back(int64_t(k));
        }
    }

    // The rows of inner centres are never touched, and what stands there reaches no ghost that is read.
    template <class Real, class Sent>
    void carry(bool outwards, const void* from, void* to, size_t width, std::vector<Sent>& rows) {
        rows.resize(std::max(rows.size(), is_center_.size() * width));
        const auto row_of = [&](int64_t atom) { return rows.data() + size_t(atom) * width; };
        for (size_t atom = 0; atom < is_center_.size(); ++atom)
            if (!is_center_[atom]) std::fill_n(row_of(int64_t(atom)), width, Sent(0));
        for (size_t k = 0; !outwards && k < border_.size(); ++k)
            std::fill_n(row_of(border_[k]), width, Sent(0));

        const std::vector<int64_t>&senders = outwards ? border_ : ghosts_, &receivers = outwards ? ghosts_ : border_;
        for (size_t k = 0; k < senders.size(); ++k)
            std::copy_n(static_cast<const Real*>(from) + k * width, width, row_of(senders[k]));
        communicate(outwards, rows.data(), width);
        for (size_t k = 0; k < receivers.size(); ++k)
            std::copy_n(row_of(receivers[k]), width, static_cast<Real*>(to) + k * width);
    }

    void communicate(bool outwards, double* rows, size_t width) const {
        (outwards ? exchange_->forward : exchange_->reverse)(exchange_->context, rows, int32_t(width));
    }
    void communicate(bool outwards, float* rows, size_t width) const {
        exchange_floats_(exchange_->context, outwards, rows, int32_t(width));
    }

    const dpaot_exchange* exchange_ = nullptr;
    ExchangeFloats exchange_floats_ = nullptr;
    std::vector<bool> is_center_;           // by the caller's numbers, as are the next two
    std::vector<int64_t> ghosts_, border_;  // in the program's order
    std::vector<int64_t> border_numbers_;   // the program's
    std::vector<double> doubles_;
    std::vector<float> floats_;
};

}  // namespace dpaot
