// The fix by which pair_style deepmd learns which of its force calls moved the atoms.
#pragma once

#include "attached_fix.h"
#include "watch.h"

namespace dpaot_lammps {

class FixWatch : public AttachedFix<FixWatch, Watch> {
public:
    static constexpr const char* style_name = "DEEPMD_WATCH";

    using AttachedFix::AttachedFix;

    int setmask() override {
        return FixConst::PRE_EXCHANGE | FixConst::FINAL_INTEGRATE | FixConst::FINAL_INTEGRATE_RESPA;
    }

    void setup(int) override { tell(&Watch::accept_forces); }
    void min_setup(int) override { tell(&Watch::accept_forces); }
    void setup_pre_exchange() override { tell(&Watch::drop_trials); }
    void pre_exchange() override { tell(&Watch::drop_trials); }
    // Not at the end of the step, when a barostat may have moved the atoms away from their ghosts.
    void final_integrate() override { tell(&Watch::accept_forces); }
    void final_integrate_respa(int, int) override { tell(&Watch::accept_forces); }
    void post_run() override { tell(&Watch::end_run); }

private:
    void tell(void (Watch::*event)()) {
        if (const auto watch = served_.lock()) (*watch.*event)();
    }
};

}  // namespace dpaot_lammps
