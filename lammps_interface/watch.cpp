#include "watch.h"

#include "update.h"

namespace dpaot_lammps {

Watch::Watch(LAMMPS* lmp, const Settings& settings, Models& models)
    : Pointers(lmp), models_(models), sampler_(lmp, settings, models) {}

void Watch::compute(const Configuration& configuration, const NeighList* list, Results& results) {
    const double start = platform::walltime();
    std::vector<std::string> warnings = models_.compute_quietly(configuration, list, results);
    sampler_.count_force_call(platform::walltime() - start);
    configuration_.emplace(configuration);
    list_ = list;

    const bool may_be_trial = update->whichflag == 1;  // no such fix acts in a minimization
    if (!may_be_trial) {
        for (const std::string& warning : warnings)
            models_.warn(warning);
    } else if (held_step_ != update->ntimestep) {
        held_step_ = update->ntimestep;
        held_warnings_ = std::move(warnings);
    }
}

void Watch::drop_trials() {
    held_step_.reset();
    held_warnings_.clear();
    configuration_.reset();
}

void Watch::accept_forces() {
    for (const std::string& warning : held_warnings_)
        models_.warn(warning);
    held_warnings_.clear();
    if (configuration_) sampler_.sample_if_due(*configuration_, list_);
    configuration_.reset();
}

void Watch::count_grades(const std::vector<int32_t>& atoms, const std::vector<double>& grades) {
    sampler_.count_grades(atoms, grades);
}

void Watch::end_run() {
    if (update->whichflag == 2) accept_forces();  // the minimum
    drop_trials();
    sampler_.end_run();
}

void Watch::print_summary() { sampler_.print_summary(); }

}  // namespace dpaot_lammps
