// The fix by which pair_style deepmd learns that a step is over. The style adds it; scripts do not.
#pragma once

#include "deviation.h"
#include "fix.h"

namespace dpaot_lammps {

class FixDeviation : public Fix {
public:
    static constexpr const char* style_name = "DEEPMD_DEVIATION";

    // Before each run. It puts the fix after all others, as they may change the atoms.
    static void attach(LAMMPS* lmp, const std::shared_ptr<Deviations>& deviations);

    FixDeviation(LAMMPS* lmp, int narg, char** arg);

    int setmask() override;
    void setup(int) override;
    void min_setup(int vflag) override { setup(vflag); }
    void end_of_step() override;
    void min_pre_exchange() override;
    void min_pre_force(int) override { min_pre_exchange(); }
    void post_run() override;

private:
    std::weak_ptr<Deviations> deviations_;  // a later pair_style line ends it
};

}  // namespace dpaot_lammps
