#include "cell_list.h"

#include <numeric>

namespace dpaot {

System CellList::update(const dpaot_atoms& atoms, double cutoff, int32_t n_centers, int32_t first_partner_type) {
    const Cell cell = checked_cell(atoms, cutoff);
    const bool is_same_task = cutoff == cutoff_ && n_centers == n_centers_ && cell.periodic == periodic_;
    if (built_ && is_same_task && still_valid(atoms, cell.vectors)) {
        place_images(atoms, cell.vectors);
    } else {
        built_ = false;
        cutoff_ = cutoff;
        n_centers_ = n_centers;
        skin_ = has_skin_ ? skin_for(cutoff) : 0;
        periodic_ = cell.periodic;
        inverse_cell_ = cell.inverse;
        reference_.assign(atoms.positions, atoms.positions + 3 * size_t(atoms.count));
        choose_images(atoms);
        place_images(atoms, cell.vectors);
        list_.search(with_images(atoms, first_partner_type), std::vector<bool>(size_t(n_centers), true), cutoff,
                     reach());
        built_ = true;
    }
    return with_images(atoms, first_partner_type);
}

System CellList::with_images(const dpaot_atoms& atoms, int32_t first_partner_type) const {
    System system{atoms, list_.view(nullptr), owner_.data()};
    system.atoms.count = int32_t(owner_.size());
    system.atoms.positions = positions_.data();
    system.atoms.types = types_.data();
    system.first_partner_type = first_partner_type;
    return system;
}

// A pair left out was beyond cutoff + skin. Strain and the moves that strain does not explain
// together must not have brought it within the cutoff.
bool CellList::still_valid(const dpaot_atoms& atoms, const Matrix& cell) const {
    if (3 * size_t(atoms.count) != reference_.size()) return false;
    Matrix deformation;
    double strain = 0;
    for (int a = 0; a < 3; ++a) {
        deformation[a] = times(inverse_cell_[a].data(), cell);
        for (int b = 0; b < 3; ++b)
            strain += std::pow(deformation[a][b] - (a == b), 2);
    }
    const double allowed = ((1 - std::sqrt(strain)) * reach() - with_rounding(cutoff_)) / 2;
    if (!(allowed > 0)) return false;
    for (size_t i = 0; i < size_t(atoms.count); ++i) {
        if (atoms.types[i] != types_[i]) return false;
        Vector move = times(&reference_[3 * i], deformation);
        for (int a = 0; a < 3; ++a)
            move[a] -= atoms.positions[3 * i + a];
        if (atoms.types[i] >= 0 && dot(move, move) > allowed * allowed) return false;
    }
    return true;
}

void CellList::choose_images(const dpaot_atoms& atoms) {
    Vector margin{};  // the reach, in fractions of each cell vector
    double images = 1;
    for (int k = 0; k < 3; ++k) {
        if (periodic_[k]) margin[k] = reach() * norm({inverse_cell_[0][k], inverse_cell_[1][k], inverse_cell_[2][k]});
        images *= 1 + 2 * margin[k];
    }
    if (images * atoms.count > 2e9)
        throw Error(DPAOT_BAD_INPUT, "the atoms and their periodic images are too many for one process");

    owner_.resize(size_t(atoms.count));
    std::iota(owner_.begin(), owner_.end(), 0);
    types_.assign(atoms.types, atoms.types + atoms.count);
    shifts_.assign(size_t(atoms.count), Vector{});
    for (int i = 0; i < atoms.count; ++i) {
        if (atoms.types[i] < 0) continue;
        const Vector fraction = times(atoms.positions + 3 * size_t(i), inverse_cell_);
        Vector home{};
        int low[3] = {}, high[3] = {};
        for (int k = 0; k < 3; ++k) {
            if (!periodic_[k]) continue;
            home[k] = -std::floor(fraction[k]);
            low[k] = int(std::ceil(-margin[k] - (fraction[k] + home[k])));
            high[k] = int(std::floor(1 + margin[k] - (fraction[k] + home[k])));
        }
        shifts_[i] = home;
        for (int a = low[0]; a <= high[0]; ++a)
            for (int b = low[1]; b <= high[1]; ++b)
                for (int c = low[2]; c <= high[2]; ++c) {
                    if (!a && !b && !c) continue;
                    owner_.push_back(i);
                    types_.push_back(atoms.types[i]);
                    shifts_.push_back({home[0] + a, home[1] + b, home[2] + c});
                }
    }
}

void CellList::place_images(const dpaot_atoms& atoms, const Matrix& cell) {
    positions_.resize(3 * owner_.size());
    for (size_t i = 0; i < owner_.size(); ++i) {
        const Vector shift = times(shifts_[i].data(), cell);
        for (int a = 0; a < 3; ++a)
            positions_[3 * i + a] = atoms.positions[3 * size_t(owner_[i]) + a] + shift[a];
    }
}

}  // namespace dpaot
