#include "model_info.h"

#include <algorithm>
#include <set>

#include "../neighbors/input_limits.h"

namespace dpaot {
namespace {

constexpr int max_width = 1 << 16;

// The outputs of an energy model. Their names mean the same in every model.
const Json& energy_outputs() {
    static const Json outputs = Json::parse(R"([
        {"name": "atom_energy", "width": 1, "per_atom": true, "label": "atom_ener"},
        {"name": "energy", "width": 1, "per_atom": false, "label": "energy", "sum_of": "atom_energy"},
        {"name": "forces", "width": 3, "per_atom": true, "label": "force", "derivative_of": "energy", "by": "positions"},
        {"name": "virial", "width": 9, "per_atom": false, "label": "virial", "derivative_of": "energy", "by": "strain"},
        {"name": "atom_virial", "width": 9, "per_atom": true, "derivative_of": "energy", "by": "strain"}
    ])");
    return outputs;
}

Json tensor_outputs(const std::string& label, int width) {
    const Json rows{{"name", "atom_tensor"}, {"width", width}, {"per_atom", true}, {"label", "atomic_" + label}};
    const Json total{
        {"name", "tensor"}, {"width", width}, {"per_atom", false}, {"label", label}, {"sum_of", "atom_tensor"}};
    return Json::list_of(std::vector<Json>{rows, total});
}

Json implied_outputs(const std::string& output) {
    if (output == "energy") return energy_outputs();
    if (output == "dipole") return tensor_outputs("dipole", 3);
    if (output == "polar") return tensor_outputs("polarizability", 9);
    throw Malformed("its output is unknown");
}

Json implied_inputs(const Json& model) {
    std::vector<Json> inputs;
    if (model["numb_fparam"].integer(0, max_width))
        inputs.push_back({{"name", "fparam"},
                          {"width", model["numb_fparam"]},
                          {"per_atom", false},
                          {"default", model["default_fparam"]}});
    if (model["numb_aparam"].integer(0, max_width))
        inputs.push_back({{"name", "aparam"}, {"width", model["numb_aparam"]}, {"per_atom", true}});
    return Json::list_of(inputs);
}

void read_ranges(const Json& ranges, Quantity& input) {
    for (const Json& range : ranges.items()) {
        const std::vector<Json>& ends = range.items();
        if (ends.size() != 2) throw Malformed("a range of ", input.name, " needs two numbers");
        input.ranges.emplace_back(ends[0].integer(-max_width, max_width), ends[1].integer(-max_width, max_width));
    }
    if (!input.ranges.empty() && (input.per_atom || int(input.ranges.size()) != input.width))
        throw Malformed("the ranges of ", input.name, " have the wrong length");
}

Quantity read_quantity(const Json& entry) {
    Quantity quantity;
    quantity.name = entry["name"].string();
    quantity.width = int(entry["width"].integer(1, max_width));
    quantity.per_atom = entry["per_atom"].boolean();
    quantity.sum_of = string_or_empty(entry, "sum_of");
    quantity.derivative_of = string_or_empty(entry, "derivative_of");
    const std::string by = string_or_empty(entry, "by");
    quantity.is_assembled = by == "positions" || by == "strain" || by == "partners";
    string_or_empty(entry, "label");  // Python reads it
    if (is_given(entry, "default")) {
        std::vector<double>& values = quantity.default_value.emplace();
        for (const Json& value : entry["default"].items())
            values.push_back(value.number());
        if (quantity.per_atom || int(values.size()) != quantity.width)
            throw Malformed("the default of ", quantity.name, " has the wrong length");
    }
    if (is_given(entry, "ranges")) read_ranges(entry["ranges"], quantity);
    return quantity;
}

std::vector<Quantity> read_quantities(const Json& entries) {
    std::vector<Quantity> quantities;
    std::set<std::string> names;
    if (entries.items().size() > 256) throw Malformed("it has too many inputs or outputs");
    for (const Json& entry : entries.items()) {
        quantities.push_back(read_quantity(entry));
        if (!names.insert(quantities.back().name).second)
            throw Malformed("it declares ", quantities.back().name, " twice");
    }
    return quantities;
}

// By type, whether an output has a value for it.
std::vector<bool> read_types(const Json& output, int n_types) {
    const bool lists_types = is_given(output, "types");
    std::vector<bool> has(size_t(n_types), !lists_types);
    if (lists_types)
        for (const Json& type : output["types"].items())
            has[size_t(type.integer(0, n_types - 1))] = true;
    return has;
}

void read_means(const Json& entries, ModelInfo& info) {
    for (size_t k = 0; k < info.outputs.size(); ++k) {
        const Json& entry = entries.items()[k];
        if (!is_given(entry, "is_mean") || !entry["is_mean"].boolean()) continue;
        Quantity& output = info.outputs[k];
        if (output.sum_of.empty()) throw Malformed("its output ", output.name, " is the mean of nothing");
        output.mean_over = read_types(entry, info.n_types());
    }
}

Partners read_partners(const Json& entry, const ModelInfo& info) {
    Partners partners{{}, entry["has_placeholders"].boolean()};
    for (const Json& scale : entry["scales"].items())
        partners.scales.push_back(scale.number());
    const auto is_plausible = [](double scale) { return scale >= 0 && scale <= max_cutoff; };
    const auto is_last_vector = [](const std::vector<Quantity>& quantities, const char* name) {
        if (quantities.empty()) return false;
        const Quantity& last = quantities.back();
        return last.name == name && last.width == 3 && last.per_atom;
    };
    const bool is_sound = int(partners.scales.size()) == info.n_types() &&
                          std::all_of(partners.scales.begin(), partners.scales.end(), is_plausible) &&
                          is_last_vector(info.inputs, "spin") && is_last_vector(info.outputs, "force_mag");
    if (!is_sound) throw Malformed("its virtual atoms for spin are not declared rightly");
    return partners;
}

const Quantity* named(const std::vector<Quantity>& quantities, const std::string& name) {
    for (const Quantity& quantity : quantities)
        if (quantity.name == name) return &quantity;
    return nullptr;
}

bool are_alike(const Quantity& a, const Quantity& b) {
    return a.width == b.width && a.per_atom == b.per_atom && a.sum_of == b.sum_of && a.is_assembled == b.is_assembled &&
           a.mean_over == b.mean_over;
}

// Callers size their arrays by these declarations, and by the usual meaning of the usual names.
void check_declarations(const ModelInfo& info) {
    static const std::vector<Quantity> usual = read_quantities(energy_outputs());
    size_t n_usual = 0;
    for (const Quantity& output : info.outputs) {
        const Quantity* like = named(usual, output.name);
        const Quantity* source = info.output(output.sum_of);
        n_usual += like != nullptr;
        bool is_sound = output.per_atom && !output.is_assembled;
        if (!output.sum_of.empty())
            is_sound = source && source->is_returned() && source->width == output.width && !output.per_atom &&
                       !output.is_assembled;
        if (like) is_sound = are_alike(output, *like);
        if (!is_sound) throw Malformed("its output ", output.name, " is not declared rightly");
    }
    if (info.outputs.empty() || (n_usual && n_usual != usual.size()))
        throw Malformed(
            "it needs an output, and with an energy all of atom_energy, energy, forces, virial and atom_virial");

    const Quantity *fparam = info.input("fparam"), *aparam = info.input("aparam"), *tensor = info.output("atom_tensor");
    if ((fparam && fparam->per_atom) || (aparam && !aparam->per_atom) || (tensor && !tensor->per_atom))
        throw Malformed("its fparam, aparam or atom_tensor is not declared rightly");
}

NeighborList read_list(const Json& entry, int n_types) {
    NeighborList list;
    for (const Json& limit : entry["cap"].items())
        list.cap.push_back(int(limit.integer(0, 1 << 20)));
    list.total_cap = int(entry["total_cap"].integer(0, 1 << 30));
    if (!list.cap.empty() && !list.total_cap) throw Malformed("a list has a cap but no total_cap");
    list.cap_key = entry["cap_key"].string();
    if (list.cap.size() > 1 && int(list.cap.size()) < n_types)
        throw Malformed("the cap of a list has the wrong length");
    if (list.cap.size() > 1) list.cap.resize(size_t(n_types));  // the rest is for types that were cut from the model
    return list;
}

}  // namespace

ModelInfo ModelInfo::of_programs() const {
    ModelInfo inner = *this;
    if (!partners) return inner;
    for (const std::string& name : type_names)
        inner.type_names.push_back(name + "_spin");
    inner.inputs.pop_back();
    inner.outputs.pop_back();
    inner.partners.reset();
    inner.is_magnetic.clear();
    return inner;
}

int ModelInfo::n_parameters() const {
    int total = 0;
    for (const Quantity& each : inputs)
        total += each.width;
    return total;
}

const Quantity* ModelInfo::input(const std::string& name) const { return named(inputs, name); }

const Quantity* ModelInfo::output(const std::string& name) const { return named(outputs, name); }

bool ModelInfo::is_plain_energy() const {
    return output("energy") && outputs.size() == energy_outputs().items().size();
}

std::vector<std::string> ModelInfo::returned() const {
    std::vector<std::string> names;
    for (const Quantity& each : outputs)
        if (each.is_returned()) names.push_back(each.name);
    if (output("energy")) names.insert(names.end(), {"gradient", "forces", "virial_terms", "needs_checks"});
    return names;
}

Json with_declarations(Json model) {
    if (model.has("outputs")) return model;
    model.set("outputs", implied_outputs(model["output"].string()));
    model.set("inputs", implied_inputs(model));
    model.set("lists", Json::list_of(std::vector<Json>()));  // such a file's programs apply the cap themselves
    return model;
}

ModelInfo read_info(const Json& model) {
    ModelInfo info;
    info.type_names = model["type_map"].strings();
    info.cutoff = model["cutoff"].number();
    if (info.type_names.empty() || info.type_names.size() > 4096 || !(info.cutoff > 0 && info.cutoff <= max_cutoff))
        throw Malformed("its elements or its cutoff are out of range");
    info.center_share = model["center_share"].number();
    if (model.has("least_distance")) info.least_distance = model["least_distance"].number();
    if (model.has("unseen_types"))
        for (const Json& type : model["unseen_types"].items())
            info.unseen_types.push_back(size_t(type.integer(0, info.n_types() - 1)));
    info.halo_width = int(model["halo_width"].integer(0, 1 << 20));
    info.inputs = read_quantities(model["inputs"]);
    info.outputs = read_quantities(model["outputs"]);
    read_means(model["outputs"], info);
    const Quantity* spin = info.input("spin");
    if (spin && spin->per_atom && spin->width == 3 && info.output("force_mag"))
        info.is_magnetic = read_types(model["outputs"].items()[info.position_of_output("force_mag")], info.n_types());
    if (is_given(model, "partners")) info.partners = read_partners(model["partners"], info);

    const ModelInfo inner = info.of_programs();
    if (!model["lists"].items().empty()) info.edges = read_list(model["lists"].items()[0], inner.n_types());
    check_declarations(inner);
    if (info.partners && !inner.is_plain_energy()) throw Malformed("only an energy model has virtual atoms for spin");
    return info;
}

}  // namespace dpaot
