#include "pair_deepmd.h"

#include <cstring>

#include "atom.h"
#include "error.h"
#include "fix_deviation.h"
#include "fix_watch.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "update.h"
#include "whole_system.h"

namespace dpaot_lammps {
namespace {

// The order of LAMMPS's virials, as (displacement, force) indices; the engine puts the force first.
constexpr int components[9][2] = {{0, 0}, {1, 1}, {2, 2}, {0, 1}, {0, 2}, {1, 2}, {1, 0}, {2, 0}, {2, 1}};
double component(const double* tensor, int k) { return tensor[3 * components[k][1] + components[k][0]]; }
double symmetric(const double* tensor, int k) {
    return (component(tensor, k) + component(tensor, k < 3 ? k : k + 3)) / 2;
}

// Those that have read a restart file and not yet run. A hybrid style makes its parts anew in between.
std::set<const LAMMPS*> restarted;

}  // namespace

PairDeepmd::PairDeepmd(LAMMPS* lmp, bool has_spins)
    : Communicating<Pair>(lmp), has_spins_(has_spins), style_(has_spins ? "pair_style deepspin" : "pair_style deepmd") {
    single_enable = 0;
    one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
    ewaldflag = pppmflag = 1;  // kspace may be added, although there is no real-space Coulomb term
    centroidstressflag = CENTROID_AVAIL;
}

PairDeepmd::~PairDeepmd() {
    if (!allocated) return;
    memory->destroy(setflag);
    memory->destroy(cutsq);
    memory->destroy(scale_);
}

void PairDeepmd::read_restart_settings(FILE*) { restarted.insert(lmp); }

void PairDeepmd::settings(int narg, char** arg) {
    const Settings given(lmp, style_, narg, arg);
    model_type_.clear();  // the names of an earlier pair_coeff were another model's
    deviations_.reset();
    watch_.reset();
    parameters_.reset();
    spins_.reset();
    models_.reset();
    auto models = std::make_unique<Models>(lmp, style_, given.files, rows, given.backend, given.device);
    check_kinds(*models, given);
    if (given.atomic && !atom->tag_enable) models->fail("atomic orders its columns by atom ID; use atom_modify id yes");
    models->set_charge_spin(given.charge_spin);
    auto parameters = std::make_unique<Parameters>(lmp, given, *models);
    auto watch = std::make_shared<Watch>(lmp, given, *models);
    if (models->count() > 1 && given.out_freq > 0)
        deviations_ = std::make_shared<Deviations>(lmp, given, *models, rows, restarted.count(lmp));
    models_ = std::move(models);
    parameters_ = std::move(parameters);
    watch_ = std::move(watch);
    if (has_spins_) spins_ = std::make_unique<Spins>(lmp, *models_);
    is_list_wanted_ = given.wants_list;
    cutoff_ = models_->cutoff();
    comm_forward = models_->halo_width();
    comm_reverse = comm_reverse_off = std::max({comm_forward, 3 * models_->count(), 9});
}

void PairDeepmd::check_kinds(const Models& models, const Settings& given) const {
    for (int k = 0; k < models.count(); ++k) {
        const std::string& file = given.files[size_t(k)];
        if (models.info(k).tensor_size)
            models.fail(file + " is a tensor model, for compute deeptensor/atom; forces need an energy model");
        if (!models.gives_energy(k)) models.fail(file + " gives no energy, and so no forces; see dp show");
    }
    if (models.takes_spins() && !has_spins_) models.fail(given.files[0] + " is a spin model; use pair_style deepspin");
    if (!models.takes_spins() && has_spins_) models.fail(given.files[0] + " is no spin model; use pair_style deepmd");
}

void PairDeepmd::coeff(int narg, char** arg) {
    if (!models_) error->all(FLERR, "{} has no model; repeat the pair_style line before pair_coeff", style_);
    const int n = atom->ntypes;
    for (int k = 0; k < 2; ++k) {
        int low = 0, high = 0;
        if (k < narg) utils::bounds(FLERR, arg[k], 1, n, low, high, error);
        if (low != 1 || high != n) error->all(FLERR, "{} needs one line for all types: pair_coeff * * NAME...", style_);
    }

    const dpaot_info& info = models_->info();
    const std::vector<std::string> elements(info.type_names, info.type_names + info.n_types);
    const std::string listed = utils::join_words(elements, " ");
    const char* hint =
        elements[0] == "Type_0" ? ". Leave the names out, or name its types with dp-export --type-map" : "";
    std::vector<int32_t> chosen{-1};
    for (int k = 2; k < narg; ++k) {
        const auto found = std::find(elements.begin(), elements.end(), arg[k]);
        if (found == elements.end() && std::strcmp(arg[k], "NULL") != 0)
            error->all(FLERR, "{}: unknown element {} in pair_coeff: the model has {}{}", style_, arg[k], listed, hint);
        chosen.push_back(found == elements.end() ? -1 : int32_t(found - elements.begin()));
    }
    for (int32_t type = 0; narg == 2 && type < info.n_types; ++type)
        chosen.push_back(type);
    const int named = int(chosen.size()) - 1;
    if (comm->me == 0 && named < n)
        error->warning(FLERR, "{}: atom types above {} have no element and get no force from it", style_, named);
    if (comm->me == 0 && named > n && narg == 2)
        error->warning(FLERR, "{}: pair_coeff names no elements, so the {} atom types are the first of {}", style_, n,
                       listed);
    chosen.resize(size_t(n) + 1, -1);
    model_type_ = chosen;

    if (!allocated) {
        memory->create(setflag, n + 1, n + 1, "pair:setflag");
        memory->create(cutsq, n + 1, n + 1, "pair:cutsq");
        memory->create(scale_, n + 1, n + 1, "pair:scale");
        allocated = 1;
    }
    for (int i = 1; i <= n; ++i)
        for (int j = 1; j <= n; ++j) {
            setflag[i][j] = 1;
            scale_[i][j] = 1;
        }
}

void PairDeepmd::init_style() {
    if (model_type_.empty()) error->all(FLERR, "{} needs pair_coeff * * NAME... after each pair_style line", style_);
    if (atom->sp_flag && !spins_) models_->fail("atom styles with spin need pair_style deepspin, and a spin model");
    restarted.erase(lmp);
    cutoff_ = models_->cutoff();  // `units` may have followed pair_style
    if (spins_) cutoff_ += spins_->begin_run();
    if (needs_list()) {
        neighbor->add_request(this, NeighConst::REQ_FULL);
    } else {
        list = nullptr;  // that of an earlier run
    }
    check_heat_flux();
    parameters_step_.reset();
    FixWatch::attach(lmp, watch_);
    if (deviations_) FixDeviation::attach(lmp, deviations_);
}

// The engine's own search is faster, but knows nothing of the pairs that LAMMPS leaves out.
bool PairDeepmd::needs_list() const {
    if (is_list_wanted_ || force->pair != this || models_->has_exclusions(true)) return true;
    const bool may_have_bonds = atom->molecular != Atom::ATOMIC && atom->nbondtypes > 0;
    for (int level = 1; level <= 3 && may_have_bonds; ++level)
        if (force->special_lj[level] == 0 && force->special_coul[level] == 0) return true;
    // These add their exclusions only after this call.
    const auto is_used = [&](const char* style) { return !modify->get_fix_by_style(style).empty(); };
    return is_used("^gcmc") || is_used("^widom") || is_used("^charge/regulation");
}

void PairDeepmd::check_heat_flux() {
    if (modify->get_compute_by_style("^heat/flux$").empty()) return;
    if (models_->info().halo_width)
        models_->warn("compute heat/flux is not the true heat flux of a message-passing model, whose per-atom virials "
                      "are right only in their sum");
    else if (modify->get_compute_by_style("^centroid/stress/atom").empty())
        models_->warn(
            "compute heat/flux needs centroid/stress/atom: stress/atom gives a wrong flux for a many-body model");
}

double PairDeepmd::init_one(int, int) { return cutoff_; }

void PairDeepmd::setup() {
    if (!list && models_->has_exclusions(true))
        models_->fail("a fix excludes pairs from the neighbour list of LAMMPS; add the keywords `neighbors lammps`");
    parameters_->connect();
    models_->check_list(model_type_, list);
}

void* PairDeepmd::extract(const char* name, int& dim) {
    dim = std::strcmp(name, "scale") == 0 ? 2 : 0;
    if (dim == 2) return scale_;
    return std::strcmp(name, "cut_coul") == 0 ? &cutoff_ : nullptr;
}

void PairDeepmd::compute(int eflag, int vflag) {
    ev_init(eflag, vflag);
    const size_t n = size_t(atom->nlocal + atom->nghost);
    const auto sized = [](std::vector<double>& array, bool wanted, size_t size) {
        if (wanted) array.resize(size);
        return wanted ? array.data() : nullptr;
    };
    const bool compares = deviations_ && deviations_->is_due();
    Results results{};
    results.forces = sized(buffers_.forces, true, 3 * n);
    results.force_mag = sized(buffers_.force_mag, has_spins_, 3 * n);
    results.virial = compares || vflag_global ? buffers_.virial : nullptr;
    results.atom_energy = sized(buffers_.atom_energy, eflag_atom, n);
    results.atom_virial = sized(buffers_.atom_virial, vflag_atom || cvflag_atom, 9 * n);

    read_parameters();
    watch_->compute(configuration(), list, results);
    if (!force->newton_pair) return_from_ghosts(results);
    tally(results);
    if (deviations_) deviations_->remember(configuration(), list, results);
}

void PairDeepmd::finish() {
    if (watch_) watch_->print_summary();
}

void PairDeepmd::read_parameters() {
    fparam_ = parameters_->of_frame();
    aparam_ = parameters_->of_atoms();
    moments_ = spins_ ? spins_->read() : nullptr;
    parameters_step_ = update->ntimestep;
}

Configuration PairDeepmd::configuration() const {
    return {model_type_, atom->nlocal + atom->nghost ? atom->x[0] : nullptr, fparam_, aparam_, moments_};
}

void PairDeepmd::require_grade() const {
    if (model_type_.empty()) error->all(FLERR, "compute deepmd/extrapolation needs a pair_coeff after pair_style");
    models_->require_grade();
}

std::vector<double> PairDeepmd::grades(int groupbit) {
    require_grade();
    const bool is_between_runs = update->whichflag == 0;  // the script may have changed anything since the last
    if (is_between_runs || !parameters_step_) parameters_->connect();
    if (is_between_runs || parameters_step_ != update->ntimestep) read_parameters();
    if (is_between_runs) return grades_without_list();

    comm->forward_comm();  // a barostat may have moved the atoms since the forces
    std::vector<int32_t> wanted;
    for (const int32_t i : models_->centers_of(list))
        if (atom->mask[i] & groupbit && model_type_[size_t(atom->type[i])] >= 0) wanted.push_back(i);
    const std::vector<double> found = models_->grades(configuration(), list, wanted);
    watch_->count_grades(wanted, found);
    return found;
}

// Every rank grades all atoms, and keeps its own.
std::vector<double> PairDeepmd::grades_without_list() {
    const size_t n_values = size_t(atom->nlocal) * size_t(models_->info().n_aparam);
    const WholeSystem system(lmp, *models_, model_type_, {aparam_, aparam_ + n_values});
    dpaot_atoms atoms = system.atoms();
    atoms.fparam = fparam_;
    const std::vector<double> all = models_->grades(atoms, system.spins());
    return {all.begin() + system.first_own(), all.end()};
}

// With newton off, LAMMPS does not carry a ghost's share to its owner.
void PairDeepmd::return_from_ghosts(const Results& results) {
    const auto hand_over = [&](bool wanted, double* values, int width) {
        if (!wanted) return;
        rows.exchange(false, values, width);
        std::fill_n(values + size_t(atom->nlocal) * size_t(width), size_t(atom->nghost) * size_t(width), 0.0);
    };
    hand_over(true, results.forces, 3);
    hand_over(has_spins_, results.force_mag, 3);
    hand_over(eflag_atom, results.atom_energy, 1);
    hand_over(vflag_atom || cvflag_atom, results.atom_virial, 9);
}

void PairDeepmd::tally(const Results& results) {
    const double energy = scale_[1][1] * models_->electronvolt(), per_length = energy / models_->angstrom();
    for (int i = 1; i <= atom->ntypes; ++i)
        for (int j = i; j <= atom->ntypes; ++j)
            if (scale_[i][j] != 1 && scale_[i][j] != scale_[1][1])
                models_->warn("only the scale of types 1 1 is used, and for all atoms; set it with `scale * *`");
    const auto entry = has_spins_ ? component : symmetric;  // with spins, the virial is not symmetric
    if (eflag_global) eng_vdwl += energy * results.energy;
    for (int k = 0; vflag_global && k < 6; ++k)
        virial[k] += energy * entry(results.virial, k);
    const size_t n_rows = size_t(atom->nlocal + (force->newton_pair ? atom->nghost : 0));
    if (spins_) spins_->add_precession(results.force_mag, n_rows, scale_[1][1]);
    for (size_t i = 0; i < n_rows; ++i) {
        for (size_t a = 0; a < 3; ++a)
            atom->f[i][a] += per_length * results.forces[3 * i + a];
        if (eflag_atom) eatom[i] += energy * results.atom_energy[i];
        for (int k = 0; vflag_atom && k < 6; ++k)
            vatom[i][k] += energy * entry(results.atom_virial + 9 * i, k);
        for (int k = 0; cvflag_atom && k < 9; ++k)
            cvatom[i][k] += energy * component(results.atom_virial + 9 * i, k);
    }
}

}  // namespace dpaot_lammps
