// Heeds the configurations that a run passes through, and not the trials of Monte Carlo fixes.
//
// Such fixes call the pair style before the atoms are exchanged, or after the step's own forces. So the call that
// counts is the step's first since then. Its warnings are held until FixWatch confirms that, and those of trials are
// dropped.
#pragma once

#include "grade_sampler.h"

namespace dpaot_lammps {

class Watch : protected Pointers {
public:
    Watch(LAMMPS* lmp, const Settings& settings, Models& models);

    // The force call of the first model.
    void compute(const Configuration& configuration, const NeighList* list, Results& results);

    void drop_trials();    // the calls of this step so far were trials
    void accept_forces();  // the atoms are as the step leaves them, and the ghosts and the list fit them
    void count_grades(const std::vector<int32_t>& atoms, const std::vector<double>& grades);  // those of a compute
    void end_run();
    void print_summary();  // not in end_run, since scripts read the lines before "Loop time" as a table

private:
    Models& models_;
    GradeSampler sampler_;

    std::optional<bigint> held_step_;
    std::vector<std::string> held_warnings_;

    // Of the last force call, until it is sampled.
    std::optional<Configuration> configuration_;
    const NeighList* list_ = nullptr;
};

}  // namespace dpaot_lammps
