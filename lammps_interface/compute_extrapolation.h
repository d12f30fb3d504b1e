// compute deepmd/extrapolation.
#pragma once

#include "compute.h"
#include "pair_deepmd.h"

namespace dpaot_lammps {

class ComputeExtrapolation : public Compute {
public:
    ComputeExtrapolation(LAMMPS* lmp, int narg, char** arg);

    void init() override;
    void compute_peratom() override;

private:
    std::vector<PairDeepmd*> pair_styles() const;

    std::vector<double> grades_;
};

}  // namespace dpaot_lammps
