#include "fix_deviation.h"

#include "modify.h"
#include "update.h"

namespace dpaot_lammps {

void FixDeviation::attach(LAMMPS* lmp, const std::shared_ptr<Deviations>& deviations) {
    Modify& modify = *lmp->modify;
    for (Fix* fix : modify.get_fix_by_style(style_name)) {
        const auto served = static_cast<FixDeviation*>(fix)->deviations_.lock();
        if (!served || served == deviations) modify.delete_fix(std::string(fix->id));
    }
    int number = 1;  // a hybrid style may have several committees
    while (modify.get_fix_by_id(fmt::format("{}_{}", style_name, number)))
        ++number;
    Fix* added = modify.add_fix(fmt::format("{0}_{1} all {0}", style_name, number));
    static_cast<FixDeviation*>(added)->deviations_ = deviations;
}

FixDeviation::FixDeviation(LAMMPS* lmp, int narg, char** arg) : Fix(lmp, narg, arg) { nevery = 1; }

int FixDeviation::setmask() { return FixConst::END_OF_STEP | FixConst::MIN_PRE_EXCHANGE | FixConst::MIN_PRE_FORCE; }

void FixDeviation::setup(int) {
    if (const auto deviations = deviations_.lock()) deviations->begin_run();
}

void FixDeviation::end_of_step() {
    if (const auto deviations = deviations_.lock()) deviations->end_step();
}

void FixDeviation::min_pre_exchange() {
    if (const auto deviations = deviations_.lock(); deviations && deviations->is_behind()) deviations->end_iteration();
}

void FixDeviation::post_run() {
    const bool minimizes = update->whichflag == 2;
    if (const auto deviations = deviations_.lock(); deviations && minimizes) deviations->end_iteration();
}

}  // namespace dpaot_lammps
