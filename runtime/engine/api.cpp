// The C interface: checks arguments and results, and turns exceptions into status codes.
#include "artefact.h"
#include "cell_list.h"

using namespace dpaot;

struct dpaot_model {
    dpaot_model(const char* path, const dpaot_options& options)
        : artefact(path, options, warnings), target(artefact.program->target()) {
        const ModelInfo& model = artefact.info;
        for (const std::string& name : model.type_names) names.push_back(name.c_str());
        info = {model.cutoff, model.n_types(), names.data(), model.n_fparam, model.n_aparam,
                !model.default_fparam.empty(), model.halo_width, artefact.backend.c_str(), artefact.precision.c_str(),
                target.c_str()};
    }

    Warnings warnings;
    Artefact artefact;
    CellList cells;
    std::string target;
    std::vector<const char*> names;
    dpaot_info info;
};

namespace {

constexpr double farthest = 1e9;  // Angstrom; beyond it, float64 resolves distances worse than 1e-7

thread_local std::string last_error;

template <class Body>
dpaot_status guarded(Body body) {
    try {
        body();
        return DPAOT_OK;
    } catch (const Error& error) {
        last_error = error.what();
        return error.status;
    } catch (const std::bad_alloc&) {
        last_error = "out of memory; use fewer atoms for each process";
    } catch (const std::exception& error) {
        last_error = error.what();
    }
    return DPAOT_FAILED;
}

void require_pointers(bool present) {
    if (!present) throw Error(DPAOT_BAD_INPUT, "a required pointer is NULL");
}

bool all_finite(const double* values, size_t count) {
    return std::all_of(values, values + count, [](double value) { return std::isfinite(value); });
}

// The atoms with the default fparam filled in.
dpaot_atoms checked(const ModelInfo& info, dpaot_atoms atoms) {
    if (atoms.count < 0) throw Error(DPAOT_BAD_INPUT, "the number of atoms is negative");
    require_pointers(atoms.count == 0 || (atoms.positions && atoms.types));
    for (int32_t i = 0; i < atoms.count; ++i) {
        const double* p = atoms.positions + 3 * size_t(i);
        const int32_t type = atoms.types[i], name = atoms.ids ? atoms.ids[i] : i;
        if (type < -1 || type >= info.n_types())
            throw Error(DPAOT_BAD_INPUT, "atom ", name, " has type ", type, ", but the model has types 0 to ",
                        info.n_types() - 1);
        if (type >= 0 && !(std::abs(p[0]) + std::abs(p[1]) + std::abs(p[2]) < farthest))
            throw Error(DPAOT_BAD_INPUT, "the coordinates of atom ", name, " are not finite, or beyond ", farthest,
                        " A: (", p[0], ", ", p[1], ", ", p[2], "). Check the structure and the time step");
    }
    if (!atoms.fparam && !info.default_fparam.empty()) atoms.fparam = info.default_fparam.data();
    if (info.n_fparam && !atoms.fparam)
        throw Error(DPAOT_BAD_INPUT, "the model needs fparam (", info.n_fparam, " per frame) and has no default");
    if (info.n_aparam && atoms.count && !atoms.aparam)
        throw Error(DPAOT_BAD_INPUT, "the model needs aparam (", info.n_aparam, " per atom)");
    if (!all_finite(atoms.fparam, size_t(info.n_fparam))) throw Error(DPAOT_BAD_INPUT, "fparam is not finite");
    return atoms;
}

void prepare(dpaot_model& model, const System& system, size_t count, const dpaot_results& results) {
    require_pointers(count == 0 || results.forces);
    const size_t n_aparam = size_t(model.info.n_aparam);
    for (int32_t k = 0; n_aparam && k < system.list.n_centers; ++k)
        if (const int32_t i = system.list.centers[k]; !all_finite(system.atoms.aparam + size_t(i) * n_aparam, n_aparam))
            throw Error(DPAOT_BAD_INPUT, "aparam of atom ", system.name_of(i), " is not finite");
    model.artefact.program->prepare(system);
}

void compute(dpaot_model& model, const System& system, size_t count, dpaot_results& results) {
    results.energy = 0;
    std::fill_n(results.forces, 3 * count, 0.0);
    if (results.virial) std::fill_n(results.virial, 9, 0.0);
    if (results.atom_energy) std::fill_n(results.atom_energy, count, 0.0);
    if (results.atom_virial) std::fill_n(results.atom_virial, 9 * count, 0.0);
    model.artefact.program->compute(system, results, model.warnings);
    if (!std::isfinite(results.energy) || !all_finite(results.forces, 3 * count))
        throw Error(DPAOT_BAD_INPUT, "the model's result is not finite; look for atoms that are far too close");
}

}  // namespace

dpaot_status dpaot_open(const char* path, const dpaot_options* options, dpaot_model** model) {
    return guarded([&] {
        require_pointers(path && model);
        *model = nullptr;
        *model = new dpaot_model(path, options ? *options : dpaot_options{});
    });
}

void dpaot_close(dpaot_model* model) { delete model; }

const dpaot_info* dpaot_model_info(const dpaot_model* model) { return model ? &model->info : nullptr; }

dpaot_status dpaot_compute_with_list(dpaot_model* model, const dpaot_atoms* atoms, const dpaot_neighbors* list,
                                     dpaot_results* results) {
    System system{};
    dpaot_status status = guarded([&] {
        require_pointers(model && atoms && list && results);
        require_pointers(list->n_centers == 0 || (list->centers && list->counts && list->neighbors));
        if (model->info.halo_width && !list->exchange)
            throw Error(DPAOT_BAD_INPUT, "the model passes messages between atoms, so the list needs an exchange");
        system = {checked(model->artefact.info, *atoms), *list};
        system.has_hidden = std::any_of(atoms->types, atoms->types + atoms->count, [](int32_t t) { return t < 0; });
        prepare(*model, system, size_t(atoms->count), *results);
    });
    const dpaot_exchange* exchange = model && model->info.halo_width && list ? list->exchange : nullptr;
    if (exchange && exchange->agree(exchange->context, status != DPAOT_OK) && status == DPAOT_OK) {
        last_error = "another domain failed";
        status = DPAOT_ELSEWHERE;
    }
    return status != DPAOT_OK ? status : guarded([&] { compute(*model, system, size_t(atoms->count), *results); });
}

dpaot_status dpaot_compute(dpaot_model* model, const dpaot_atoms* atoms, const double* cell, const int32_t* periodic,
                           dpaot_results* results) {
    return guarded([&] {
        require_pointers(model && atoms && results);
        const ModelInfo& info = model->artefact.info;
        const System system = model->cells.update(checked(info, *atoms), cell, periodic, info.cutoff);
        prepare(*model, system, size_t(atoms->count), *results);
        compute(*model, system, size_t(atoms->count), *results);
    });
}

const char* dpaot_last_error(void) { return last_error.c_str(); }

const char* dpaot_next_warning(dpaot_model* model) { return model ? model->warnings.next() : nullptr; }
