// How far several models disagree on the configuration that LAMMPS dumps at a step.
//
// A step may have many force calls, and a pair style cannot tell a trial from the last one. So each call is only
// remembered, and the other models run when FixDeviation says that the step is over.
#pragma once

#include <array>

#include "deviation_file.h"
#include "models.h"
#include "settings.h"

namespace dpaot_lammps {

class Deviations : protected Pointers {
public:
    Deviations(LAMMPS* lmp, const Settings& settings, Models& models, GhostRows& rows, bool append);

    bool is_due() const;

    // After each force call, with the first model's results. They need a virial if a row is due.
    void remember(const Configuration& configuration, const NeighList* list, const Results& first);

    // Just before the dumps of a run's first step.
    void begin_run();

    // Just before the dumps of a step of dynamics.
    void end_step();

    // A minimizer dumps the configuration of an iteration's last force call, and tells no fix. So this comes once
    // it has gone on or ended, while the neighbour list and the ghosts are still those of that call.
    void end_iteration();
    bool is_behind() const;  // a row waits for a step that is over

private:
    struct Prediction {
        std::vector<double> forces;     // [own atoms and ghosts, 3] eV/A
        std::vector<double> force_mag;  // the same in eV per Bohr magneton, with spins
        std::array<double, 9> virial;   // this rank's share, eV
    };
    using Vectors = std::vector<double> Prediction::*;
    enum Change { unchanged, nudged, rearranged };

    Change change_since_forces() const;
    std::vector<Results> room_from(int first_model, size_t n_atoms);
    void predict_from(int first_model);
    void predict_without_list();

    void add_row(bool has_ghosts);
    std::vector<double> of_vectors(Vectors member, double unit, bool has_ghosts);
    std::vector<double> extremes_and_mean(const std::vector<double>& own) const;
    std::vector<double> of_virial(double n_atoms) const;
    std::vector<double> in_order_of_ids(const std::vector<double>& own) const;

    const Settings settings_;
    Models& models_;
    GhostRows& rows_;
    DeviationFile file_;
    std::vector<Prediction> predictions_;  // for each model

    // The last force call, while its row is not yet written.
    std::optional<bigint> step_;
    const NeighList* list_ = nullptr;
    const std::vector<int32_t>* model_type_ = nullptr;
    std::vector<double> positions_, spins_, fparam_, aparam_;
    std::vector<int> types_;
    std::vector<tagint> ids_;
};

}  // namespace dpaot_lammps
