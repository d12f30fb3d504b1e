// Compiled once per instruction set, with -DDPAOT_ISA=name and that set's flags.
#include "compact/edges.h"
#include "compact/polynomials.h"
#include "edge_kernels.h"
#include "isa.h"
#include "list_kernels.h"
#include "net_kernels.h"
#include "series_kernels.h"

namespace dpaot {
namespace {

template <class Real>
constexpr Kernels<Real> collect() {
    using Edge = EdgeKernels<Real>;
    using Net = NetKernels<Real>;
    using Far = SeriesKernels<Real>;
    using Sums = PolynomialKernels<Real>;
    constexpr CompactKernels<Real> compact{compact_edges_for<Real>, Sums::features, Sums::feature_gradients};
    return {DPAOT_ISA_NAME,      Net::lanes,          int(Net::block),        Edge::moments,          Edge::gradients,
            Far::moments,        Far::gradients,      Net::features,          Net::feature_gradients, Net::layer,
            Net::layer_gradient, Net::factored_layer, Net::factored_gradient, Net::activate,          compact};
}

}  // namespace

const KernelSet DPAOT_ISA_KERNELS = {pick_within, collect<float>(), collect<double>()};

}  // namespace dpaot
