// pair_style deepmd, and deepspin.
#pragma once

#include "comm.h"
#include "deviation.h"
#include "pair.h"
#include "parameters.h"
#include "spins.h"
#include "watch.h"

namespace dpaot_lammps {

class PairDeepmd : public Communicating<Pair> {
public:
    explicit PairDeepmd(LAMMPS* lmp, bool has_spins = false);
    ~PairDeepmd() override;

    void settings(int narg, char** arg) override;
    void coeff(int narg, char** arg) override;
    void init_style() override;
    double init_one(int i, int j) override;
    void setup() override;
    void compute(int eflag, int vflag) override;
    void finish() override;
    void* extract(const char* name, int& dim) override;

    // The first model's extrapolation grade, for at least this rank's own atoms of the group.
    void require_grade() const;
    std::vector<double> grades(int groupbit);

    // A restart file holds the style's name alone, as DeePMD-kit's do.
    void write_restart(FILE*) override {}
    void read_restart(FILE* file) override { read_restart_settings(file); }
    void read_restart_settings(FILE*) override;

private:
    struct Buffers {
        std::vector<double> forces, force_mag, atom_energy, atom_virial;
        double virial[9];
    };

    void check_kinds(const Models& models, const Settings& given) const;
    bool needs_list() const;
    void check_heat_flux();
    void read_parameters();
    Configuration configuration() const;
    std::vector<double> grades_without_list();
    void return_from_ghosts(const Results& results);
    void tally(const Results& results);

    const bool has_spins_;
    const std::string style_;  // starts each message
    std::unique_ptr<Models> models_;
    std::unique_ptr<Parameters> parameters_;
    std::unique_ptr<Spins> spins_;
    std::shared_ptr<Deviations> deviations_;
    std::shared_ptr<Watch> watch_;
    Buffers buffers_;
    const double *fparam_ = nullptr, *aparam_ = nullptr;  // as `parameters_` last gave them
    const double* moments_ = nullptr;                     // and `spins_` these
    std::optional<bigint> parameters_step_;               // when that was, in this run
    std::vector<int32_t> model_type_;                     // by LAMMPS type; -1 hides it
    double** scale_ = nullptr;                            // for fix adapt; entry [1][1] scales everything
    double cutoff_ = 0;                                   // in LAMMPS's units
    bool is_list_wanted_ = false;                         // by the script
};

class PairDeepspin : public PairDeepmd {
public:
    explicit PairDeepspin(LAMMPS* lmp) : PairDeepmd(lmp, true) {}
};

}  // namespace dpaot_lammps
