#include "deviation.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "../runtime/engine/api/private.h"
#include "atom.h"
#include "comm.h"
#include "neighbor.h"
#include "output.h"
#include "update.h"
#include "whole_system.h"

namespace dpaot_lammps {
namespace {

// For each item of values [items, count, width]: the root mean square distance of its vectors from their mean.
// With a floor, it is relative to that plus the length of the mean.
std::vector<double> spreads(const double* values, size_t n_items, size_t count, size_t width,
                            const std::optional<double>& floor) {
    std::vector<double> found(n_items), means(n_items * width);
    dpaot_private_spread(values, int64_t(n_items), int64_t(count), int64_t(width), false, means.data(), found.data());
    for (size_t k = 0; floor && k < n_items; ++k) {
        const double* mean = &means[k * width];
        if (found[k] > 0) found[k] /= std::sqrt(std::inner_product(mean, mean + width, mean, 0.0)) + *floor;
    }
    return found;
}

std::string header(bool atomic, bool has_spins) {
    using Names = std::vector<std::string>;
    std::string line = fmt::format("#{:>11}", "step");
    for (const std::string& name : has_spins ? Names{"v", "fr", "fm"} : Names{"v", "f"})
        for (const char* figure : {"max_devi_", "min_devi_", "avg_devi_"})
            line += fmt::format("{:>19}", figure + name);
    if (atomic) line += fmt::format("{:>19}", "atm_devi_f(N)");
    return line + "\n";
}

const double* data_or_null(const std::vector<double>& values) { return values.empty() ? nullptr : values.data(); }

}  // namespace

Deviations::Deviations(LAMMPS* lmp, const Settings& settings, Models& models, GhostRows& rows, bool append)
    : Pointers(lmp),
      settings_(settings),
      models_(models),
      rows_(rows),
      file_(lmp, models, settings.out_file, header(settings.atomic, models.takes_spins()), append),
      predictions_(size_t(models.count())) {}

bool Deviations::is_due() const { return update->ntimestep % settings_.out_freq == 0; }

bool Deviations::is_behind() const { return step_ && *step_ != update->ntimestep; }

void Deviations::remember(const Configuration& configuration, const NeighList* list, const Results& first) {
    step_.reset();
    if (!is_due()) return;
    const auto keep = [](auto& copy, const auto* values, size_t count) {
        copy.assign(values, values ? values + count : values);
    };
    const size_t n_own = size_t(atom->nlocal), n_all = n_own + size_t(atom->nghost);
    step_ = update->ntimestep;
    list_ = list;
    model_type_ = &configuration.model_type;
    keep(positions_, configuration.positions, 3 * n_all);
    keep(spins_, configuration.spins, 3 * n_all);
    keep(fparam_, configuration.fparam, size_t(models_.info().n_fparam));
    keep(aparam_, configuration.aparam, n_all * size_t(models_.info().n_aparam));
    keep(types_, atom->type, n_all);
    keep(ids_, atom->tag, atom->tag_enable ? n_own : 0);
    keep(predictions_[0].forces, first.forces, 3 * n_all);
    keep(predictions_[0].force_mag, first.force_mag, 3 * n_all);
    std::copy_n(first.virial, 9, predictions_[0].virial.begin());
}

void Deviations::begin_run() {
    const bigint step = update->ntimestep;
    file_.withdraw_after(step);
    // A dump does not write a step twice, even if the script has changed the atoms between two runs.
    const bool is_dumped = std::count(output->last_dump, output->last_dump + output->ndump, step) > 0;
    if (is_dumped && file_.ends_with(step)) step_.reset();
    end_step();
}

void Deviations::end_step() {
    if (step_ != update->ntimestep) return;
    const Change change = change_since_forces();
    if (change == unchanged) {
        predict_from(1);
    } else if (change == nudged) {
        comm->forward_comm();  // the ghosts follow their owners
        if (!positions_.empty()) std::copy_n(atom->x[0], positions_.size(), positions_.begin());
        spins_ = models_.spins();
        predict_from(0);
    } else {
        predict_without_list();
    }
    add_row(change != rearranged);
}

void Deviations::end_iteration() {
    if (!step_) return;
    predict_from(1);
    add_row(true);
}

// Some fixes act after the forces: press/berendsen and deform move the atoms, and sgcmc takes back a trial.
Deviations::Change Deviations::change_since_forces() const {
    const bool same_atoms = types_.size() == size_t(atom->nlocal + atom->nghost) &&
                            std::equal(types_.begin(), types_.end(), atom->type) &&
                            std::equal(ids_.begin(), ids_.end(), atom->tag);
    double farthest = 0;
    for (size_t k = 0; same_atoms && k < 3 * size_t(atom->nlocal); ++k)
        farthest = std::max(farthest, std::abs(atom->x[0][k] - positions_[k]));

    int change = farthest > 0 || spins_ != models_.spins() ? nudged : unchanged;
    if (!same_atoms || farthest > 0.02 * neighbor->skin) change = rearranged;  // too far to trust the neighbour list
    MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_INT, MPI_MAX, world);
    return Change(change);
}

std::vector<Results> Deviations::room_from(int first_model, size_t n_atoms) {
    std::vector<Results> results;
    for (size_t k = size_t(first_model); k < predictions_.size(); ++k) {
        Prediction& prediction = predictions_[k];
        prediction.forces.resize(3 * n_atoms);
        prediction.force_mag.resize(models_.takes_spins() ? 3 * n_atoms : 0);
        Results& own = results.emplace_back();
        own.forces = prediction.forces.data();
        own.force_mag = prediction.force_mag.empty() ? nullptr : prediction.force_mag.data();
        own.virial = prediction.virial.data();
    }
    return results;
}

void Deviations::predict_from(int first_model) {
    std::vector<Results> results = room_from(first_model, positions_.size() / 3);
    const Configuration configuration{*model_type_, positions_.data(), data_or_null(fparam_), data_or_null(aparam_),
                                      spins_.data()};
    models_.compute(first_model, int(results.size()), configuration, list_, results.data());
}

// Every rank evaluates all atoms, and keeps the forces on its own.
void Deviations::predict_without_list() {
    aparam_.resize(size_t(atom->nlocal) * size_t(models_.info().n_aparam));
    const WholeSystem system(lmp, models_, *model_type_, aparam_);
    dpaot_atoms atoms = system.atoms();
    atoms.fparam = data_or_null(fparam_);

    std::vector<Results> results = room_from(0, size_t(atoms.count));
    models_.compute(0, models_.count(), atoms, system.spins(), results.data());

    for (Prediction& prediction : predictions_) {
        for (std::vector<double>* vectors : {&prediction.forces, &prediction.force_mag}) {
            if (vectors->empty()) continue;
            vectors->erase(vectors->begin(), vectors->begin() + 3 * system.first_own());
            vectors->resize(3 * size_t(atom->nlocal));
        }
        if (comm->me != 0) prediction.virial.fill(0);
    }
}

// For each of this rank's own atoms.
std::vector<double> Deviations::of_vectors(Vectors member, double unit, bool has_ghosts) {
    const size_t n_rows = predictions_[0].forces.size() / 3, count = predictions_.size();
    std::vector<double> forces(n_rows * count * 3);
    for (size_t i = 0; i < n_rows; ++i)
        for (size_t k = 0; k < 3 * count; ++k)
            forces[3 * count * i + k] = unit * (predictions_[k / 3].*member)[3 * i + k % 3];
    if (has_ghosts) rows_.exchange(false, forces.data(), int(3 * count));
    return spreads(forces.data(), size_t(atom->nlocal), count, 3, settings_.relative);
}

std::vector<double> Deviations::of_virial(double n_atoms) const {
    const size_t count = predictions_.size();
    std::vector<double> virials(9 * count);
    for (size_t k = 0; k < virials.size(); ++k)
        virials[k] = models_.electronvolt() * predictions_[k % count].virial[k / count] / n_atoms;
    MPI_Allreduce(MPI_IN_PLACE, virials.data(), int(virials.size()), MPI_DOUBLE, MPI_SUM, world);
    return spreads(virials.data(), 9, count, 1, settings_.relative_v);
}

// The values of all atoms, on rank 0.
std::vector<double> Deviations::in_order_of_ids(const std::vector<double>& own) const {
    std::vector<std::array<double, 2>> pairs, all;
    for (size_t i = 0; i < own.size(); ++i)
        pairs.push_back({double(atom->tag[i]), own[i]});
    int size = int(2 * own.size());
    std::vector<int> sizes(size_t(comm->nprocs)), starts(sizes.size() + 1);
    MPI_Gather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, world);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    all.resize(size_t(starts.back() / 2));
    MPI_Gatherv(pairs.data(), size, MPI_DOUBLE, all.data(), sizes.data(), starts.data(), MPI_DOUBLE, 0, world);
    std::sort(all.begin(), all.end());
    std::vector<double> values;
    for (const auto& pair : all)
        values.push_back(pair[1]);
    return values;
}

// The greatest, the least and the mean of the values of all atoms.
std::vector<double> Deviations::extremes_and_mean(const std::vector<double>& own) const {
    double sums[2] = {std::accumulate(own.begin(), own.end(), 0.0), double(own.size())};
    double extremes[2] = {0, -std::numeric_limits<double>::max()};
    for (const double value : own)
        extremes[0] = std::max(extremes[0], value), extremes[1] = std::max(extremes[1], -value);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, world);
    MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_DOUBLE, MPI_MAX, world);
    return {extremes[0], sums[1] > 0 ? -extremes[1] : 0, sums[0] / std::max(sums[1], 1.0)};
}

void Deviations::add_row(bool has_ghosts) {
    double n_atoms = atom->nlocal;
    MPI_Allreduce(MPI_IN_PLACE, &n_atoms, 1, MPI_DOUBLE, MPI_SUM, world);
    const std::vector<double> v = of_virial(std::max(n_atoms, 1.0));
    std::vector<double> row = {*std::max_element(v.begin(), v.end()), *std::min_element(v.begin(), v.end()),
                               std::sqrt(std::inner_product(v.begin(), v.end(), v.begin(), 0.0) / 9)};
    const auto append = [&](const std::vector<double>& values) { row.insert(row.end(), values.begin(), values.end()); };

    const double unit = models_.electronvolt() / models_.angstrom();
    const std::vector<double> f = of_vectors(&Prediction::forces, unit, has_ghosts);
    append(extremes_and_mean(f));
    if (models_.takes_spins()) append(extremes_and_mean(of_vectors(&Prediction::force_mag, 1, has_ghosts)));
    if (settings_.atomic) append(in_order_of_ids(f));

    std::string line = fmt::format("{:12}", *step_);
    for (const double value : row)
        line += fmt::format(" {:18.6e}", value);
    file_.add_row(*step_, line + "\n");
    step_.reset();
}

}  // namespace dpaot_lammps
