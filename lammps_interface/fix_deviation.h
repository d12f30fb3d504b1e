// The fix by which pair_style deepmd learns that a step is over.
#pragma once

#include "attached_fix.h"
#include "deviation.h"

namespace dpaot_lammps {

class FixDeviation : public AttachedFix<FixDeviation, Deviations> {
public:
    static constexpr const char* style_name = "DEEPMD_DEVIATION";

    FixDeviation(LAMMPS* lmp, int narg, char** arg);

    int setmask() override;
    void setup(int) override;
    void min_setup(int vflag) override { setup(vflag); }
    void end_of_step() override;
    void min_pre_exchange() override;
    void min_pre_force(int) override { min_pre_exchange(); }
    void post_run() override;
};

}  // namespace dpaot_lammps
