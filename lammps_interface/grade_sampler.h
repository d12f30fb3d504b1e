// Grades some atoms now and then, warns when a run leaves the training data, and sums each run up.
#pragma once

#include <random>

#include "models.h"
#include "settings.h"

namespace dpaot_lammps {

class GradeSampler : protected Pointers {
public:
    GradeSampler(LAMMPS* lmp, const Settings& settings, Models& models);

    void count_force_call(double seconds);
    void sample_if_due(const Configuration& configuration, const NeighList* list);
    // Those that a compute has found for these atoms count as a sample. For all ranks at once.
    void count_grades(const std::vector<int32_t>& atoms, const std::vector<double>& grades);
    void end_run();
    void print_summary();

private:
    struct Graded {
        double grade = 0, id = 0;  // as MPI sends them
    };

    // Of the atoms of all ranks, in one sample or in a run.
    struct Tally {
        double n_atoms = 0, n_flagged = 0;
        std::vector<Graded> highest;  // in falling order
        bigint step = 0;              // of the very highest

        double share() const { return n_atoms ? n_flagged / n_atoms : 0; }
        double top() const { return highest.empty() ? 0 : highest[0].grade; }
        bool has_too_many() const;
        bool has_far_atom() const;
    };

    bool is_due() const;
    std::vector<int32_t> chosen_atoms(const Configuration& configuration, const NeighList* list);
    Tally tally_of(const std::vector<int32_t>& atoms, const std::vector<double>& grades) const;
    void take_in(const Tally& sample);
    void plan_next(double seconds);
    void warn_if_new(const Tally& sample);
    std::string described(const Graded& atom) const;

    Models& models_;
    std::optional<int> interval_;  // in steps, and 0 for never. Without one, the cost decides
    std::mt19937 random_;          // its own, so that LAMMPS's numbers stay as they are

    // Since the last sample.
    double n_calls_ = 0, seconds_of_calls_ = 0;
    double calls_to_wait_ = 0;
    bool is_first_sample_ = true;
    std::optional<bigint> sampled_step_;

    Tally run_;
    bool has_unusual_sample_ = false;  // in this run
    double warned_share_ = 0, warned_grade_ = 0;
    std::string summary_;
};

}  // namespace dpaot_lammps
