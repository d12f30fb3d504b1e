#include "pair_deepmd.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

constexpr double boltzmann_in_ev = 8.617343e-5;  // LAMMPS's own value in metal units

const std::vector<std::string> keywords = {"backend", "fparam", "aparam", "out_file", "out_freq", "atomic",
                                           "relative", "relative_v", "virtual_len", "spin_norm", "charge_spin", "ttm",
                                           "fparam_from_compute", "fparam_from_fix", "aparam_from_compute"};

bool is_keyword(const char* word) { return std::find(keywords.begin(), keywords.end(), word) != keywords.end(); }

// The order of LAMMPS's virials, as (displacement, force) indices; the engine puts the force first.
constexpr int components[9][2] = {{0, 0}, {1, 1}, {2, 2}, {0, 1}, {0, 2}, {1, 2}, {1, 0}, {2, 0}, {2, 1}};
double component(const double* tensor, int k) { return tensor[3 * components[k][1] + components[k][0]]; }
double symmetric(const double* tensor, int k) { return (component(tensor, k) + component(tensor, k < 3 ? k : k + 3)) / 2; }

}  // namespace

PairDpaot::PairDpaot(LAMMPS* lmp) : Pair(lmp) {
    single_enable = 0;
    restartinfo = 0;
    one_coeff = 1;
    manybody_flag = 1;
    no_virial_fdotr_compute = 1;
    centroidstressflag = CENTROID_AVAIL;
}

PairDpaot::~PairDpaot() {
    if (!allocated) return;
    memory->destroy(setflag);
    memory->destroy(cutsq);
    memory->destroy(scale_);
}

void PairDpaot::allocate() {
    const int n = atom->ntypes + 1;
    memory->create(setflag, n, n, "pair:setflag");
    memory->create(cutsq, n, n, "pair:cutsq");
    memory->create(scale_, n, n, "pair:scale");
    allocated = 1;
}

void PairDpaot::set_units() {
    if (std::strcmp(update->unit_style, "lj") == 0)
        error->all(FLERR, "pair_style deepmd works in eV and Angstrom and cannot convert lj units; use units metal");
    angstrom_ = force->angstrom;
    electronvolt_ = force->boltz / boltzmann_in_ev;
    cutoff_ = info_->cutoff * angstrom_;
}

std::string PairDpaot::message_of(int rank, const char* text) {
    char message[2048] = {};
    if (comm->me == rank) std::strncpy(message, text, sizeof message - 1);
    MPI_Bcast(message, sizeof message, MPI_CHAR, rank, world);
    return std::string("pair_style deepmd: ") + message;
}

// A failure on one rank becomes an error on all, so that none is left waiting. A warning is given once for all.
void PairDpaot::settle(dpaot_status status) {
    if (status == DPAOT_FAILED && info_ && info_->halo_width)  // the others may be waiting in an exchange
        error->one(FLERR, std::string("pair_style deepmd: ") + dpaot_last_error());
    const int none = comm->nprocs;
    const bool failed = status != DPAOT_OK && status != DPAOT_ELSEWHERE;
    for (const char* warning = nullptr;;) {
        if (!warning) warning = dpaot_next_warning(model_.get());
        int first[2] = {failed ? comm->me : none, warning ? comm->me : none};
        MPI_Allreduce(MPI_IN_PLACE, first, 2, MPI_INT, MPI_MIN, world);
        if (first[0] != none) error->all(FLERR, message_of(first[0], dpaot_last_error()));
        if (first[1] == none) return;
        const std::string message = message_of(first[1], warning);
        if (comm->me == first[1]) warning = nullptr;
        const std::string topic = message.substr(0, 50);  // ranks differ in the figures that follow
        if (warned_.insert(topic).second && comm->me == 0) error->warning(FLERR, message);
    }
}

void PairDpaot::settings(int narg, char** arg) {
    const int n_models = int(std::find_if(arg, arg + narg, is_keyword) - arg);
    if (n_models == 0) error->all(FLERR, "pair_style deepmd needs a model file: pair_style deepmd model.dpaot");
    if (n_models > 1)
        error->all(FLERR, "pair_style deepmd takes one model file, and '{}' is not one of its keywords", arg[1]);

    std::string backend = "auto";
    fparam_.clear();
    aparam_.clear();
    for (int k = n_models; k < narg;) {
        const std::string keyword = arg[k++];
        const int end = int(std::find_if(arg + k, arg + narg, is_keyword) - arg);
        if (keyword == "backend") {
            if (end != k + 1) error->all(FLERR, "pair_style deepmd: backend takes one value: auto, fused or aoti");
            backend = arg[k];
        } else if (keyword == "fparam" || keyword == "aparam") {
            for (; k < end; ++k) (keyword == "fparam" ? fparam_ : aparam_).push_back(utils::numeric(FLERR, arg[k], false, lmp));
        } else {
            error->all(FLERR, "pair_style deepmd: the keyword {} is not implemented in dpaot", keyword);
        }
        k = end;
    }

    const char* threads = std::getenv("DP_INTRA_OP_PARALLELISM_THREADS");
    const dpaot_options options{backend.c_str(), threads && std::atoi(threads) > 0 ? std::atoi(threads) : comm->nthreads,
                                DPAOT_PYTHON};
    dpaot_model* opened = nullptr;
    const dpaot_status status = dpaot_open(arg[0], &options, &opened);
    model_.reset(opened);
    info_ = dpaot_model_info(opened);
    model_type_.clear();  // the names of an earlier pair_coeff were another model's
    settle(status);
    set_units();
    comm_forward = comm_reverse = info_->halo_width;

    if (int(fparam_.size()) != info_->n_fparam && !(fparam_.empty() && info_->has_default_fparam))
        error->all(FLERR, "pair_style deepmd: the model takes {} fparam values, not {}", info_->n_fparam, fparam_.size());
    if (int(aparam_.size()) != info_->n_aparam)
        error->all(FLERR, "pair_style deepmd: the model takes {} aparam values, not {}", info_->n_aparam, aparam_.size());
    if (comm->me == 0)
        utils::logmesg(lmp, "dpaot: {} runs as {} ({}, {}) on {} thread(s) per rank, cutoff {} A\n", arg[0], info_->backend,
                       info_->precision, info_->target, options.threads, info_->cutoff);
}

void PairDpaot::coeff(int narg, char** arg) {
    if (!model_) error->all(FLERR, "pair_style deepmd has no model; repeat the pair_style line before pair_coeff");
    const int n = atom->ntypes;
    for (int k = 0; k < 2; ++k) {
        int low = 0, high = 0;
        if (k < narg) utils::bounds(FLERR, arg[k], 1, n, low, high, error);
        if (low != 1 || high != n) error->all(FLERR, "pair_style deepmd needs one line for all types: pair_coeff * * NAME...");
    }

    const std::vector<std::string> elements(info_->type_names, info_->type_names + info_->n_types);
    const std::string listed = utils::join_words(elements, " ");
    std::vector<int32_t> chosen{-1};
    for (int k = 2; k < narg; ++k) {
        const auto found = std::find(elements.begin(), elements.end(), arg[k]);
        if (found == elements.end() && std::strcmp(arg[k], "NULL") != 0)
            error->all(FLERR, "pair_style deepmd: unknown element {} in pair_coeff: the model has {}", arg[k], listed);
        chosen.push_back(found == elements.end() ? -1 : int32_t(found - elements.begin()));
    }
    for (int32_t type = 0; narg == 2 && type < info_->n_types; ++type) chosen.push_back(type);
    const int named = int(chosen.size()) - 1;
    if (comm->me == 0 && named < n)
        error->warning(FLERR, "pair_style deepmd: atom types above {} have no element and get no force from it", named);
    if (comm->me == 0 && named > n && narg == 2)
        error->warning(FLERR, "pair_style deepmd: pair_coeff names no elements, so the {} atom types are the first of {}", n,
                       listed);
    chosen.resize(size_t(n) + 1, -1);
    model_type_ = chosen;

    if (!allocated) allocate();
    for (int i = 1; i <= n; ++i)
        for (int j = 1; j <= n; ++j) {
            setflag[i][j] = 1;
            scale_[i][j] = 1;
        }
}

void PairDpaot::init_style() {
    if (model_type_.empty()) error->all(FLERR, "pair_style deepmd needs pair_coeff * * NAME... after each pair_style line");
    if (!force->newton_pair) error->all(FLERR, "pair_style deepmd puts forces on ghost atoms and needs newton on");
    neighbor->add_request(this, NeighConst::REQ_FULL);
}

double PairDpaot::init_one(int, int) { return cutoff_; }

void* PairDpaot::extract(const char* name, int& dim) {
    dim = std::strcmp(name, "scale") == 0 ? 2 : 0;
    if (dim == 2) return scale_;
    return std::strcmp(name, "cut_coul") == 0 ? &cutoff_ : nullptr;
}

void PairDpaot::compute(int eflag, int vflag) {
    ev_init(eflag, vflag);
    const int n_all = atom->nlocal + atom->nghost;
    const size_t n = size_t(n_all);

    types_.resize(n);
    for (size_t i = 0; i < n; ++i) types_[i] = model_type_[size_t(atom->type[i])];
    const double* positions = n ? atom->x[0] : nullptr;
    if (angstrom_ != 1) {
        positions_.resize(3 * n);
        for (size_t k = 0; k < 3 * n; ++k) positions_[k] = positions[k] / angstrom_;
        positions = positions_.data();
    }
    atom_aparam_.resize(n * aparam_.size());
    for (size_t k = 0; k < atom_aparam_.size(); ++k) atom_aparam_[k] = aparam_[k % aparam_.size()];
    const bool has_ids = atom->tag_enable && std::is_same_v<tagint, int32_t>;
    const dpaot_atoms atoms{n_all, positions, types_.data(), fparam_.empty() ? nullptr : fparam_.data(),
                            atom_aparam_.data(), has_ids ? reinterpret_cast<const int32_t*>(atom->tag) : nullptr};
    const dpaot_exchange exchange = halo();
    const dpaot_neighbors neighbors{list->inum, list->ilist, list->numneigh, list->firstneigh, ~int32_t(NEIGHMASK),
                                    &exchange};

    const auto sized = [](std::vector<double>& array, bool wanted, size_t size) {
        if (wanted) array.resize(size);
        return wanted ? array.data() : nullptr;
    };
    double total_virial[9];
    dpaot_results results{0, sized(forces_, true, 3 * n), vflag_global ? total_virial : nullptr,
                          sized(atom_energy_, eflag_atom, n), sized(atom_virial_, vflag_atom || cvflag_atom, 9 * n)};
    settle(dpaot_compute_with_list(model_.get(), &atoms, &neighbors, &results));
    tally(results, n_all);
}

void PairDpaot::tally(const dpaot_results& results, int n_all) {
    const double energy = scale_[1][1] * electronvolt_, per_length = energy / angstrom_;
    if (eflag_global) eng_vdwl += energy * results.energy;
    for (int k = 0; vflag_global && k < 6; ++k) virial[k] += energy * symmetric(results.virial, k);
    for (size_t i = 0; i < size_t(n_all); ++i) {
        for (size_t a = 0; a < 3; ++a) atom->f[i][a] += per_length * results.forces[3 * i + a];
        if (eflag_atom) eatom[i] += energy * results.atom_energy[i];
        for (int k = 0; vflag_atom && k < 6; ++k) vatom[i][k] += energy * symmetric(results.atom_virial + 9 * i, k);
        for (int k = 0; cvflag_atom && k < 9; ++k) cvatom[i][k] += energy * component(results.atom_virial + 9 * i, k);
    }
}

}  // namespace LAMMPS_NS
