#include "deviation.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "atom.h"
#include "comm.h"
#include "update.h"

namespace dpaot_lammps {
namespace {

// Of `count` vectors of `width` numbers, one after the other: their root mean square distance from their mean.
double spread(const double* values, size_t count, size_t width, const std::optional<double>& floor) {
    double variance = 0, squared_mean = 0;
    for (size_t a = 0; a < width; ++a) {
        double mean = 0;
        for (size_t k = 0; k < count; ++k) mean += values[k * width + a];
        mean /= double(count);
        for (size_t k = 0; k < count; ++k) variance += std::pow(values[k * width + a] - mean, 2) / double(count);
        squared_mean += mean * mean;
    }
    return std::sqrt(variance) / (floor && variance > 0 ? std::sqrt(squared_mean) + *floor : 1);
}

}  // namespace

DeviationFile::DeviationFile(LAMMPS* lmp, const Settings& settings, const Models& models, Rows& rows, bool append)
    : Pointers(lmp), settings_(settings), models_(models), rows_(rows) {
    if (comm->me == 0) file_.reset(std::fopen(settings.out_file.c_str(), append ? "a" : "w"));
    std::string header = fmt::format("#{:>11}", "step");
    for (const char* name : {"max_devi_v", "min_devi_v", "avg_devi_v", "max_devi_f", "min_devi_f", "avg_devi_f"})
        header += fmt::format("{:>19}", name);
    if (settings.atomic) header += fmt::format("{:>19}", "atm_devi_f(N)");
    write(file_ && std::ftell(file_.get()) > 0 ? "" : header + "\n");
}

void DeviationFile::write(const std::string& text) {
    int fault = 0;
    if (comm->me == 0 && (!file_ || std::fputs(text.c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0)) fault = errno;
    MPI_Bcast(&fault, 1, MPI_INT, 0, world);
    if (fault) models_.fail("cannot write " + settings_.out_file + ": " + std::strerror(fault));
}

bool DeviationFile::is_due() const { return update->ntimestep % settings_.out_freq == 0; }

// For each of this rank's own atoms.
std::vector<double> DeviationFile::of_forces(const std::vector<dpaot_results>& results) {
    const size_t n_all = size_t(atom->nlocal + atom->nghost), count = results.size();
    const double unit = models_.electronvolt() / models_.angstrom();
    std::vector<double> forces(n_all * count * 3), deviations(size_t(atom->nlocal));
    for (size_t i = 0; i < n_all; ++i)
        for (size_t k = 0; k < 3 * count; ++k) forces[3 * count * i + k] = unit * results[k / 3].forces[3 * i + k % 3];
    rows_.exchange(false, forces.data(), int(3 * count));
    for (size_t i = 0; i < deviations.size(); ++i) deviations[i] = spread(&forces[3 * count * i], count, 3, settings_.relative);
    return deviations;
}

std::array<double, 9> DeviationFile::of_virial(const std::vector<dpaot_results>& results, double n_atoms) const {
    const size_t count = results.size();
    std::vector<double> virials(9 * count);
    for (size_t k = 0; k < virials.size(); ++k) virials[k] = models_.electronvolt() * results[k % count].virial[k / count] / n_atoms;
    MPI_Allreduce(MPI_IN_PLACE, virials.data(), int(virials.size()), MPI_DOUBLE, MPI_SUM, world);
    std::array<double, 9> deviations;
    for (size_t c = 0; c < 9; ++c) deviations[c] = spread(&virials[c * count], count, 1, settings_.relative_v);
    return deviations;
}

// The values of all atoms, on rank 0.
std::vector<double> DeviationFile::in_order_of_ids(const std::vector<double>& own) const {
    std::vector<std::array<double, 2>> pairs, all;
    for (size_t i = 0; i < own.size(); ++i) pairs.push_back({double(atom->tag[i]), own[i]});
    int size = int(2 * own.size());
    std::vector<int> sizes(size_t(comm->nprocs)), starts(sizes.size() + 1);
    MPI_Gather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, world);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    all.resize(size_t(starts.back() / 2));
    MPI_Gatherv(pairs.data(), size, MPI_DOUBLE, all.data(), sizes.data(), starts.data(), MPI_DOUBLE, 0, world);
    std::sort(all.begin(), all.end());
    std::vector<double> values;
    for (const auto& pair : all) values.push_back(pair[1]);
    return values;
}

void DeviationFile::add_row(const std::vector<dpaot_results>& results) {
    const std::vector<double> f = of_forces(results);
    double sums[2] = {std::accumulate(f.begin(), f.end(), 0.0), double(f.size())};
    double extremes[2] = {0, -std::numeric_limits<double>::max()};
    for (const double value : f) extremes[0] = std::max(extremes[0], value), extremes[1] = std::max(extremes[1], -value);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, world);
    MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_DOUBLE, MPI_MAX, world);
    const double n_atoms = std::max(sums[1], 1.0);
    const auto v = of_virial(results, n_atoms);

    std::vector<double> row = {*std::max_element(v.begin(), v.end()),
                               *std::min_element(v.begin(), v.end()),
                               std::sqrt(std::inner_product(v.begin(), v.end(), v.begin(), 0.0) / 9),
                               extremes[0],
                               sums[1] > 0 ? -extremes[1] : 0,
                               sums[0] / n_atoms};
    if (settings_.atomic)
        for (const double value : in_order_of_ids(f)) row.push_back(value);
    std::string line = fmt::format("{:12}", update->ntimestep);
    for (const double value : row) line += fmt::format(" {:18.6e}", value);
    write(line + "\n");
}

}  // namespace dpaot_lammps
