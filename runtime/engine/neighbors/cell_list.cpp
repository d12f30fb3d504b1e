#include "cell_list.h"

#include <atomic>
#include <numeric>

namespace dpaot {

System CellList::update(const dpaot_atoms& atoms, double cutoff) {
    const Cell cell = checked_cell(atoms, cutoff);
    if (built_ && cutoff == cutoff_ && cell.periodic == periodic_ && still_valid(atoms, cell.vectors)) {
        place_images(atoms, cell.vectors);
    } else {
        built_ = false;
        cutoff_ = cutoff;
        skin_ = std::min(widest_skin_, cutoff / 4);
        periodic_ = cell.periodic;
        inverse_cell_ = cell.inverse;
        reference_.assign(atoms.positions, atoms.positions + 3 * size_t(atoms.count));
        choose_images(atoms);
        place_images(atoms, cell.vectors);
        search(atoms, reach());
        built_ = true;
        static std::atomic<int64_t> builds{0};
        revision_ = -++builds;
    }
    return with_images(atoms);
}

System CellList::with_images(const dpaot_atoms& atoms) const {
    System system{atoms,
                  {int32_t(centers_.size()), centers_.data(), counts_.data(), rows_.data(), 0, nullptr, revision_},
                  owner_.data()};
    system.atoms.count = int32_t(owner_.size());
    system.atoms.positions = positions_.data();
    system.atoms.types = types_.data();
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

// Bins are half the reach wide. They are sorted keys rather than a grid, so that vacuum costs nothing.
void CellList::search(const dpaot_atoms& atoms, double reach) {
    const int n_centers = atoms.count;
    constexpr int bits = 21, span = 2;
    constexpr double middle = 1 << (bits - 1);
    std::vector<std::pair<int64_t, int32_t>> binned;
    for (size_t i = 0; i < owner_.size(); ++i) {
        if (types_[i] < 0) continue;
        int64_t key = 0;
        for (int a = 0; a < 3; ++a) {
            const double bin = std::floor(positions_[3 * i + a] * span / reach);
            key = key << bits | int64_t(middle + std::clamp(bin, span - middle, middle - span - 1));
        }
        binned.emplace_back(key, int32_t(i));
    }
    std::sort(binned.begin(), binned.end());

    centers_.clear();
    entries_.clear();
    counts_.assign(size_t(n_centers), 0);
    rows_.assign(size_t(n_centers), nullptr);
    const System system = with_images(atoms);
    std::vector<int32_t> near, found;
    std::vector<double> x, y, z, squared;
    int64_t current = -1;
    for (const auto& [key, i] : binned) {
        if (i >= n_centers) continue;
        if (key != current) {
            current = key;
            near.clear();
            for (int64_t a = -span; a <= span; ++a)
                for (int64_t b = -span; b <= span; ++b) {
                    const int64_t row = key + (a * (int64_t(1) << bits) + b) * (int64_t(1) << bits);
                    auto at = std::lower_bound(binned.begin(), binned.end(), std::pair(row - span, int32_t(0)));
                    for (; at != binned.end() && at->first <= row + span; ++at)
                        near.push_back(at->second);
                }
            for (auto* column : {&x, &y, &z, &squared})
                column->resize(near.size());
            found.resize(near.size());
            for (size_t k = 0; k < near.size(); ++k) {
                const double* p = &positions_[3 * size_t(near[k])];
                x[k] = p[0], y[k] = p[1], z[k] = p[2];
            }
        }
        const Vector p{positions_[3 * size_t(i)], positions_[3 * size_t(i) + 1], positions_[3 * size_t(i) + 2]};
        for (size_t k = 0; k < near.size(); ++k) {
            const Vector v{x[k] - p[0], y[k] - p[1], z[k] - p[2]};
            squared[k] = dot(v, v);
        }
        size_t count = 0;
        for (size_t k = 0; k < near.size(); ++k) {
            found[count] = near[k];
            count += (squared[k] <= reach * reach) & (near[k] != i);
        }
        counts_[i] = int32_t(count);
        rows_[i] = found.data();  // until the entries have their final place
        system.refuse_crowded(i, cutoff_);
        centers_.push_back(i);
        entries_.insert(entries_.end(), found.begin(), found.begin() + long(count));
    }

    const int32_t* row = entries_.data();
    for (const int32_t i : centers_) {
        rows_[i] = row;
        row += counts_[i];
    }
}

}  // namespace dpaot
