#include "compute_extrapolation.h"

#include "atom.h"
#include "error.h"
#include "force.h"
#include "update.h"

namespace dpaot_lammps {

ComputeExtrapolation::ComputeExtrapolation(LAMMPS* lmp, int narg, char** arg) : Compute(lmp, narg, arg) {
    if (narg != 3)
        error->all(FLERR, "compute deepmd/extrapolation takes no arguments, as it uses the model of pair_style deepmd");
    peratom_flag = 1;
    size_peratom_cols = 0;
}

// A hybrid style may have several. They are looked up for each use, since a script may replace them.
std::vector<PairDeepmd*> ComputeExtrapolation::pair_styles() const {
    std::vector<PairDeepmd*> found;
    const char* style = atom->sp_flag ? "deepspin" : "deepmd";
    while (auto* next = dynamic_cast<PairDeepmd*>(force->pair_match(style, 1, int(found.size()) + 1))) {
        if (!found.empty() && next == found[0]) break;  // the only one answers to every number
        found.push_back(next);
    }
    if (found.empty()) error->all(FLERR, "compute deepmd/extrapolation needs pair_style deepmd, whose model it uses");
    return found;
}

void ComputeExtrapolation::init() {
    for (const PairDeepmd* style : pair_styles())
        style->require_grade();
}

void ComputeExtrapolation::compute_peratom() {
    invoked_peratom = update->ntimestep;
    grades_.assign(size_t(atom->nmax), 0.0);
    for (PairDeepmd* style : pair_styles()) {
        const std::vector<double> own = style->grades(groupbit);
        for (size_t i = 0; i < size_t(atom->nlocal); ++i)
            if (atom->mask[i] & groupbit) grades_[i] = std::max(grades_[i], own[i]);
    }
    vector_atom = grades_.data();
}

}  // namespace dpaot_lammps
