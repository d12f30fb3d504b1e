#include "models.h"

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "../runtime/engine/api/private.h"
#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "universe.h"
#include "update.h"

namespace dpaot_lammps {
namespace {

// Partitions run their scripts independently and cannot ask each other, so they go by the launcher's word.
int rank_on_node([[maybe_unused]] MPI_Comm world, bool partitioned) {
    for (const char* name :
         {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"})
        if (const char* value = std::getenv(name); value && partitioned) return std::max(std::atoi(value), 0);
    int rank = 0;
#if !defined(MPI_STUBS)
    MPI_Comm node;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank);
    MPI_Comm_free(&node);
#endif
    return rank;
}

// Its words. Ranks, steps and models differ in the figures.
std::string kind_of(const std::string& message) {
    std::string letters;
    bool after_digit = false;
    for (const unsigned char character : message) {
        const bool is_exponent = after_digit && character == 'e';
        if (std::isalpha(character) && !is_exponent) letters += char(character);
        after_digit = std::isdigit(character);
    }
    return letters;
}

constexpr const char* grade_name = "extrapolation";

// `entry_at` gives the model's inputs, or its outputs.
bool lists(decltype(dpaot_model_input) entry_at, const dpaot_model* model, const char* name) {
    for (int32_t k = 0; const dpaot_quantity* entry = entry_at(model, k); ++k)
        if (std::strcmp(entry->name, name) == 0) return true;
    return false;
}

bool takes_charge_spin(const dpaot_model* model) { return lists(dpaot_model_input, model, "charge_spin"); }
bool takes_spin(const dpaot_model* model) { return lists(dpaot_model_input, model, "spin"); }

}  // namespace

Models::Models(LAMMPS* lmp, std::string style, const std::vector<std::string>& files, GhostRows& rows,
               const std::string& backend, const std::string& device)
    : Pointers(lmp), style_(std::move(style)), rows_(rows) {
    angstrom();  // refuses lj units
    const char* threads = std::getenv("DP_INTRA_OP_PARALLELISM_THREADS");
    dpaot_options options{};
    options.backend = backend.c_str();
    options.device = device.c_str();
    options.node_rank = rank_on_node(world, universe->nworlds > 1);
    options.threads = threads && std::atoi(threads) > 0 ? std::atoi(threads) : comm->nthreads;
    options.python = std::getenv("DPAOT_PYTHON") ? nullptr : DPAOT_PYTHON;
    for (const std::string& file : files) {
        dpaot_model* opened = nullptr;
        const dpaot_status status = dpaot_open(file.c_str(), &options, &opened);
        owned_.emplace_back(opened, dpaot_close);
        if (opened) handles_.push_back(opened);
        settle(status, file);
        const dpaot_info &first = info(), &own = info(count() - 1);
        const auto names = [](const dpaot_info& of) {
            return std::vector<std::string>(of.type_names, of.type_names + of.n_types);
        };
        if (names(own) != names(first) || own.n_fparam != first.n_fparam || own.n_aparam != first.n_aparam ||
            takes_charge_spin(opened) != takes_charge_spin(handles_[0]) || takes_spin(opened) != takes_spins())
            fail(file + " and " + files[0] + " differ in their elements or their parameters; see dp show");
        if (own.halo_width) require_one_program(file, own);
        dpaot_private_exchange_floats(opened, [](void* self, bool forward, float* rows, int32_t width) {
            static_cast<Models*>(self)->rows_.exchange(forward, rows, width);
        });
        if (comm->me == 0)
            utils::logmesg(lmp, "dpaot: {} runs as {} ({}, {}) on {} with {} thread(s) per rank, cutoff {:.7g} A\n",
                           file, own.backend, own.precision, own.target, own.device, options.threads, own.cutoff);
    }
    settle(dpaot_private_check_committee(handles_.data(), count()));
}

// Each program cuts its messages in its own way.
void Models::require_one_program(const std::string& file, const dpaot_info& info) const {
    const std::string own = fmt::format("{} in {}", info.backend, info.precision), first = message_of(0, own.c_str());
    int other = own == first ? comm->nprocs : comm->me;
    MPI_Allreduce(MPI_IN_PLACE, &other, 1, MPI_INT, MPI_MIN, world);
    if (other < comm->nprocs)
        fail(
            fmt::format("{} runs as {} on rank 0, and as {} on rank {}. A model that passes messages needs one program "
                        "on all ranks; choose it with the keywords backend and device",
                        file, first, message_of(other, own.c_str()), other));
}

void Models::set_charge_spin(const std::vector<double>& values) {
    const char* hint =
        info().n_fparam == 2 ? "; if its two fparam are the charge and the multiplicity, give them as fparam" : "";
    if (!values.empty() && !takes_charge_spin(handles_[0]))
        fail(std::string("charge_spin was given, but the model takes none") + hint);
    charge_spin_ = values;
}

bool Models::gives_energy(int k) const { return lists(dpaot_model_output, handles_[size_t(k)], "energy"); }

bool Models::takes_spins() const { return takes_spin(handles_[0]); }

std::vector<double> Models::spins() const {
    std::vector<double> values(takes_spins() ? 3 * size_t(atom->nlocal + atom->nghost) : 0);
    for (size_t k = 0; k < values.size(); ++k)
        values[k] = atom->sp[k / 3][k % 3] * atom->sp[k / 3][3];
    return values;
}

int Models::halo_width() const {
    int widest = 0;
    for (int k = 0; k < count(); ++k)
        widest = std::max(widest, info(k).halo_width);
    return widest;
}

double Models::cutoff() const {
    double longest = 0;
    for (int k = 0; k < count(); ++k)
        longest = std::max(longest, info(k).cutoff);
    return longest * angstrom();
}

double Models::angstrom() const {
    if (std::strcmp(update->unit_style, "lj") == 0)
        fail("models work in eV and Angstrom, and lj units cannot be converted; put `units metal` first");
    return force->angstrom;
}

double Models::electronvolt() const { return force->boltz / 8.617343e-5; }  // LAMMPS's own constant in metal units

void Models::fail(const std::string& message) const { error->all(FLERR, style_ + ": " + message); }

void Models::warn(const std::string& message) { warn_once(kind_of(message), message); }

void Models::warn_once(const std::string& kind, const std::string& message) {
    if (warned_.insert(kind).second && comm->me == 0) error->warning(FLERR, style_ + ": " + message);
}

std::string Models::message_of(int rank, const char* text) const {
    char message[2048] = {};
    if (comm->me == rank) std::strncpy(message, text, sizeof message - 1);
    MPI_Bcast(message, sizeof message, MPI_CHAR, rank, world);
    return message;
}

// `file` is the one that is being opened, whose name may differ from another's in its figures alone.
void Models::settle(dpaot_status status, const std::string& file) {
    for (const std::string& message : new_warnings(status, file))
        warn_once(file + kind_of(message), message);
}

// A failure on one rank becomes an error on all, so that none is left waiting. All get the warnings of all.
std::vector<std::string> Models::new_warnings(dpaot_status status, const std::string& file) {
    const char* hint =
        utils::has_utf8(file) ? ". LAMMPS garbles characters that are not ASCII; link the file to a plain name" : "";
    if (status == DPAOT_FAILED && halo_width())  // the others may be waiting in an exchange
        error->one(FLERR, style_ + ": " + dpaot_last_error());
    const int none = comm->nprocs;
    const bool failed = status != DPAOT_OK && status != DPAOT_ELSEWHERE;
    std::vector<std::string> messages;
    const auto is_known = [&](const char* warning) {
        const std::string kind = kind_of(warning);
        const auto is_alike = [&](const std::string& other) { return kind_of(other) == kind; };
        return warned_.count(file + kind) || std::any_of(messages.begin(), messages.end(), is_alike);
    };
    for (const char* warning = nullptr;;) {
        if (warning && is_known(warning)) warning = nullptr;
        for (dpaot_model* model : handles_)
            while (const char* next = warning ? nullptr : dpaot_next_warning(model))
                if (!is_known(next)) warning = next;
        int first[2] = {failed ? comm->me : none, warning ? comm->me : none};
        MPI_Allreduce(MPI_IN_PLACE, first, 2, MPI_INT, MPI_MIN, world);
        if (first[0] != none) fail(message_of(first[0], dpaot_last_error()) + hint);
        if (first[1] == none) return messages;
        messages.push_back(message_of(first[1], warning));
        if (comm->me == first[1]) warning = nullptr;
    }
}

dpaot_atoms Models::for_engine(const Configuration& configuration, const NeighList* list) {
    dpaot_atoms atoms{};
    atoms.count = atom->nlocal + atom->nghost;
    atom_types_.resize(size_t(atoms.count));
    for (size_t i = 0; i < atom_types_.size(); ++i)
        atom_types_[i] = configuration.model_type[size_t(atom->type[i])];
    atoms.types = atom_types_.data();
    atoms.positions = configuration.positions;
    if (const double unit = angstrom(); unit != 1) {
        positions_.resize(3 * atom_types_.size());
        for (size_t k = 0; k < positions_.size(); ++k)
            positions_[k] = atoms.positions[k] / unit;
        atoms.positions = positions_.data();
    }
    atoms.fparam = configuration.fparam;
    atoms.aparam = configuration.aparam;
    if (atom->tag_enable && std::is_same_v<tagint, int32_t>) atoms.ids = reinterpret_cast<const int32_t*>(atom->tag);

    exchange_ = {
        this,
        [](void* self, int32_t failed) {
            int any = failed;
            MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, static_cast<Models*>(self)->world);
            return int32_t(any);
        },
        [](void* self, double* rows, int32_t width) { static_cast<Models*>(self)->rows_.exchange(true, rows, width); },
        [](void* self, double* rows, int32_t width) {
            static_cast<Models*>(self)->rows_.exchange(false, rows, width);
        }};
    if (comm->nprocs == 1 && atoms.ids) exchange_.forward = exchange_.reverse = nullptr;  // all ghosts are images
    revision_ += neighbor->ncalls != builds_seen_;
    builds_seen_ = neighbor->ncalls;
    if (list) {
        const int64_t revision = list->occasional ? 0 : revision_;
        neighbors_ = {list->inum,          list->ilist, list->numneigh, list->firstneigh,
                      ~int32_t(NEIGHMASK), &exchange_,  revision};
    } else {
        if (own_atoms_.size() != size_t(atom->nlocal)) own_atoms_ = centers_of(nullptr);
        neighbors_ = {atom->nlocal, own_atoms_.data(), nullptr, nullptr, 0, &exchange_, revision_};
    }
    atoms.list = &neighbors_;
    return atoms;
}

std::vector<int32_t> Models::centers_of(const NeighList* list) const {
    if (list) return {list->ilist, list->ilist + list->inum};
    std::vector<int32_t> all(size_t(atom->nlocal));
    std::iota(all.begin(), all.end(), 0);
    return all;
}

std::vector<dpaot_input> Models::further_inputs(const double* spins) const {
    std::vector<dpaot_input> inputs;
    if (!charge_spin_.empty()) inputs.push_back({"charge_spin", charge_spin_.data()});
    if (takes_spins()) inputs.push_back({"spin", spins});
    inputs.push_back({});
    return inputs;
}

dpaot_status Models::run(int first, int n, const dpaot_atoms& atoms, const double* spins, Results* results) {
    std::vector<dpaot_results> usual(results, results + n);
    std::vector<double*> magnetic;
    for (int k = 0; k < n; ++k)
        magnetic.push_back(results[k].force_mag);
    const dpaot_status status = dpaot_private_compute_with_inputs(
        &handles_[size_t(first)], n, &atoms, further_inputs(spins).data(), usual.data(), magnetic.data());
    for (int k = 0; k < n; ++k)
        results[k].energy = usual[size_t(k)].energy;
    return status;
}

void Models::compute(int first, int n, const Configuration& configuration, const NeighList* list, Results* results) {
    compute(first, n, for_engine(configuration, list), configuration.spins, results);
}

void Models::compute(int first, int n, const dpaot_atoms& atoms, const double* spins, Results* results) {
    settle(run(first, n, atoms, spins, results));
}

std::vector<std::string> Models::compute_quietly(const Configuration& configuration, const NeighList* list,
                                                 Results& results) {
    // Each run counts its builds from 0. Other calls leave this out: a needless search would reorder the next sums.
    revision_ += neighbor->ago == 0;
    const dpaot_atoms atoms = for_engine(configuration, list);
    const std::vector<std::string> warnings = new_warnings(run(0, 1, atoms, configuration.spins, &results));
    dpaot_private_forget_warnings(handles_[0]);
    return warnings;
}

bool Models::has_grade() const { return lists(dpaot_model_output, handles_[0], grade_name); }

void Models::require_grade() const {
    if (has_grade()) return;
    const dpaot_atoms none{};
    const dpaot_output outputs[] = {{grade_name, nullptr}, {}};
    dpaot_compute_named(handles_[0], &none, nullptr, outputs);  // the engine's refusal says how to get one
    fail(dpaot_last_error());
}

std::vector<double> Models::grades(const Configuration& configuration, const NeighList* list,
                                   const std::vector<int32_t>& wanted) {
    const dpaot_atoms atoms = for_engine(configuration, list);
    if (!info().halo_width) {  // or else an atom needs the messages of all others
        neighbors_.n_centers = int32_t(wanted.size());
        neighbors_.centers = wanted.data();
    }
    return grades(atoms, configuration.spins);
}

std::vector<double> Models::grades(const dpaot_atoms& atoms, const double* spins) {
    std::vector<double> found(size_t(atoms.count));
    const dpaot_output outputs[] = {{grade_name, found.data()}, {}};
    settle(dpaot_compute_named(handles_[0], &atoms, further_inputs(spins).data(), outputs));
    return found;
}

}  // namespace dpaot_lammps
