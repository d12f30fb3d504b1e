// The C interface of include/dpaot.h.
#include <optional>

#include "../driver/evaluation.h"
#include "../driver/grade.h"
#include "private.h"
#include "status.h"

using namespace dpaot;

namespace {

std::vector<dpaot_quantity> for_c(const std::vector<Quantity>& quantities) {
    std::vector<dpaot_quantity> found;
    for (const Quantity& each : quantities) {
        const char* derivative_of = each.derivative_of.empty() ? nullptr : each.derivative_of.c_str();
        found.push_back({each.name.c_str(), each.width, each.per_atom, derivative_of});
    }
    return found;
}

int width_of(const Quantity* quantity) { return quantity ? quantity->width : 0; }

void summarise(dpaot_model& model) {
    const ModelInfo& info = model.info;
    for (const std::string& name : info.type_names)
        model.type_names.push_back(name.c_str());
    model.inputs = for_c(info.inputs);
    model.outputs = for_c(info.outputs);
    if (model.grade) model.outputs.push_back(for_c(model.grade->info.outputs)[0]);

    dpaot_info& summary = model.summary;
    summary.cutoff = info.cutoff;
    summary.n_types = info.n_types();
    summary.type_names = model.type_names.data();
    summary.n_fparam = width_of(info.input("fparam"));
    summary.n_aparam = width_of(info.input("aparam"));
    summary.has_default_fparam = summary.n_fparam && info.input("fparam")->default_value;
    summary.halo_width = info.halo_width;
    summary.tensor_size = width_of(info.output("atom_tensor"));
    summary.backend = model.backend.c_str();
    summary.precision = model.precision.c_str();
    summary.target = model.target.c_str();
    summary.device = model.device.c_str();
    summary.reach_per_moment = reach_per_moment(info);
}

const dpaot_quantity* entry_at(const std::vector<dpaot_quantity>& quantities, int32_t index) {
    return index >= 0 && size_t(index) < quantities.size() ? &quantities[size_t(index)] : nullptr;
}

// The caller's arrays, in the order in which the models declare them.
struct Arrays {
    std::vector<const double*> inputs;
    std::vector<double*> outputs;
};

// Appends the arrays of `results`. Those that are no output of this model are set to zero.
void append_outputs(dpaot_results& results, double* magnetic_forces, const ModelInfo& info, size_t n_atoms,
                    std::vector<double*>& arrays) {
    if (n_atoms && info.output("energy") && !results.forces)
        throw Error(DPAOT_BAD_INPUT, "an energy model needs results.forces");
    if (n_atoms && !info.output("energy") && !info.output("atom_tensor"))
        throw Error(DPAOT_BAD_INPUT, "the model gives neither an energy nor a tensor; use dpaot_compute_named");
    if (n_atoms && !info.output("energy") && !results.atom_tensor)
        throw Error(DPAOT_BAD_INPUT, "a tensor model needs results.atom_tensor");

    const struct {
        const char* name;
        double* array;
        size_t size;
    } members[] = {{"energy", &results.energy, 1},
                   {"forces", results.forces, 3 * n_atoms},
                   {"virial", results.virial, 9},
                   {"atom_energy", results.atom_energy, n_atoms},
                   {"atom_virial", results.atom_virial, 9 * n_atoms},
                   {"atom_tensor", results.atom_tensor, 0},
                   {"force_mag", magnetic_forces, 3 * n_atoms}};
    const size_t first = arrays.size();
    arrays.resize(first + info.outputs.size());
    for (const auto& [name, array, size] : members) {
        if (info.output(name)) {
            arrays[first + info.position_of_output(name)] = array;
        } else if (array) {
            std::fill_n(array, size, 0.0);
        }
    }
}

size_t position_of(const char* name, const std::vector<Quantity>& quantities, const char* role) {
    std::string names;
    for (size_t k = 0; k < quantities.size(); ++k) {
        if (quantities[k].name == name) return k;
        names += (k ? ", " : "") + quantities[k].name;
    }
    throw Error(DPAOT_BAD_INPUT, "the model has no ", role, " '", name, "'; it has ", names.empty() ? "none" : names);
}

std::vector<const double*> inputs_in(const dpaot_atoms& atoms, const dpaot_input* named, const ModelInfo& info) {
    std::vector<const double*> arrays;
    for (const Quantity& input : info.inputs)
        arrays.push_back(input.name == "fparam" ? atoms.fparam : input.name == "aparam" ? atoms.aparam : nullptr);
    for (const dpaot_input* input = named; input && input->name; ++input)
        arrays[position_of(input->name, info.inputs, "input")] = input->values;
    return arrays;
}

bool names_grade(const dpaot_output& output, const dpaot_model& model) {
    return std::string_view(output.name) == grade_name && !model.info.output(grade_name);
}

// The model, its grade, or both in this order: a grade alone costs no forces.
std::vector<dpaot_model*> models_for(dpaot_model* model, const dpaot_output* outputs) {
    bool wants_grade = false, wants_others = false;
    for (const dpaot_output* output = outputs; model && output && output->name; ++output)
        (names_grade(*output, *model) ? wants_grade : wants_others) = true;
    if (!wants_grade || !model->grade) return {model};
    if (!wants_others) return {model->grade.get()};
    return {model, model->grade.get()};
}

// `find_arrays` returns the caller's Arrays.
template <class FindArrays>
dpaot_status compute(dpaot_model* const* models, int32_t count, const dpaot_atoms* atoms, FindArrays find_arrays) {
    std::optional<Evaluation> evaluation;
    const dpaot_exchange* exchange = nullptr;
    dpaot_status status = guarded([&] {
        require_pointers(models && count > 0 && atoms && !std::count(models, models + count, nullptr));
        const auto passes_messages = [](dpaot_model* model) { return model->info.halo_width > 0; };
        if (atoms->list && std::any_of(models, models + count, passes_messages)) exchange = atoms->list->exchange;
        if (atoms->count < 0) throw Error(DPAOT_BAD_INPUT, "the number of atoms is negative");
        evaluation.emplace(models, size_t(count));
        const Arrays arrays = find_arrays();
        evaluation->add({*atoms, arrays.inputs.data(), arrays.outputs.data()});
    });
    // A domain that has failed must not leave the others waiting in the exchanges of the next model.
    for (int32_t k = 0; k < std::max(count, 1); ++k) {
        if (exchange && exchange->agree(exchange->context, status != DPAOT_OK) && status == DPAOT_OK) {
            last_error = "another domain failed";
            status = DPAOT_ELSEWHERE;
        }
        if (status != DPAOT_OK) break;
        status = guarded([&] { evaluation->finish(size_t(k)); });
        if (status == DPAOT_FAILED) break;
    }
    return status;
}

}  // namespace

dpaot_status dpaot_open_abi(int32_t abi, const char* path, const dpaot_options* options, dpaot_model** model) {
    return guarded([&] {
        require_pointers(path && model);
        *model = nullptr;
        if (abi != DPAOT_ABI)
            throw Error(DPAOT_UNAVAILABLE, "this program was compiled for another release of dpaot; compile it again");
        std::unique_ptr<dpaot_model> opened = open_model(path, options ? *options : dpaot_options{});
        summarise(*opened);
        *model = opened.release();
    });
}

void dpaot_close(dpaot_model* model) { delete model; }

const dpaot_info* dpaot_model_info(const dpaot_model* model) { return model ? &model->summary : nullptr; }

const dpaot_quantity* dpaot_model_input(const dpaot_model* model, int32_t index) {
    return model ? entry_at(model->inputs, index) : nullptr;
}

const dpaot_quantity* dpaot_model_output(const dpaot_model* model, int32_t index) {
    return model ? entry_at(model->outputs, index) : nullptr;
}

dpaot_status dpaot_compute(dpaot_model* model, const dpaot_atoms* atoms, dpaot_results* results) {
    return dpaot_compute_committee(&model, 1, atoms, results);
}

dpaot_status dpaot_compute_committee(dpaot_model* const* models, int32_t count, const dpaot_atoms* atoms,
                                     dpaot_results* results) {
    return dpaot_private_compute_with_inputs(models, count, atoms, nullptr, results, nullptr);
}

dpaot_status dpaot_private_compute_with_inputs(dpaot_model* const* models, int32_t count, const dpaot_atoms* atoms,
                                               const dpaot_input* inputs, dpaot_results* results,
                                               double* const* magnetic_forces) {
    return compute(models, count, atoms, [&] {
        require_pointers(results);
        if (!inputs && atoms->count && models[0]->info.input("spin"))
            throw Error(DPAOT_BAD_INPUT, "the model needs spin; give it to dpaot_compute_named");
        Arrays arrays{inputs_in(*atoms, inputs, models[0]->info), {}};
        for (int32_t k = 0; k < count; ++k)
            append_outputs(results[k], magnetic_forces ? magnetic_forces[k] : nullptr, models[k]->info,
                           size_t(atoms->count), arrays.outputs);
        return arrays;
    });
}

dpaot_status dpaot_compute_named(dpaot_model* model, const dpaot_atoms* atoms, const dpaot_input* inputs,
                                 const dpaot_output* outputs) {
    const std::vector<dpaot_model*> models = models_for(model, outputs);
    return compute(models.data(), int32_t(models.size()), atoms, [&] {
        require_pointers(outputs);
        std::vector<Quantity> declared;
        for (const dpaot_model* each : models)
            declared.insert(declared.end(), each->info.outputs.begin(), each->info.outputs.end());
        Arrays arrays{inputs_in(*atoms, inputs, model->info), std::vector<double*>(declared.size())};
        for (const dpaot_output* output = outputs; output->name; ++output) {
            if (names_grade(*output, *model) && !model->grade) throw no_grade(model->info);
            double*& array = arrays.outputs[position_of(output->name, declared, "output")];
            if (array) throw Error(DPAOT_BAD_INPUT, "the output '", output->name, "' is asked for twice");
            array = output->values;
        }
        return arrays;
    });
}

const char* dpaot_last_error(void) { return last_error.c_str(); }

const char* dpaot_next_warning(dpaot_model* model) { return model ? model->warnings.next() : nullptr; }
