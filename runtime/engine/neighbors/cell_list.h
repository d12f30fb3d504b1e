// The neighbour list of a whole system on a CPU: periodic images as ghosts, with a Verlet skin.
#pragma once

#include <array>
#include <vector>

#include "binned_list.h"
#include "cell.h"

namespace dpaot {

class CellList {
public:
    explicit CellList(bool has_skin = true) : has_skin_(has_skin) {}

    // The first `n_centers` atoms get rows. The system points into this object, and is valid until the next call.
    System update(const dpaot_atoms& atoms, double cutoff, int32_t n_centers, int32_t first_partner_type = INT32_MAX);

private:
    double reach() const { return with_rounding(cutoff_) + skin_; }
    System with_images(const dpaot_atoms& atoms, int32_t first_partner_type) const;
    bool still_valid(const dpaot_atoms& atoms, const Matrix& cell) const;
    void choose_images(const dpaot_atoms& atoms);
    void place_images(const dpaot_atoms& atoms, const Matrix& cell);

    const bool has_skin_;

    // As they were when the list was built.
    bool built_ = false;
    double cutoff_ = 0;
    double skin_ = 0;
    int32_t n_centers_ = 0;
    std::array<bool, 3> periodic_{};
    Matrix inverse_cell_{};
    std::vector<double> reference_;

    // The atoms, wrapped into the cell, and then their images.
    std::vector<int32_t> owner_, types_;
    std::vector<std::array<double, 3>> shifts_;  // in cell vectors
    std::vector<double> positions_;

    BinnedList list_;
};

}  // namespace dpaot
