#include "manifest.h"

#include <algorithm>
#include <set>

#include "../neighbors/input_limits.h"

namespace dpaot {
namespace {

constexpr int format_version = 1;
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

bool is_given(const Json& entry, const std::string& key) { return entry.has(key) && !entry[key].is_null(); }

std::string string_or_empty(const Json& entry, const std::string& key) {
    return is_given(entry, key) ? entry[key].string() : "";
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
    quantity.is_assembled = by == "positions" || by == "strain";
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

const Quantity* named(const std::vector<Quantity>& quantities, const std::string& name) {
    for (const Quantity& quantity : quantities)
        if (quantity.name == name) return &quantity;
    return nullptr;
}

bool are_alike(const Quantity& a, const Quantity& b) {
    return a.width == b.width && a.per_atom == b.per_atom && a.sum_of == b.sum_of && a.is_assembled == b.is_assembled;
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

std::vector<std::string> roles_of(const ProgramEntry& program) {
    if (program.kind == "fused" && program.device == "cpu") return {"tables"};
    if (program.members.count("companion")) return {"package", "companion"};
    if (program.kind == "fused" || program.kind == "aoti") return {"package", "prepare"};
    if (program.kind == "native") return {"plan", "arrays"};
    if (program.kind == "torchscript") return {"module"};
    if (program.kind == "onnx") return {"graph"};
    return {};
}

}  // namespace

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
    if (!model["lists"].items().empty()) info.edges = read_list(model["lists"].items()[0], info.n_types());
    check_declarations(info);
    return info;
}

ProgramEntry::ProgramEntry(const Json& entry)
    : kind(entry["kind"].string()),
      device(entry["device"].string()),
      target(entry["target"].string()),
      precision(entry["precision"].string()) {
    for (const std::string& role : entry["members"].keys())
        members[role] = entry["members"][role].string();
    for (const std::string& role : roles_of(*this))
        member(role);

    const Json& needs = entry["requires"];
    needs.keys();
    machine = string_or_empty(needs, "machine");
    torch = string_or_empty(needs, "torch");
    if (needs.has("cpu_flags")) cpu_flags = needs["cpu_flags"].strings();
    if (needs.has("capability")) capability = int(needs["capability"].integer(0, 1 << 20));

    // Python prints these.
    for (const std::string& name : entry["error"].keys())
        entry["error"][name].number();
    entry["details"].keys();
}

const std::string& ProgramEntry::member(const std::string& role) const {
    const auto found = members.find(role);
    if (found == members.end()) throw Malformed("a program lacks its ", role);
    return found->second;
}

Manifest::Manifest(const std::string& text, const std::string& path) {
    const Json manifest = Json::parse(text);
    if (!manifest.has("format") || manifest["format"].dump() != "\"dpaot\"")
        throw Error(DPAOT_BAD_FILE, path, " is not a dpaot artefact, nor any other model file");
    if (const int64_t version = manifest["version"].integer(1, 1 << 30); version > format_version)
        throw Error(DPAOT_BAD_FILE, path, " has format version ", version,
                    ", newer than this dpaot reads; upgrade dpaot");
    model = with_declarations(manifest["model"]);
    info = read_info(model);
    for (const Json& entry : manifest["programs"].items())
        programs.emplace_back(entry);
    if (manifest.has("extrapolation")) grade.emplace(manifest["extrapolation"]);
    if (grade && (grade->kind != "native" || !info.output("energy") || info.output("extrapolation")))
        throw Malformed("its extrapolation grade is not declared rightly");

    // Python reads these.
    for (const char* section : {"versions", "sha256"})
        for (const std::string& name : manifest[section].keys())
            manifest[section][name].string();
    model["precision"].string();
    model["descriptor"].string();
}

}  // namespace dpaot
