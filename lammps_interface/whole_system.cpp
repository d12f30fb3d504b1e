#include "whole_system.h"

#include <numeric>

#include "atom.h"
#include "comm.h"
#include "domain.h"

namespace dpaot_lammps {

WholeSystem::WholeSystem(LAMMPS* lmp, const Models& models, const std::vector<int32_t>& model_type,
                         const std::vector<double>& aparam)
    : Pointers(lmp) {
    const double angstrom = models.angstrom();
    std::vector<double> types, positions;
    for (int i = 0; i < atom->nlocal; ++i) {
        types.push_back(model_type[size_t(atom->type[i])]);
        for (int a = 0; a < 3; ++a)
            positions.push_back(atom->x[i][a] / angstrom);
    }
    for (const double type : gathered(types))
        types_.push_back(int32_t(type));
    positions_ = gathered(positions);
    aparam_ = gathered(aparam);
    std::vector<double> spins = models.spins();
    spins.resize(std::min(spins.size(), positions.size()));  // without the ghosts
    spins_ = gathered(spins);

    int up_to_here = 0;
    MPI_Scan(&atom->nlocal, &up_to_here, 1, MPI_INT, MPI_SUM, world);
    first_own_ = up_to_here - atom->nlocal;

    cell_ = {domain->xprd, 0, 0, domain->xy, domain->yprd, 0, domain->xz, domain->yz, domain->zprd};
    for (double& length : cell_)
        length /= angstrom;
    periodic_ = {domain->xperiodic, domain->yperiodic, domain->zperiodic};
}

dpaot_atoms WholeSystem::atoms() const {
    dpaot_atoms atoms{};
    atoms.count = int32_t(types_.size());
    atoms.types = types_.data();
    atoms.positions = positions_.data();
    atoms.aparam = aparam_.data();
    atoms.cell = cell_.data();
    atoms.periodic = periodic_.data();
    return atoms;
}

std::vector<double> WholeSystem::gathered(const std::vector<double>& own) const {
    int size = int(own.size());
    std::vector<int> sizes(size_t(comm->nprocs)), starts(sizes.size() + 1);
    MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, world);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    std::vector<double> all(size_t(starts.back()));
    MPI_Allgatherv(const_cast<double*>(own.data()), size, MPI_DOUBLE, all.data(), sizes.data(), starts.data(),
                   MPI_DOUBLE, world);
    return all;
}

}  // namespace dpaot_lammps
