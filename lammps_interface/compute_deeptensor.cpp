#include "compute_deeptensor.h"

#include "atom.h"
#include "error.h"
#include "force.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

namespace dpaot_lammps {

ComputeDeeptensor::ComputeDeeptensor(LAMMPS* lmp, int narg, char** arg) : Communicating<Compute>(lmp, narg, arg) {
    if (narg != 4)
        error->all(FLERR, "compute deeptensor/atom takes one model file: compute ID GROUP deeptensor/atom MODEL");
    model_ = std::make_unique<Models>(lmp, "compute deeptensor/atom", std::vector<std::string>{arg[3]}, rows);
    const dpaot_info& info = model_->info();
    if (!info.tensor_size)
        model_->fail(std::string(arg[3]) + " is no tensor model; give a dipole or polarizability model");
    if (info.n_aparam || (info.n_fparam && !info.has_default_fparam))
        model_->fail("it cannot give the model its fparam or aparam");
    if (atom->ntypes > info.n_types)
        model_->fail(
            fmt::format("atom type n is the model's n-th type, and it has {}, not {}", info.n_types, atom->ntypes));
    for (int32_t type = 0; type <= atom->ntypes; ++type)
        model_type_.push_back(type - 1);
    peratom_flag = 1;
    size_peratom_cols = info.tensor_size;
    comm_forward = info.halo_width;
    comm_reverse = 1;  // to find the border
}

void ComputeDeeptensor::init() {
    const double cutoff = model_->cutoff();
    for (int i = 1; i <= atom->ntypes; ++i)
        for (int j = 1; j <= atom->ntypes; ++j)
            if (!force->pair || force->pair->cutsq[i][j] < cutoff * cutoff * (1 - 1e-12))
                model_->fail(
                    fmt::format("the pair style does not reach the model's cutoff; overlay it with `zero {}`", cutoff));
    neighbor->add_request(this, NeighConst::REQ_FULL | NeighConst::REQ_OCCASIONAL);
    list_is_checked_ = false;
}

void ComputeDeeptensor::compute_peratom() {
    invoked_peratom = update->ntimestep;
    neighbor->build_one(list_);
    if (!list_is_checked_) model_->check_list(model_type_, list_);
    list_is_checked_ = true;

    const size_t n_all = size_t(atom->nlocal + atom->nghost), width = size_t(size_peratom_cols);
    tensors_.resize(n_all * width);
    Results results{};
    results.atom_tensor = tensors_.data();
    model_->compute(0, 1, {model_type_, n_all ? atom->x[0] : nullptr}, list_, &results);

    const double length = model_->angstrom();
    tensor_rows_.resize(n_all);
    for (size_t i = 0; i < n_all; ++i) {
        tensor_rows_[i] = &tensors_[i * width];
        for (size_t c = 0; c < width; ++c)
            tensor_rows_[i][c] *= atom->mask[i] & groupbit ? length : 0;
    }
    array_atom = tensor_rows_.data();
}

}  // namespace dpaot_lammps
