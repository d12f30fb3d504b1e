// The engine's tests in C++, so that they can run under sanitizers.
//
//   check MODEL                tests the interface on a fused artefact
//   check SHORT LONG DEVICE    holds two used models, the second of a longer cutoff, to new ones
//   check                      opens and runs each file named on standard input, and prints the status and message
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "dpaot.h"

#define CHECK(condition) ((condition) ? void() : fail(#condition, __LINE__))

namespace {

void fail(const char* condition, int line) {
    std::cerr << "line " << line << ": " << condition << "; last error: " << dpaot_last_error() << '\n';
    std::exit(1);
}

using Model = std::unique_ptr<dpaot_model, void (*)(dpaot_model*)>;

Model try_to_open(const std::string& path, int threads, const char* device, dpaot_status& status) {
    const dpaot_options options{nullptr, threads, nullptr, device, 0};
    dpaot_model* model = nullptr;
    status = dpaot_open(path.c_str(), &options, &model);
    return {model, dpaot_close};
}

Model open(const std::string& path, int threads, const char* device = "cpu") {
    dpaot_status status;
    Model model = try_to_open(path, threads, device, status);
    CHECK(status == DPAOT_OK);
    return model;
}

// Random atoms, some of them hidden and some closer than any table reaches.
struct Case {
    Case(const dpaot_info& info, int count, double side, unsigned seed)
        : x(3 * size_t(count)),
          parameters(size_t(info.n_fparam + count * info.n_aparam), 0.5),
          forces(x.size()),
          energies(size_t(count)),
          virials(9 * size_t(count)),
          cell{side, 0, 0, 0.3 * side, side, 0, -0.2 * side, 0, -side} {
        std::mt19937 random(seed);
        for (double& value : x)
            value = std::uniform_real_distribution<double>(0, side)(random);
        for (int i = 0; i < count; ++i)
            types.push_back(i % 17 == 16 ? -1 : int32_t(random() % unsigned(info.n_types)));
        atoms.count = count;
        atoms.positions = x.data();
        atoms.types = types.data();
        atoms.fparam = parameters.data();
        atoms.aparam = parameters.data() + info.n_fparam;
        results = {0, forces.data(), virial, energies.data(), virials.data(), nullptr};
    }

    dpaot_status run(const Model& model) { return dpaot_compute(model.get(), &atoms, &results); }

    std::vector<double> x, parameters, forces, energies, virials;
    std::vector<int32_t> types;
    double cell[9], virial[9];
    dpaot_atoms atoms{};
    dpaot_results results;
};

// For a single domain without ghosts.
const dpaot_exchange nothing_to_exchange{nullptr, [](void*, int32_t failed) { return failed; },
                                         [](void*, double*, int32_t) {}, [](void*, double*, int32_t) {}};

// Each atom lists all the others.
struct FullList {
    explicit FullList(int count) : centers(size_t(count)), counts(size_t(count), count - 1), rows(size_t(count)) {
        std::iota(centers.begin(), centers.end(), 0);
        for (int i = 0; i < count; ++i) {
            for (int j = 0; j < count; ++j)
                if (j != i) rows[size_t(i)].push_back(j);
            pointers.push_back(rows[size_t(i)].data());
        }
        list = {count, centers.data(), counts.data(), pointers.data(), 0, &nothing_to_exchange, 0};
    }

    std::vector<int32_t> centers, counts;
    std::vector<std::vector<int32_t>> rows;
    std::vector<const int32_t*> pointers;
    dpaot_neighbors list;
};

bool close(const std::vector<double>& a, const std::vector<double>& b) {
    for (size_t k = 0; k < a.size(); ++k)
        if (!(std::abs(a[k] - b[k]) < 1e-9 * (1 + std::abs(a[k])))) return false;
    return true;
}

void test_lists_and_threads_agree(const std::string& path) {
    const Model one = open(path, 1), three = open(path, 3);
    for (const int count : {0, 1, 2, 15, 16, 17, 65, 150, 3}) {
        Case system(*dpaot_model_info(one.get()), count, 2.2 * std::cbrt(count), unsigned(count));
        CHECK(system.run(one) == DPAOT_OK);
        const std::vector<double> forces = system.forces;
        CHECK(std::abs(std::accumulate(forces.begin(), forces.end(), 0.0)) < 1e-8);
        // A few atoms may all be beyond a switch, which can end well within the cutoff.
        CHECK(count < 15 || forces != std::vector<double>(forces.size()));
        CHECK(system.run(three) == DPAOT_OK && system.forces == forces);
        const FullList full(count);
        system.atoms.list = &full.list;
        CHECK(system.run(three) == DPAOT_OK && close(system.forces, forces));
    }
}

void test_committee_in_changing_cells(const std::string& path) {
    const Model first = open(path, 1), second = open(path, 2);
    dpaot_model* const both[] = {first.get(), second.get()};
    for (unsigned seed = 0; seed < 16; ++seed) {
        const int32_t periodic[3] = {int32_t(seed & 1), int32_t(seed & 2), int32_t(seed & 4)};
        const dpaot_info& info = *dpaot_model_info(first.get());
        Case a(info, 3 + int(seed), 2.5 + 0.3 * seed, seed), b(info, 3 + int(seed), 1, seed);
        a.atoms.cell = a.cell;
        a.atoms.periodic = periodic;
        for (int step = 0; step < 3; ++step, a.x[0] += 0.3) {
            dpaot_results results[] = {a.results, b.results};
            CHECK(dpaot_compute_committee(both, 2, &a.atoms, results) == DPAOT_OK && a.forces == b.forces);
            CHECK(a.run(second) == DPAOT_OK && close(a.forces, b.forces));
        }
    }
}

void test_bad_input_is_refused(const std::string& path) {
    const Model model = open(path, 2);
    const double nan = std::numeric_limits<double>::quiet_NaN();
    for (int fault = 0; fault < 13; ++fault) {
        Case system(*dpaot_model_info(model.get()), 40, 8, 0);
        FullList full(40);
        if (fault < 8)
            system.atoms.cell = system.cell;
        else
            system.atoms.list = &full.list;
        switch (fault) {
            case 0:
                system.x[4] = nan;
                break;
            case 1:
                system.x[4] = 1e300;
                break;
            case 2:
                system.types[3] = dpaot_model_info(model.get())->n_types;
                break;
            case 3:
                system.cell[4] = nan;
                break;
            case 4:
                system.cell[8] = 0;
                break;
            case 5:
                system.cell[0] = system.cell[4] = 0.01;
                break;
            case 6:
                system.atoms.count = -1;
                break;
            case 7:
                system.results.forces = nullptr;
                break;
            case 8:
                for (auto& row : full.rows)
                    row[7] = 40;
                break;
            case 9:
                for (auto& row : full.rows)
                    row[7] = int32_t(&row - full.rows.data());
                break;
            case 10:
                full.centers[2] = -1;
                break;
            case 11:
                full.counts[2] = -1;
                break;
            case 12:
                full.centers[2] = 3;
                break;
        }
        CHECK(system.run(model) == DPAOT_BAD_INPUT);
    }
    CHECK(dpaot_compute(nullptr, nullptr, nullptr) == DPAOT_BAD_INPUT);
}

bool error_says(const std::string& words) { return std::string(dpaot_last_error()).find(words) != std::string::npos; }

void test_heap_of_atoms_is_refused(const std::string& path) {
    const Model model = open(path, 1);
    Case heap(*dpaot_model_info(model.get()), 15000, 1e-6, 0);
    CHECK(heap.run(model) == DPAOT_BAD_INPUT && error_says("coincident"));
}

// Atom 0 is the only centre of the caller's list. All others lie within its cutoff.
void test_limit_on_neighbours(const std::string& path) {
    const Model model = open(path, 1);
    for (const int32_t count : {20000, 20001}) {
        Case system(*dpaot_model_info(model.get()), count + 1, 1, 0);
        std::fill(system.types.begin(), system.types.end(), 0);
        system.x[0] = -2;
        std::vector<int32_t> others(static_cast<size_t>(count));
        std::iota(others.begin(), others.end(), 1);
        const int32_t center = 0, *row = others.data();
        const dpaot_neighbors list{1, &center, &count, &row, 0, &nothing_to_exchange, 0};
        system.atoms.list = &list;
        if (count == 20000)
            CHECK(system.run(model) == DPAOT_OK);
        else
            CHECK(system.run(model) == DPAOT_BAD_INPUT && error_says("atom 0 has over 20000 neighbours"));
    }
}

// One of the things that a caller does between two calls.
void change_at_random(Case& system, int32_t* periodic, std::mt19937& random) {
    const auto noise = [&](double size) { return std::uniform_real_distribution<double>(-size, size)(random); };
    const size_t atom = random() % size_t(system.atoms.count);
    switch (random() % 8) {
        case 0:
            for (double& value : system.x)
                value += noise(0.2);
            break;
        case 1:
            system.cell[4 * (random() % 3)] *= 1 + noise(0.05);
            break;
        case 2:
            for (size_t a = 0; a < 3; ++a)
                system.x[3 * atom + a] += 9 * system.cell[a];
            break;
        case 3:
            system.types[atom] = int32_t(random() % 3) - 1;
            break;
        case 4:
            periodic[1 + random() % 2] ^= 1;
            break;
        case 5:
            system.atoms.count = int32_t(system.types.size() - random() % 3);
            break;
        default:
            break;  // nothing, so that another model or committee meets a list that is kept
    }
}

void test_calls_leave_no_trace(const std::string& short_path, const std::string& long_path, const char* device) {
    const std::string paths[] = {short_path, long_path};
    const Model used[] = {open(short_path, 1, device), open(long_path, 1, device)};
    const dpaot_info& info = *dpaot_model_info(used[0].get());
    CHECK(info.cutoff < dpaot_model_info(used[1].get())->cutoff);
    Case system(info, 10, 7, 0), second(info, 10, 7, 0);
    int32_t periodic[3] = {1, 1, 1};
    system.atoms.cell = system.cell;
    system.atoms.periodic = periodic;
    std::mt19937 random(1);
    for (int call = 0; call < (std::string(info.backend) == "fused" ? 200 : 24); ++call) {
        change_at_random(system, periodic, random);
        const size_t first = random() % 2, count = 1 + random() % 2;
        dpaot_model* const models[] = {used[first].get(), used[1 - first].get()};
        dpaot_results results[] = {system.results, second.results};
        if (call % 7 == 6) {
            Case faulty(info, 10, 1e-6, 0);
            CHECK(dpaot_compute_committee(models, int32_t(count), &faulty.atoms, results) == DPAOT_BAD_INPUT);
        }
        CHECK(dpaot_compute_committee(models, int32_t(count), &system.atoms, results) == DPAOT_OK);
        const std::vector<double> found[] = {system.forces, second.forces};
        for (size_t k = 0; k < count; ++k) {
            CHECK(system.run(open(paths[(first + k) % 2], 1, device)) == DPAOT_OK);
            CHECK(close({found[k].begin(), found[k].begin() + 3 * system.atoms.count}, system.forces));
            CHECK(close({results[k].energy}, {system.results.energy}));
        }
    }
}

dpaot_status try_file(const std::string& path) {
    dpaot_status status;
    const Model model = try_to_open(path, 1, "cpu", status);
    if (status != DPAOT_OK) return status;
    Case system(*dpaot_model_info(model.get()), 12, 3, 1);
    status = system.run(model);
    // The program of a grade is read when it is first asked for.
    const dpaot_output grades[] = {{"extrapolation", system.energies.data()}, {}};
    for (int32_t k = 0; const dpaot_quantity* output = dpaot_model_output(model.get(), k); ++k)
        if (status == DPAOT_OK && std::string(output->name) == grades[0].name)
            status = dpaot_compute_named(model.get(), &system.atoms, nullptr, grades);
    return status;
}

}  // namespace

int main(int count, char** words) {
    if (count == 4) {
        test_calls_leave_no_trace(words[1], words[2], words[3]);
        return 0;
    }
    if (count > 1) {
        test_heap_of_atoms_is_refused(words[1]);
        test_limit_on_neighbours(words[1]);
        test_lists_and_threads_agree(words[1]);
        test_committee_in_changing_cells(words[1]);
        test_bad_input_is_refused(words[1]);
        return 0;
    }
    for (std::string path; std::getline(std::cin, path);) {
        const dpaot_status status = try_file(path);
        std::string message = status == DPAOT_OK ? "" : dpaot_last_error();
        for (char& c : message)
            c = c < ' ' ? '?' : c;
        std::cout << status << ' ' << message << std::endl;
    }
}
