// The pairs of atoms that LAMMPS's list leaves out.
#include <cstring>

#include "atom.h"
#include "group.h"
#include "models.h"
#include "neigh_list.h"
#include "neighbor.h"

namespace dpaot_lammps {

bool Models::has_exclusions(bool with_monte_carlo) const {
    const auto counts = [&](int index) {
        return with_monte_carlo || !std::strstr(group->names[index], "_exclusion_group:");
    };
    const bool of_groups = std::any_of(neighbor->ex1_group, neighbor->ex1_group + neighbor->nex_group, counts);
    return of_groups || neighbor->nex_type || neighbor->nex_mol || neighbor->includegroup;
}

bool Models::drops_bonded_pairs(const std::vector<int32_t>& types) const {
    const auto visible = [&](int i) { return types[size_t(atom->type[i])] >= 0; };
    int drops = 0;
    for (int level = 0; level < 3 && atom->molecular != Atom::ATOMIC; ++level) {
        if (neighbor->special_flag[level + 1] != 0) continue;
        drops |= atom->molecular == Atom::TEMPLATE;
        for (int i = 0; atom->molecular == Atom::MOLECULAR && i < atom->nlocal; ++i)
            for (int k = level ? atom->nspecial[i][level - 1] : 0; visible(i) && k < atom->nspecial[i][level]; ++k) {
                const int j = atom->map(atom->special[i][k]);
                drops |= j >= 0 && visible(j);
            }
    }
    MPI_Allreduce(MPI_IN_PLACE, &drops, 1, MPI_INT, MPI_MAX, world);
    return drops;
}

void Models::check_list(const std::vector<int32_t>& types, const NeighList* list) {
    if (drops_bonded_pairs(types))
        warn("bonded pairs are missing from the neighbour list, so the results are wrong; set special_bonds lj/coul 1 "
             "1 1");
    if (has_exclusions(false))
        warn("neigh_modify exclude or include hides pairs of atoms from the model, which was not trained for that");
    for (int i = 1; list && list->ijskip && i <= atom->ntypes; ++i)
        for (int j = 1; j <= atom->ntypes; ++j)
            if (types[size_t(i)] >= 0 && types[size_t(j)] >= 0 && list->ijskip[i][j])
                warn(fmt::format("pair_style hybrid hides pairs of atoms, such as types {} and {}, from the model; use "
                                 "hybrid/overlay, or NULL for the types that it should not see",
                                 i, j));
}

}  // namespace dpaot_lammps
