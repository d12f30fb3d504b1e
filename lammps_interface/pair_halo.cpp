// The halo of message-passing models, by LAMMPS's communication between owners and ghosts.
#include <algorithm>

#include "comm.h"
#include "pair_deepmd.h"

namespace LAMMPS_NS {

dpaot_exchange PairDpaot::halo() {
    static constexpr auto holding = [](void* context, double* rows, int32_t width) {
        PairDpaot* pair = static_cast<PairDpaot*>(context);
        pair->halo_rows_ = rows;
        pair->halo_width_ = size_t(width);
        return pair;
    };
    const auto agree = [](void* context, int32_t failed) {
        MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT32_T, MPI_MAX, static_cast<PairDpaot*>(context)->world);
        return failed;
    };
    const auto forward = [](void* context, double* rows, int32_t width) {
        PairDpaot* pair = holding(context, rows, width);
        pair->comm->forward_comm(pair, width);
    };
    const auto reverse = [](void* context, double* rows, int32_t width) {
        PairDpaot* pair = holding(context, rows, width);
        pair->comm->reverse_comm(pair, width);
    };
    return {this, agree, forward, reverse};
}

int PairDpaot::pack_forward_comm(int n, int* atoms, double* buffer, int, int*) {
    for (int k = 0; k < n; ++k) std::copy_n(halo_rows_ + atoms[k] * halo_width_, halo_width_, buffer + k * halo_width_);
    return int(n * halo_width_);
}

void PairDpaot::unpack_forward_comm(int n, int first, double* buffer) {
    std::copy_n(buffer, n * halo_width_, halo_rows_ + first * halo_width_);
}

int PairDpaot::pack_reverse_comm(int n, int first, double* buffer) {
    std::copy_n(halo_rows_ + first * halo_width_, n * halo_width_, buffer);
    return int(n * halo_width_);
}

void PairDpaot::unpack_reverse_comm(int n, int* atoms, double* buffer) {
    for (int k = 0; k < n; ++k)
        for (size_t c = 0; c < halo_width_; ++c) halo_rows_[atoms[k] * halo_width_ + c] += *buffer++;
}

}  // namespace LAMMPS_NS
