#include "cell.h"

#include <iomanip>
#include <vector>

#include "input_limits.h"

namespace dpaot {
namespace {

Vector cross(const Vector& a, const Vector& b) {
    return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

double determinant(const Matrix& m) { return dot(m[0], cross(m[1], m[2])); }

Matrix inverse(const Matrix& m) {
    Matrix result;
    for (int b = 0; b < 3; ++b) {
        const Vector normal = cross(m[(b + 1) % 3], m[(b + 2) % 3]);
        for (int a = 0; a < 3; ++a)
            result[a][b] = normal[a] / determinant(m);
    }
    return result;
}

Matrix completed(const double* given, const std::array<bool, 3>& periodic) {
    Matrix result{};
    std::vector<Vector> basis;
    const auto remainder = [&](Vector v) {
        for (const Vector& unit : basis) {
            const double along = dot(v, unit);
            for (int a = 0; a < 3; ++a)
                v[a] -= along * unit[a];
        }
        return v;
    };
    const auto extend = [&](const Vector& v) { basis.push_back({v[0] / norm(v), v[1] / norm(v), v[2] / norm(v)}); };

    double squareness = 1;  // the volume, as a share of that with right angles
    for (int k = 0; k < 3; ++k) {
        if (!periodic[k]) continue;
        result[k] = {given[3 * k], given[3 * k + 1], given[3 * k + 2]};
        if (!std::isfinite(norm(result[k]))) throw Error(DPAOT_BAD_INPUT, "the cell is not finite");
        const Vector height = remainder(result[k]);
        squareness *= norm(height) / norm(result[k]);
        if (!(squareness > 1e-7))
            throw Error(DPAOT_BAD_INPUT, "the cell is flat: its periodic vectors must be independent and not zero. "
                                         "For an open system give no box, or switch off pbc");
        extend(height);
    }
    for (int k = 0; k < 3; ++k) {
        if (periodic[k]) continue;
        Vector best{};
        for (const Vector& axis : {Vector{1, 0, 0}, Vector{0, 1, 0}, Vector{0, 0, 1}})
            if (norm(remainder(axis)) > norm(best)) best = remainder(axis);
        extend(best);
        result[k] = basis.back();
    }
    return result;
}

bool is_too_small(const Cell& cell, double n_atoms, double cutoff) {
    double images = 1;
    for (int k = 0; k < 3; ++k)
        if (cell.periodic[k])
            images *= 1 + 2 * cutoff * norm({cell.inverse[0][k], cell.inverse[1][k], cell.inverse[2][k]});
    if (!(images <= max_images) || (images - 30) * n_atoms > max_spare_images) return true;
    const bool is_bulk = cell.periodic[0] && cell.periodic[1] && cell.periodic[2];
    const double sphere = 4.0 / 3 * M_PI * std::pow(cutoff, 3);
    return is_bulk && n_atoms * sphere / std::abs(determinant(cell.vectors)) > max_neighbors;
}

}  // namespace

Cell checked_cell(const dpaot_atoms& atoms, double cutoff) {
    Cell cell;
    for (int k = 0; k < 3; ++k)
        cell.periodic[k] = atoms.cell && (!atoms.periodic || atoms.periodic[k]);
    cell.vectors = completed(atoms.cell, cell.periodic);
    cell.inverse = inverse(cell.vectors);

    const auto n_hidden = atoms.types ? std::count(atoms.types, atoms.types + atoms.count, -1) : 0;
    const auto n_atoms = atoms.count - n_hidden;
    if (!is_too_small(cell, double(n_atoms), cutoff)) return cell;
    std::string lengths;
    for (int k = 0; k < 3; ++k)
        if (cell.periodic[k]) lengths += text(lengths.empty() ? "" : ", ", std::setprecision(3), norm(cell.vectors[k]));
    throw Error(DPAOT_BAD_INPUT, "the cell (vectors of ", lengths, " A) is too small or too flat for ", n_atoms,
                " atom(s) and a cutoff of ", cutoff, " A; check that it is in Angstrom");
}

}  // namespace dpaot
