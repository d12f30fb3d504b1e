// compute deeptensor/atom.
#pragma once

#include "comm.h"
#include "compute.h"
#include "models.h"

namespace dpaot_lammps {

class ComputeDeeptensor : public Communicating<Compute> {
public:
    ComputeDeeptensor(LAMMPS* lmp, int narg, char** arg);

    void init() override;
    void init_list(int, NeighList* list) override { list_ = list; }
    void compute_peratom() override;

private:
    std::unique_ptr<Models> model_;
    NeighList* list_ = nullptr;
    std::vector<int32_t> model_type_;  // by LAMMPS type
    std::vector<double> tensors_;
    std::vector<double*> tensor_rows_;
    bool list_is_checked_ = false;
};

}  // namespace dpaot_lammps
