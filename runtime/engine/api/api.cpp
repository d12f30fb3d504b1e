// The C interface: checks arguments and results, and turns exceptions into status codes.
#include "../driver/artefact.h"
#include "../neighbors/cell_list.h"
#include "../host/machine.h"
#include "../neighbors/pruned_list.h"

using namespace dpaot;

struct dpaot_model {
    dpaot_model(const char* path, const dpaot_options& options)
        : artefact(path, options, warnings), target(artefact.program->target()) {
        const ModelInfo& model = artefact.info;
        for (const std::string& name : model.type_names) names.push_back(name.c_str());
        info = {model.cutoff, model.n_types(), names.data(), model.n_fparam, model.n_aparam,
                !model.default_fparam.empty(), model.halo_width, model.tensor_size, artefact.backend.c_str(),
                artefact.precision.c_str(), target.c_str(), artefact.device.c_str()};
    }

    Warnings warnings;
    Artefact artefact;
    CellList cells;
    CellList committee_cells;  // for a longer cutoff than its own, so that calls in turn keep both lists
    PrunedList pruned;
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

void check_atoms(const ModelInfo& info, const dpaot_atoms& atoms) {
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
    if (info.n_aparam && atoms.count && !atoms.aparam)
        throw Error(DPAOT_BAD_INPUT, "the model needs aparam (", info.n_aparam, " per atom)");
}

void check_list(const dpaot_neighbors& list, int32_t n_atoms, bool needs_exchange) {
    require_pointers(list.n_centers == 0 || (list.centers && list.counts && list.neighbors));
    if (needs_exchange && !list.exchange)
        throw Error(DPAOT_BAD_INPUT, "the model passes messages between atoms, so the list needs an exchange");
    if (list.n_centers < 0 || list.n_centers > n_atoms)
        throw Error(DPAOT_BAD_INPUT, "the list has ", list.n_centers, " centres among ", n_atoms, " atoms");
    std::vector<bool> seen(static_cast<size_t>(n_atoms));
    for (int32_t k = 0; k < list.n_centers; ++k) {
        const int32_t i = list.centers[k];
        if (i < 0 || i >= n_atoms || list.counts[i] < 0 || seen[size_t(i)])
            throw Error(DPAOT_BAD_INPUT, "centre ", k, " of the list is no atom, comes twice, or has a negative count");
        seen[size_t(i)] = true;
    }
}

void check_alike(dpaot_model* const* models, int32_t count) {
    const ModelInfo& first = models[0]->artefact.info;
    for (int32_t k = 1; k < count; ++k) {
        const ModelInfo& other = models[k]->artefact.info;
        if (std::find(models, models + k, models[k]) != models + k)
            throw Error(DPAOT_BAD_INPUT, "a model appears twice in the committee; open its file twice");
        if (other.type_names != first.type_names || other.n_fparam != first.n_fparam || other.n_aparam != first.n_aparam)
            throw Error(DPAOT_BAD_INPUT, "models 1 and ", k + 1, " differ in their elements or their parameters");
    }
}

// One neighbour list for all the models.
System shared_system(dpaot_model* const* models, int32_t count, const dpaot_atoms& given, bool needs_exchange) {
    dpaot_model& first = *models[0];
    double cutoff = 0;
    for (int32_t k = 0; k < count; ++k) cutoff = std::max(cutoff, models[k]->info.cutoff);
    System system{given, {}};
    check_atoms(first.artefact.info, given);
    if (given.list) {
        if (given.cell) throw Error(DPAOT_BAD_INPUT, "give a cell or a neighbour list, not both");
        check_list(*given.list, given.count, needs_exchange);
        system.list = *given.list;
        system.list.revision = std::max<int64_t>(given.list->revision, 0);
        system.has_hidden = std::any_of(given.types, given.types + given.count, [](int32_t t) { return t < 0; });
    } else {
        CellList& cells = cutoff == first.info.cutoff ? first.cells : first.committee_cells;
        system = cells.update(given, given.cell, given.periodic, cutoff);
    }
    for (int32_t k = 0; k < system.list.n_centers; ++k) system.refuse_crowded(system.list.centers[k], cutoff);
    const size_t n_aparam = size_t(first.info.n_aparam);
    for (int32_t k = 0; n_aparam && k < system.list.n_centers; ++k)
        if (const int32_t i = system.list.centers[k]; !all_finite(given.aparam + size_t(i) * n_aparam, n_aparam))
            throw Error(DPAOT_BAD_INPUT, "aparam of atom ", system.name_of(i), " is not finite");
    return count > 1 ? first.pruned.update(system, cutoff) : system;
}

System with_default_fparam(const ModelInfo& info, System system) {
    if (!system.atoms.fparam && !info.default_fparam.empty()) system.atoms.fparam = info.default_fparam.data();
    if (info.n_fparam && !system.atoms.fparam)
        throw Error(DPAOT_BAD_INPUT, "the model needs fparam (", info.n_fparam, " per frame) and has no default");
    if (!all_finite(system.atoms.fparam, size_t(info.n_fparam))) throw Error(DPAOT_BAD_INPUT, "fparam is not finite");
    return system;
}

void compute(dpaot_model& model, const System& system, size_t count, dpaot_results& results) {
    const size_t width = size_t(model.info.tensor_size);
    const std::pair<double*, size_t> arrays[] = {{results.forces, 3 * count},      {results.virial, 9},
                                                 {results.atom_energy, count},     {results.atom_virial, 9 * count},
                                                 {results.atom_tensor, width * count}};
    results.energy = 0;
    for (const auto& [array, size] : arrays)
        if (array) std::fill_n(array, size, 0.0);
    model.artefact.program->compute(system, results, model.warnings);
    if (!std::isfinite(results.energy) || !all_finite(width ? results.atom_tensor : results.forces, (width ? width : 3) * count))
        throw Error(DPAOT_BAD_INPUT, "the model's result is not finite; look for atoms that are far too close");
}

}  // namespace

dpaot_status dpaot_open_abi(int32_t abi, const char* path, const dpaot_options* options, dpaot_model** model) {
    return guarded([&] {
        require_pointers(path && model);
        *model = nullptr;
        if (abi != DPAOT_ABI)
            throw Error(DPAOT_UNAVAILABLE, "this program was compiled for another release of dpaot; compile it again");
        *model = new dpaot_model(path, options ? *options : dpaot_options{});
    });
}

void dpaot_close(dpaot_model* model) { delete model; }

const dpaot_info* dpaot_model_info(const dpaot_model* model) { return model ? &model->info : nullptr; }

dpaot_status dpaot_compute(dpaot_model* model, const dpaot_atoms* atoms, dpaot_results* results) {
    return dpaot_compute_committee(&model, 1, atoms, results);
}

dpaot_status dpaot_compute_committee(dpaot_model* const* models, int32_t count, const dpaot_atoms* atoms,
                                     dpaot_results* results) {
    std::vector<System> systems;
    const dpaot_exchange* exchange = nullptr;
    dpaot_status status = guarded([&] {
        require_pointers(models && count > 0 && atoms && results && !std::count(models, models + count, nullptr));
        const bool passes = std::any_of(models, models + count, [](dpaot_model* m) { return m->info.halo_width; });
        if (passes && atoms->list) exchange = atoms->list->exchange;
        check_alike(models, count);
        const System shared = shared_system(models, count, *atoms, passes);
        for (int32_t k = 0; k < count; ++k) {
            if (const bool tensor = models[k]->info.tensor_size; atoms->count && !(tensor ? results[k].atom_tensor : results[k].forces))
                throw Error(DPAOT_BAD_INPUT, tensor ? "a tensor model needs results.atom_tensor" : "an energy model needs results.forces");
            systems.push_back(with_default_fparam(models[k]->artefact.info, shared));
            models[k]->artefact.program->prepare(systems.back());
        }
    });
    // A domain that has failed must not leave the others waiting in the exchanges of the next model.
    for (int32_t k = 0; k < std::max(count, 1); ++k) {
        if (exchange && exchange->agree(exchange->context, status != DPAOT_OK) && status == DPAOT_OK) {
            last_error = "another domain failed";
            status = DPAOT_ELSEWHERE;
        }
        if (status != DPAOT_OK) break;
        status = guarded([&] { compute(*models[k], systems[size_t(k)], size_t(atoms->count), results[k]); });
        if (status == DPAOT_FAILED) break;
    }
    return status;
}

// For runtime/memory.py; not a part of the interface.
extern "C" DPAOT_API int64_t dpaot_private_free_memory(void) { return free_memory(); }

const char* dpaot_last_error(void) { return last_error.c_str(); }

const char* dpaot_next_warning(dpaot_model* model) { return model ? model->warnings.next() : nullptr; }
