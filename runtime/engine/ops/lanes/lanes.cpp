// Compiled once per instruction set, with -DDPAOT_ISA=name and that set's flags.
#include "../isa.h"
#include "functions.h"
#include "products.h"
#include "sums.h"
#include "transfers.h"

namespace dpaot::lanes {
namespace {

template <class Real>
constexpr Kernels<Real> collect() {
    using Products = ProductKernels<Real>;
    using Sums = SumKernels<Real>;
    using Functions = FunctionKernels<Real>;
    using Transfers = TransferKernels<Real>;
    Kernels<Real> kernels{};
    kernels.name = DPAOT_ISA_NAME;
    kernels.lanes = Products::lanes;
    kernels.single_panel = Products::n_sums;
    kernels.tile_panel = Products::n_sums / tile_slots;
    kernels.sum = Sums::sum;
    kernels.product = Products::product;
    kernels.linear = Products::linear;
    kernels.function = Functions::template function<>;
    kernels.maximum = Sums::maximum;
    kernels.stored_product = Products::stored_product;
    kernels.load = Transfers::load_rows;
    kernels.store = Transfers::store_rows;
    kernels.accumulate = Transfers::accumulate;
    kernels.read_lines = Transfers::read_lines;
    kernels.write_lines = Transfers::write_lines;
    return kernels;
}

}  // namespace

const KernelSet DPAOT_ISA_KERNELS = {collect<float>(), collect<double>()};

}  // namespace dpaot::lanes
