// Compiled once per instruction set, with -DDPAOT_ISA=name and that set's flags.
#include "edge_kernels.h"
#include "net_kernels.h"

#define DPAOT_QUOTE_(name) #name
#define DPAOT_QUOTE(name) DPAOT_QUOTE_(name)
#define DPAOT_JOIN_(a, b) a##b
#define DPAOT_JOIN(a, b) DPAOT_JOIN_(a, b)

namespace dpaot {
namespace {

template <class Real>
constexpr Kernels<Real> collect() {
    using Edge = EdgeKernels<Real>;
    using Net = NetKernels<Real>;
    return {DPAOT_QUOTE(DPAOT_ISA), Net::lanes, int(Net::block),     Edge::moments, Edge::gradients, Net::features,
            Net::feature_gradients, Net::layer, Net::layer_gradient, Net::activate};
}

}  // namespace

const KernelSet DPAOT_JOIN(kernels_, DPAOT_ISA) = {collect<float>(), collect<double>()};

}  // namespace dpaot
