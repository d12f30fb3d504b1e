// The neighbour search of every backend on a CPU: periodic images as ghosts, with a Verlet skin.
#pragma once

#include <array>
#include <vector>

#include "cell.h"
#include "system.h"

namespace dpaot {

class CellList {
public:
    explicit CellList(double widest_skin = 1.0) : widest_skin_(widest_skin) {}

    // The system points into this object, and is valid until the next call.
    System update(const dpaot_atoms& atoms, double cutoff);

private:
    double reach() const { return with_rounding(cutoff_) + skin_; }
    System with_images(const dpaot_atoms& atoms) const;
    bool still_valid(const dpaot_atoms& atoms, const Matrix& cell) const;
    void choose_images(const dpaot_atoms& atoms);
    void place_images(const dpaot_atoms& atoms, const Matrix& cell);
    void search(const dpaot_atoms& atoms, double reach);

    const double widest_skin_;  // Angstrom

    // As they were when the list was built.
    bool built_ = false;
    int64_t revision_ = 0;  // unique among all cell lists, and negative: the others are the caller's
    double cutoff_ = 0;
    double skin_ = 0;
    std::array<bool, 3> periodic_{};
    Matrix inverse_cell_{};
    std::vector<double> reference_;

    // The atoms, wrapped into the cell, and then their images.
    std::vector<int32_t> owner_, types_;
    std::vector<std::array<double, 3>> shifts_;  // in cell vectors
    std::vector<double> positions_;

    std::vector<int32_t> centers_, counts_, entries_;
    std::vector<const int32_t*> rows_;
};

}  // namespace dpaot
