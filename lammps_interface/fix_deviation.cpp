#include "fix_deviation.h"

#include "update.h"

namespace dpaot_lammps {

FixDeviation::FixDeviation(LAMMPS* lmp, int narg, char** arg) : AttachedFix(lmp, narg, arg) { nevery = 1; }

int FixDeviation::setmask() { return FixConst::END_OF_STEP | FixConst::MIN_PRE_EXCHANGE | FixConst::MIN_PRE_FORCE; }

void FixDeviation::setup(int) {
    if (const auto deviations = served_.lock()) deviations->begin_run();
}

void FixDeviation::end_of_step() {
    if (const auto deviations = served_.lock()) deviations->end_step();
}

void FixDeviation::min_pre_exchange() {
    if (const auto deviations = served_.lock(); deviations && deviations->is_behind()) deviations->end_iteration();
}

void FixDeviation::post_run() {
    const bool minimizes = update->whichflag == 2;
    if (const auto deviations = served_.lock(); deviations && minimizes) deviations->end_iteration();
}

}  // namespace dpaot_lammps
