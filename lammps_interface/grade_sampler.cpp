#include "grade_sampler.h"

#include <cmath>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "update.h"

namespace dpaot_lammps {
namespace {

constexpr double share_of_time = 0.01;    // that of the samples, against that of the forces
constexpr double first_wait = 100;        // force calls
constexpr size_t fewest_atoms = 64;       // of a rank, in a sample
constexpr size_t atoms_per_sampled = 64;  // of a rank that has many

constexpr double tolerated_share = 0.05;  // of atoms above 1. In the training data it is 0.01
constexpr double far_grade = 10;          // held-out atoms reach about 5
constexpr size_t n_named = 5;

}  // namespace

// More than chance explains, by four standard deviations.
bool GradeSampler::Tally::has_too_many() const {
    const double tolerated = tolerated_share * n_atoms;
    return n_flagged > tolerated + 4 * std::sqrt(tolerated) + 1;
}

bool GradeSampler::Tally::has_far_atom() const { return top() > far_grade; }

GradeSampler::GradeSampler(LAMMPS* lmp, const Settings& settings, Models& models)
    : Pointers(lmp), models_(models), interval_(settings.grade_interval), random_(unsigned(comm->me)) {
    if (interval_ > 0) models.require_grade();
    if (!models.has_grade()) interval_ = 0;
    // Such a sample takes all atoms at once on the CPU, which may lack the time and the memory for what a GPU holds.
    if (!interval_ && models.info().halo_width && std::string(models.info().device) != "cpu") {
        interval_ = 0;
        if (comm->me == 0)
            utils::logmesg(lmp, "dpaot: on a GPU, this model's extrapolation grade is sampled only with the keyword "
                                "`extrapolation N`\n");
    }
}

void GradeSampler::count_force_call(double seconds) {
    n_calls_ += 1;
    seconds_of_calls_ += seconds;
}

bool GradeSampler::is_due() const {
    if (!interval_) return n_calls_ >= calls_to_wait_;
    return *interval_ > 0 && update->ntimestep % *interval_ == 0 && sampled_step_ != update->ntimestep;
}

void GradeSampler::sample_if_due(const Configuration& configuration, const NeighList* list) {
    if (!is_due()) return;
    sampled_step_ = update->ntimestep;
    const double start = platform::walltime();
    const std::vector<int32_t> atoms = chosen_atoms(configuration, list);
    const Tally sample = tally_of(atoms, models_.grades(configuration, list, atoms));
    plan_next(platform::walltime() - start);
    take_in(sample);
}

void GradeSampler::count_grades(const std::vector<int32_t>& atoms, const std::vector<double>& grades) {
    if (interval_ != 0) take_in(tally_of(atoms, grades));
}

void GradeSampler::take_in(const Tally& sample) {
    run_.n_atoms += sample.n_atoms;
    run_.n_flagged += sample.n_flagged;
    if (run_.highest.empty() || sample.top() > run_.top()) {
        run_.highest = sample.highest;
        run_.step = sample.step;
    }
    has_unusual_sample_ |= sample.has_too_many() || sample.has_far_atom();
    warn_if_new(sample);
}

std::vector<int32_t> GradeSampler::chosen_atoms(const Configuration& configuration, const NeighList* list) {
    std::vector<int32_t> visible, chosen;
    for (const int32_t i : models_.centers_of(list))
        if (configuration.model_type[size_t(atom->type[i])] >= 0) visible.push_back(i);
    if (interval_ || models_.info().halo_width) return visible;  // messages need all atoms anyway
    const size_t count = std::max(fewest_atoms, visible.size() / atoms_per_sampled);
    std::sample(visible.begin(), visible.end(), std::back_inserter(chosen), count, random_);
    return chosen;
}

GradeSampler::Tally GradeSampler::tally_of(const std::vector<int32_t>& atoms, const std::vector<double>& grades) const {
    std::vector<Graded> own;
    double counts[2] = {double(atoms.size()), 0};
    for (const int32_t i : atoms) {
        own.push_back({grades[size_t(i)], atom->tag_enable ? double(atom->tag[i]) : 0});
        counts[1] += grades[size_t(i)] > 1;
    }
    MPI_Allreduce(MPI_IN_PLACE, counts, 2, MPI_DOUBLE, MPI_SUM, world);

    const auto keep_highest = [](std::vector<Graded>& all) {
        all.resize(std::max(all.size(), n_named));
        const auto is_higher = [](const Graded& a, const Graded& b) { return a.grade > b.grade; };
        std::partial_sort(all.begin(), all.begin() + n_named, all.end(), is_higher);
        all.resize(n_named);
    };
    keep_highest(own);
    std::vector<Graded> highest(n_named * size_t(comm->nprocs));
    MPI_Allgather(own.data(), 2 * n_named, MPI_DOUBLE, highest.data(), 2 * n_named, MPI_DOUBLE, world);
    keep_highest(highest);
    return {counts[0], counts[1], highest, update->ntimestep};
}

// All ranks go by the slowest, so they agree on when the next sample is due.
void GradeSampler::plan_next(double seconds) {
    double times[2] = {seconds, seconds_of_calls_ / n_calls_};
    MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, world);
    const auto [of_sample, of_call] = times;
    // The first sample also reads the program, so its time tells nothing.
    calls_to_wait_ = is_first_sample_ || !(of_call > 0) ? first_wait : of_sample / (share_of_time * of_call);
    is_first_sample_ = false;
    n_calls_ = seconds_of_calls_ = 0;
}

// After a warning, the next one needs a sample that is much worse.
void GradeSampler::warn_if_new(const Tally& sample) {
    const bool is_wider = sample.has_too_many() && sample.share() > 2 * warned_share_;
    const bool is_farther = sample.has_far_atom() && sample.top() > 4 * warned_grade_;
    if (!is_wider && !is_farther) return;
    if (sample.has_too_many()) warned_share_ = std::max(warned_share_, sample.share());
    warned_grade_ = std::max(warned_grade_, sample.top());

    std::vector<std::string> named;
    for (const Graded& each : sample.highest)
        if (each.grade > 1) named.push_back(described(each));
    if (comm->me == 0)
        error->warning(FLERR,
                       "{}: at step {}, the surroundings of {:.0f} of {:.0f} sampled atoms are unlike the "
                       "training data, so their forces may be wrong. Highest extrapolation grades: {}",
                       models_.style(), sample.step, sample.n_flagged, sample.n_atoms, utils::join_words(named, ", "));
}

std::string GradeSampler::described(const Graded& one) const {
    return fmt::format("{:.1f}", one.grade) + (atom->tag_enable ? fmt::format(" for atom {:.0f}", one.id) : "");
}

void GradeSampler::end_run() {
    const bool is_unusual = has_unusual_sample_ || run_.has_too_many();
    if (run_.n_atoms) {
        const char* verdict = "That is normal";
        if (run_.share() > tolerated_share) verdict = "The samples are too few to tell whether that is normal";
        if (is_unusual) verdict = "The run left the training data, so its results may be wrong";
        summary_ = fmt::format(
            "dpaot: extrapolation grade above 1 for {:.1f}% of {:.0f} sampled atoms, and at most {} at step {}. {}\n",
            100 * run_.share(), run_.n_atoms, described(run_.highest[0]), run_.step, verdict);
        if (!is_unusual) warned_share_ = warned_grade_ = 0;  // a later run that leaves the data is news again
    } else if (interval_ != 0 && update->nsteps > 0) {
        summary_ = "dpaot: no sample of the extrapolation grade fell into this run\n";
    }
    run_ = {};
    has_unusual_sample_ = false;
    sampled_step_.reset();
}

void GradeSampler::print_summary() {
    if (comm->me == 0 && !summary_.empty()) utils::logmesg(lmp, summary_);
    summary_.clear();
}

}  // namespace dpaot_lammps
