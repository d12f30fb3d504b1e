#include "evaluation.h"

#include <unordered_map>

namespace dpaot {
namespace {

void check_list(const dpaot_neighbors& list, int32_t n_atoms, bool needs_exchange) {
    require_pointers(list.n_centers == 0 || (list.centers && !list.counts == !list.neighbors));
    if (needs_exchange && !list.exchange)
        throw Error(DPAOT_BAD_INPUT, "the model passes messages between atoms, so the list needs an exchange");
    if (list.n_centers < 0 || list.n_centers > n_atoms)
        throw Error(DPAOT_BAD_INPUT, "the list has ", list.n_centers, " centres among ", n_atoms, " atoms");
    std::vector<bool> seen(static_cast<size_t>(n_atoms));
    for (int32_t k = 0; k < list.n_centers; ++k) {
        const int32_t i = list.centers[k];
        if (i < 0 || i >= n_atoms || (list.counts && list.counts[i] < 0) || seen[size_t(i)])
            throw Error(DPAOT_BAD_INPUT, "centre ", k, " of the list is no atom, comes twice, or has a negative count");
        seen[size_t(i)] = true;
    }
}

// For each atom, the first one with its id.
void find_owners(const dpaot_atoms& atoms, std::vector<int32_t>& owners) {
    if (atoms.count && !atoms.ids) throw Error(DPAOT_BAD_INPUT, "an exchange without `forward` needs the atoms' ids");
    std::unordered_map<int32_t, int32_t> first;
    owners.resize(size_t(atoms.count));
    for (int32_t i = 0; i < atoms.count; ++i) {
        const int32_t owner = owners[size_t(i)] = first.try_emplace(atoms.ids[i], i).first->second;
        if (atoms.types[i] != atoms.types[owner])
            throw Error(DPAOT_BAD_INPUT, "atoms of different types have the id ", atoms.ids[i]);
    }
}

bool take_the_same(const ModelInfo& first, const ModelInfo& second) {
    const auto alike = [](const Quantity& a, const Quantity& b) {
        return a.name == b.name && a.width == b.width && a.per_atom == b.per_atom;
    };
    return first.type_names == second.type_names &&
           std::equal(first.inputs.begin(), first.inputs.end(), second.inputs.begin(), second.inputs.end(), alike);
}

// Moments on the other types alone are the mark of names in the wrong order.
bool ignores_every_moment(const ModelInfo& info, const Request& request) {
    if (info.is_magnetic.empty()) return false;
    const double* spins = request.inputs[info.input("spin") - info.inputs.data()];
    bool has_magnetic_atom = false, has_moment = false;
    for (size_t i = 0; spins && i < size_t(request.atoms.count); ++i) {
        if (request.atoms.types[i] < 0) continue;
        const bool is_magnetic = info.is_magnetic[size_t(request.atoms.types[i])];
        const bool is_zero = spins[3 * i] == 0 && spins[3 * i + 1] == 0 && spins[3 * i + 2] == 0;
        if (is_magnetic && !is_zero) return false;
        has_magnetic_atom |= is_magnetic;
        has_moment |= !is_zero;
    }
    return has_magnetic_atom && has_moment;
}

}  // namespace

void require_pointers(bool present) {
    if (!present) throw Error(DPAOT_BAD_INPUT, "a required pointer is NULL");
}

void check_atoms(const dpaot_atoms& atoms, int n_types) {
    if (atoms.count < 0) throw Error(DPAOT_BAD_INPUT, "the number of atoms is negative");
    require_pointers(atoms.count == 0 || (atoms.positions && atoms.types));
    for (int32_t i = 0; i < atoms.count; ++i) {
        const int32_t type = atoms.types[i];
        if (type < -1 || type >= n_types)
            throw Error(DPAOT_BAD_INPUT, "atom ", atoms.ids ? atoms.ids[i] : i, " has type ", type,
                        ", but the model has types 0 to ", n_types - 1);
    }
    check_positions(atoms);
}

void check_committee(dpaot_model* const* models, size_t count) {
    for (size_t k = 0; k < count; ++k) {
        if (std::find(models, models + k, models[k]) != models + k)
            throw Error(DPAOT_BAD_INPUT, "a model appears twice in the committee; open its file twice");
        if (!take_the_same(models[0]->info, models[k]->info))
            throw Error(DPAOT_BAD_INPUT, "models 1 and ", k + 1, " differ in their elements or their parameters");
        const std::optional<Partners>&first = models[0]->info.partners, &own = models[k]->info.partners;
        if (first.has_value() != own.has_value() || (first && first->scales != own->scales))
            throw Error(DPAOT_BAD_INPUT, "models 1 and ", k + 1, " differ in their use_spin or virtual_scale");
        if (first && first->has_placeholders != own->has_placeholders)
            throw Error(DPAOT_BAD_INPUT, "of the spin models 1 and ", k + 1,
                        ", only one applies DeePMD-kit's sel; they cannot share their virtual atoms");
    }
}

Evaluation::Evaluation(dpaot_model* const* models, size_t count, int64_t first_frame)
    : models_(models, models + count), first_frame_(first_frame), tasks_(count) {
    check_committee(models, count);
    for (size_t k = 0; k < count; ++k) {
        passes_messages_ |= models[k]->info.halo_width > 0;
        models[k]->evaluator->start();
    }
}

template <class Body>
void Evaluation::naming_frame(size_t k, Body body) const {
    try {
        body();
    } catch (const Error& error) {
        if (first_frame_ < 0 || error.status != DPAOT_BAD_INPUT) throw;
        throw Error(error.status, "frame ", size_t(first_frame_) + k, ": ", error.what());
    }
}

void Evaluation::add(const Request& request) {
    naming_frame(tasks_[0].size(), [&] {
        check(request.atoms);
        const dpaot_model& first = *models_[0];
        Points* points = nullptr;
        if (first.info.partners)
            points = &points_.emplace_back(first.info, request.atoms, request.inputs, first.exchange_floats);
        const dpaot_atoms& atoms = points ? points->as_atoms() : request.atoms;
        const double* const* inputs = points ? points->inputs() : request.inputs;
        const System system = shared_system(atoms, points);

        double* const* outputs = request.outputs;
        for (size_t k = 0; k < models_.size(); ++k) {
            dpaot_model& model = *models_[k];
            double* const* arrays = points ? points->outputs_for(model.info, outputs) : outputs;
            const Task& task = tasks_[k].emplace_back(model.program_info, atoms, system, inputs, arrays);
            model.unseen.meet(model.info, request.atoms.types, size_t(request.atoms.count));
            if (ignores_every_moment(model.info, request))
                model.warnings.once("moments", "only atoms that the model does not take for magnetic have moments, "
                                               "and those are ignored; check the elements' names, and use_spin");
            model.evaluator->add(task, model.warnings);
            outputs += model.info.outputs.size();
        }
    });
}

void Evaluation::finish(size_t k) {
    dpaot_model& model = *models_[k];
    model.unseen.warn(model.info, model.warnings);
    model.evaluator->finish(model.warnings);
    for (size_t frame = 0; frame < tasks_[k].size(); ++frame)
        naming_frame(frame, [&] { tasks_[k][frame].complete(model.program_info); });
    for (const Points& points : points_)
        points.fold(model.info, k);
}

void Evaluation::check(const dpaot_atoms& given) const {
    check_atoms(given, models_[0]->info.n_types());
    if (given.list && given.cell) throw Error(DPAOT_BAD_INPUT, "give a cell or a neighbour list, not both");
    if (given.list) check_list(*given.list, given.count, passes_messages_);
}

// One neighbour list for all the models.
System Evaluation::shared_system(const dpaot_atoms& given, Points* points) {
    dpaot_model& first = *models_[0];
    double cutoff = 0;
    bool all_can_search = true;
    for (const dpaot_model* model : models_) {
        cutoff = std::max(cutoff, model->info.cutoff);
        all_can_search &= model->evaluator->can_search();
    }

    System system{given, {}};
    if (given.list) {
        system.list = *given.list;
        system.list.revision = std::max<int64_t>(given.list->revision, 0);
        system.has_hidden = std::any_of(given.types, given.types + given.count, [](int32_t t) { return t < 0; });
        if (passes_messages_ && !given.list->exchange->forward) {
            find_owners(given, first.owners);
            system.owner = first.owners.data();
        }
        system.exchange_floats = points ? points->exchange_floats() : first.exchange_floats;
        if (points) system = points->marked(system, passes_messages_);
        if (!system.has_rows() && all_can_search) return system;
        if (!system.has_rows()) system = first.domain.update(system, cutoff);
    } else {
        CellList& cells = cutoff == first.info.cutoff ? first.cells : first.committee_cells;
        const int32_t n_centers = points && !passes_messages_ ? given.count / 2 : given.count;
        system = cells.update(given, cutoff, n_centers, points ? first.info.n_types() : INT32_MAX);
    }
    for (int32_t k = 0; k < system.list.n_centers; ++k)
        system.refuse_crowded(system.list.centers[k], cutoff);
    return models_.size() > 1 ? first.pruned.update(system, cutoff) : system;
}

}  // namespace dpaot
