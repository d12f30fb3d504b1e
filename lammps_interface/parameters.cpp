#include "parameters.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>

#include "atom.h"
#include "comm.h"
#include "compute.h"
#include "domain.h"
#include "fix.h"
#include "modify.h"

namespace dpaot_lammps {

Parameters::Parameters(LAMMPS* lmp, const Settings& settings, const Models& models)
    : Pointers(lmp),
      models_(models),
      frame_(settings.fparam),
      atoms_(settings.aparam),
      ttm_id_(settings.ttm),
      n_fparam_(models.info().n_fparam),
      n_aparam_(models.info().n_aparam),
      fparam_(frame_.values) {
    const auto check = [&](const char* name, const Source& source, int wanted, bool from_ttm, bool has_default) {
        if (from_ttm && source.kind != Source::none)
            models.fail(fmt::format("ttm gives {}, so it has two sources; keep one", name));
        if (from_ttm && wanted != 1) models.fail(fmt::format("ttm gives one {}, and the model takes {}", name, wanted));
        if (source.kind > Source::constant && !wanted) models.fail(fmt::format("the model takes no {}", name));
        const bool needs_values =
            source.kind == Source::constant || (source.kind == Source::none && !from_ttm && !has_default);
        if (needs_values && int(source.values.size()) != wanted)
            models.fail(fmt::format("the model takes {} {} values, not {}", wanted, name, source.values.size()));
    };
    check("fparam", frame_, n_fparam_, !ttm_id_.empty() && !n_aparam_, models.info().has_default_fparam);
    check("aparam", atoms_, n_aparam_, !ttm_id_.empty() && n_aparam_, false);
    fparam_.resize(size_t(n_fparam_));
}

Compute* Parameters::find_compute(const std::string& id) const {
    Compute* compute = modify->get_compute_by_id(id);
    if (!compute) models_.fail("there is no compute " + id + "; define it before the run");
    if (compute->peflag || compute->peatomflag || compute->pressflag || compute->pressatomflag)
        models_.fail("compute " + id + " needs this step's forces, so they cannot depend on it; pass it through a fix");
    compute->setup();  // LAMMPS does so only after the first forces, and a temperature is wrong until then
    return compute;
}

Fix* Parameters::find_fix(const std::string& id) const {
    Fix* fix = modify->get_fix_by_id(id);
    if (!fix) models_.fail("there is no fix " + id + "; define it before the run");
    return fix;
}

void Parameters::connect() {
    if (frame_.kind == Source::compute) {
        const Compute& found = *(frame_compute_ = find_compute(frame_.id));
        if (!(n_fparam_ == 1 && found.scalar_flag) && !(found.vector_flag && found.size_vector >= n_fparam_))
            models_.fail(
                fmt::format("compute {} must give a global scalar or vector of {} value(s)", frame_.id, n_fparam_));
    }
    if (frame_.kind == Source::fix) {
        const Fix& found = *(frame_fix_ = find_fix(frame_.id));
        if (!frame_.first && !found.scalar_flag)
            models_.fail("fix " + frame_.id + " has no global scalar; for its vector, add the first position");
        if (const int last = frame_.first + n_fparam_ - 1;
            frame_.first && !(found.vector_flag && found.size_vector >= last))
            models_.fail(fmt::format("fix {} must give a global vector of {} value(s)", frame_.id, last));
    }
    if (atoms_.kind == Source::compute) {
        const Compute& found = *(atom_compute_ = find_compute(atoms_.id));
        if (!found.peratom_flag || std::max(found.size_peratom_cols, 1) < n_aparam_)
            models_.fail(fmt::format("compute {} must give {} value(s) for each atom", atoms_.id, n_aparam_));
    }
    if (!ttm_id_.empty() && std::strcmp((ttm_ = find_fix(ttm_id_))->style, "ttm") != 0)
        models_.fail("fix " + ttm_id_ + " must have the style ttm, not " + ttm_->style);
}

// The fix's header is not installed with LAMMPS, but its restart record is public:
// a byte count, the three sizes of the grid, a seed, and the temperatures.
void Parameters::read_temperatures() {
    char* bytes = nullptr;
    size_t size = 0;
    if (FILE* stream = open_memstream(&bytes, &size)) {
        ttm_->write_restart(stream);  // only rank 0 writes
        std::fclose(stream);
    }
    int count = size > sizeof(int) ? int((size - sizeof(int)) / sizeof(double)) : 0;
    std::vector<double> record(size_t(count), 0.0);
    if (count) std::memcpy(record.data(), bytes + sizeof(int), record.size() * sizeof(double));
    std::free(bytes);
    MPI_Bcast(&count, 1, MPI_INT, 0, world);
    record.resize(size_t(count));
    MPI_Bcast(record.data(), count, MPI_DOUBLE, 0, world);
    if (count < 5 || record[0] * record[1] * record[2] != count - 4)
        models_.fail("the temperatures of fix ttm cannot be read in this version of LAMMPS");
    std::copy_n(record.begin(), 3, grid_);
    temperatures_.assign(record.begin() + 4, record.end());
}

const double* Parameters::of_frame() {
    if (frame_.kind == Source::compute && n_fparam_ == 1 && frame_compute_->scalar_flag) {
        fparam_[0] = frame_compute_->compute_scalar();
    } else if (frame_.kind == Source::compute) {
        frame_compute_->compute_vector();
        std::copy_n(frame_compute_->vector, n_fparam_, fparam_.begin());
    } else if (frame_.kind == Source::fix) {
        for (int k = 0; k < n_fparam_; ++k)
            fparam_[size_t(k)] =
                frame_.first ? frame_fix_->compute_vector(frame_.first - 1 + k) : frame_fix_->compute_scalar();
    } else if (ttm_ && !n_aparam_) {
        read_temperatures();
        const auto warm = std::count_if(temperatures_.begin(), temperatures_.end(), [](double t) { return t != 0; });
        fparam_[0] = warm ? std::accumulate(temperatures_.begin(), temperatures_.end(), 0.0) / double(warm) : 0.0;
    } else if (frame_.kind == Source::none) {
        return nullptr;
    }
    return fparam_.data();
}

const double* Parameters::of_atoms() {
    if (!n_aparam_) return nullptr;
    aparam_.resize(size_t(atom->nlocal + atom->nghost) * size_t(n_aparam_));
    if (atom_compute_) atom_compute_->compute_peratom();
    if (ttm_) read_temperatures();
    for (int i = 0; i < atom->nlocal; ++i) {
        const double* row = atoms_.values.data();
        if (atom_compute_)
            row = atom_compute_->size_peratom_cols ? atom_compute_->array_atom[i] : &atom_compute_->vector_atom[i];
        if (ttm_) {
            size_t cell = 0;
            for (int a = 2; a >= 0; --a) {
                const double fraction = (atom->x[i][a] - domain->boxlo[a]) / domain->prd[a];
                const double index = (fraction - std::floor(fraction)) * grid_[a];
                cell = cell * size_t(grid_[a]) + size_t(index < grid_[a] ? index : 0);
            }
            row = &temperatures_[cell];
        }
        std::copy_n(row, n_aparam_, &aparam_[size_t(i) * size_t(n_aparam_)]);
    }
    return aparam_.data();
}

}  // namespace dpaot_lammps
