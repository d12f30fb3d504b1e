// Gives the operators of ATen their values on the mock card. Each runs twice: as it would on a GPU, for its checks, its
// launches and its waits; and on the CPU, whose results then replace the others.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <regex>

#include "card.h"

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;

bool is_on_card(const Tensor& tensor) { return tensor.defined() && tensor.is_cuda(); }

// The same memory.
Tensor on_host(const Tensor& tensor) {
    if (!is_on_card(tensor)) return tensor;
    return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
}

// What the operator writes is copied, so that its run on the card finds it unchanged.
IValue for_cpu(const IValue& value, bool is_written) {
    if (value.isDevice()) return at::Device(at::kCPU);
    if (value.isTensor()) return is_written ? on_host(value.toTensor()).clone() : on_host(value.toTensor());
    if (!value.isList()) return value;
    c10::impl::GenericList items(value.toList().elementType());
    for (const IValue& item : value.toListRef())
        items.push_back(for_cpu(item, is_written));
    return items;
}

void give_values(IValue& target, const IValue& source) {
    if (target.isTensorList()) {
        for (size_t k = 0; k < target.toListRef().size(); ++k) {
            IValue item = target.toListRef()[k];
            give_values(item, source.toListRef()[k]);
        }
    } else if (!target.isTensor()) {
        target = source;
    } else if (const Tensor& tensor = target.toTensor(); tensor.defined()) {
        if (tensor.sizes() != source.toTensor().sizes()) tensor.resize_(source.toTensor().sizes());
        on_host(tensor).copy_(source.toTensor());
    }
}

// The stand-in carries those out itself.
bool is_plain_transfer(const c10::OperatorHandle& op, const std::vector<IValue>& given) {
    if (op.schema().name() != "aten::copy_") return false;
    const Tensor &to = given[0].toTensor(), &from = given[1].toTensor();
    return to.device() != from.device() && to.dtype() == from.dtype() && to.sizes() == from.sizes() &&
           to.is_contiguous() && from.is_contiguous();
}

class WithValues final : public c10::OperatorKernel {
public:
    explicit WithValues(c10::SafeKernelFunction real) : real_(std::move(real)) {}

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
        const std::vector<c10::Argument>& declared = op.schema().arguments();
        std::vector<IValue> given(stack->end() - ptrdiff_t(declared.size()), stack->end()), arguments;
        if (is_plain_transfer(op, given)) return real_.callBoxed(op, keys, stack);

        const Emulating emulating;
        const at::AutoDispatchBelowADInplaceOrView below_autograd;
        const auto is_written = [&](size_t k) {
            return declared[k].alias_info() && declared[k].alias_info()->isWrite();
        };
        for (size_t k = 0; k < given.size(); ++k)
            arguments.push_back(for_cpu(given[k], is_written(k)));
        torch::jit::Stack results = arguments;
        op.callBoxed(results);
        real_.callBoxed(op, keys, stack);

        for (size_t k = 0; k < given.size(); ++k)
            if (is_written(k)) give_values(given[k], arguments[k]);
        for (size_t k = 0; k < results.size(); ++k)
            give_values((*stack)[stack->size() - results.size() + k], results[k]);
    }

private:
    const c10::SafeKernelFunction real_;
};

bool computes_on_card(const c10::OperatorHandle& op) {
    static const std::regex has_no_values(
        "aten::(empty|resize|_resize|set_|record_stream|is_|_local_scalar|_efficient).*");
    const c10::FunctionSchema& schema = op.schema();
    if (schema.name() == "aten::copy_") return schema.overload_name().empty();
    if (schema.name().rfind("aten::", 0) != 0 || std::regex_match(schema.name(), has_no_values)) return false;
    for (const c10::Argument& result : schema.returns())
        if (result.alias_info() && !result.alias_info()->isWrite()) return false;  // a view
    const bool runs_on_cpu = op.hasKernelForDispatchKey(DispatchKey::CPU) ||
                             op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd);
    return op.hasKernelForDispatchKey(DispatchKey::CUDA) && runs_on_cpu;
}

struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

const torch::Library* const installed = [] {
    Silence silence;  // on replacing kernels
    const c10::WarningUtils::WarningHandlerGuard guard(&silence);
    auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
        const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
        if (!op || !computes_on_card(*op)) continue;
        auto kernel = std::make_unique<WithValues>(op->getComputedKernelForDispatchKey(DispatchKey::CUDA));
        library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    }
    return library;
}();

}  // namespace
