// A fix that the pair style adds, to learn what LAMMPS tells no pair style. Scripts do not name it.
#pragma once

#include <memory>

#include "fix.h"
#include "modify.h"

namespace dpaot_lammps {

using namespace LAMMPS_NS;

// `Self` is the fix, which has a `style_name`. It passes the events of a run on to a `Served`.
template <class Self, class Served>
class AttachedFix : public Fix {
public:
    using Fix::Fix;

    // Before each run. It puts the fix after all others, as they may change the atoms.
    static void attach(LAMMPS* lmp, const std::shared_ptr<Served>& served) {
        Modify& modify = *lmp->modify;
        for (Fix* fix : modify.get_fix_by_style(Self::style_name)) {
            const auto own = static_cast<AttachedFix*>(fix)->served_.lock();
            if (!own || own == served) modify.delete_fix(std::string(fix->id));
        }
        int number = 1;  // a hybrid style may have several
        while (modify.get_fix_by_id(fmt::format("{}_{}", Self::style_name, number)))
            ++number;
        Fix* added = modify.add_fix(fmt::format("{0}_{1} all {0}", Self::style_name, number));
        static_cast<AttachedFix*>(added)->served_ = served;
    }

protected:
    std::weak_ptr<Served> served_;  // a later pair_style line ends it
};

}  // namespace dpaot_lammps
