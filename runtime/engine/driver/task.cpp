#include "task.h"

#include <iomanip>

namespace dpaot {
namespace {

bool all_finite(const double* values, size_t count) {
    return std::all_of(values, values + count, [](double value) { return std::isfinite(value); });
}

void check_ranges(const Quantity& input, const double* values) {
    std::string given, allowed;
    bool is_allowed = true;
    for (size_t k = 0; k < input.ranges.size(); ++k) {
        const auto [least, greatest] = input.ranges[k];
        is_allowed &= values[k] == std::round(values[k]) && values[k] >= least && values[k] <= greatest;
        given += text(k ? ", " : "", std::setprecision(10), values[k]);
        allowed += text(k ? " and " : "", "from ", least, " to ", greatest);
    }
    if (!is_allowed) throw Error(DPAOT_BAD_INPUT, input.name, " is [", given, "]; it must be whole numbers, ", allowed);
}

const double* checked_input(const Quantity& input, const double* values, const System& system, int32_t n_atoms) {
    if (!values && input.default_value) values = input.default_value->data();
    if (!values && (n_atoms || !input.per_atom)) throw missing(input);

    const size_t width = size_t(input.width);
    if (!input.per_atom && !all_finite(values, width)) throw Error(DPAOT_BAD_INPUT, input.name, " is not finite");
    check_ranges(input, values);
    for (int32_t k = 0; input.per_atom && k < system.list.n_centers; ++k) {
        const int32_t i = system.list.centers[k];
        if (!all_finite(values + size_t(i) * width, width))
            throw Error(DPAOT_BAD_INPUT, input.name, " of atom ", system.name_of(i), " is not finite");
    }
    return values;
}

size_t count_centers(const System& system, const std::vector<bool>& is_counted) {
    size_t count = 0;
    for (int32_t k = 0; !is_counted.empty() && k < system.list.n_centers; ++k) {
        const int32_t type = system.atoms.types[system.list.centers[k]];
        count += type >= 0 && is_counted[size_t(type)];
    }
    return count;
}

}  // namespace

Error missing(const Quantity& input) {
    return Error(DPAOT_BAD_INPUT, "the model needs ", input.name, " (", input.width,
                 input.per_atom ? " per atom)" : " per frame) and has no default");
}

Task::Task(const ModelInfo& info, const dpaot_atoms& given, const System& system, const double* const* input_arrays,
           double* const* output_arrays)
    : given(given), system(system), outputs(output_arrays, output_arrays + info.outputs.size()) {
    for (size_t k = 0; k < info.inputs.size(); ++k) {
        const double* values = checked_input(info.inputs[k], input_arrays[k], system, given.count);
        if (values) inputs.append(info.inputs[k], values);
    }
    for (size_t k = 0; k < outputs.size(); ++k)
        if (outputs[k]) std::fill_n(outputs[k], info.outputs[k].size(size_t(given.count)), 0.0);
    for (const Quantity& output : info.outputs)
        n_averaged_.push_back(count_centers(system, output.mean_over));
    if (!info.output("energy")) return;

    const auto array = [&](const char* name) -> double*& { return outputs[info.position_of_output(name)]; };
    if (!array("energy")) array("energy") = &unwanted_energy_;
    if (!array("forces")) {
        unwanted_forces_.resize(3 * size_t(given.count));
        array("forces") = unwanted_forces_.data();
    }
    energy = {array("energy"), array("forces"), array("virial"), array("atom_energy"), array("atom_virial")};
}

void Task::complete(const ModelInfo& info) const {
    for (size_t k = 0; k < outputs.size(); ++k) {
        if (!outputs[k]) continue;
        const size_t size = info.outputs[k].size(size_t(given.count));
        if (!all_finite(outputs[k], size)) throw not_finite();
        for (size_t a = 0; n_averaged_[k] && a < size; ++a)
            outputs[k][a] /= double(n_averaged_[k]);
    }
}

}  // namespace dpaot
