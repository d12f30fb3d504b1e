// The periodic cell.
#pragma once

#include <array>
#include <cmath>

#include "../../include/dpaot.h"

namespace dpaot {

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

inline double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
inline double norm(const Vector& a) { return std::sqrt(dot(a, a)); }

inline Vector times(const double* row, const Matrix& m) {
    Vector result;
    for (int b = 0; b < 3; ++b)
        result[b] = row[0] * m[0][b] + row[1] * m[1][b] + row[2] * m[2][b];
    return result;
}

struct Cell {
    std::array<bool, 3> periodic;
    Matrix vectors;  // the periodic ones, with unit vectors at right angles to them in place of the others
    Matrix inverse;
};

// Refuses a cell that is flat, or so small that the neighbour list would exhaust memory.
// Without `atoms.types`, all atoms count.
Cell checked_cell(const dpaot_atoms& atoms, double cutoff);

}  // namespace dpaot
