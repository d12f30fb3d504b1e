// pair_style deepmd. The class has a name of its own, so as not to clash with DeePMD-kit's in one process.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "dpaot.h"
#include "pair.h"

namespace LAMMPS_NS {

class PairDpaot : public Pair {
public:
    explicit PairDpaot(LAMMPS* lmp);
    ~PairDpaot() override;

    void settings(int narg, char** arg) override;
    void coeff(int narg, char** arg) override;
    void init_style() override;
    double init_one(int i, int j) override;
    void compute(int eflag, int vflag) override;
    void* extract(const char* name, int& dim) override;

    int pack_forward_comm(int n, int* atoms, double* buffer, int, int*) override;
    void unpack_forward_comm(int n, int first, double* buffer) override;
    int pack_reverse_comm(int n, int first, double* buffer) override;
    void unpack_reverse_comm(int n, int* atoms, double* buffer) override;

private:
    dpaot_exchange halo();
    void allocate();
    void set_units();
    void settle(dpaot_status status);
    std::string message_of(int rank, const char* text);
    void tally(const dpaot_results& results, int n_all);

    std::unique_ptr<dpaot_model, void (*)(dpaot_model*)> model_{nullptr, dpaot_close};
    const dpaot_info* info_ = nullptr;
    std::vector<double> fparam_, aparam_;
    std::vector<int32_t> model_type_;  // by LAMMPS type; -1 hides it
    double** scale_ = nullptr;         // for fix adapt; entry [1][1] scales everything
    double angstrom_ = 1, electronvolt_ = 1, cutoff_ = 0;  // in LAMMPS's units

    std::set<std::string> warned_;

    double* halo_rows_ = nullptr;  // [atoms and ghosts, halo_width_], during an exchange
    size_t halo_width_ = 0;

    std::vector<int32_t> types_;
    std::vector<double> positions_, atom_aparam_, forces_, atom_energy_, atom_virial_;
};

}  // namespace LAMMPS_NS
