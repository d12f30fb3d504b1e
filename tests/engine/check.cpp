// The engine's tests in C++, so that they can run under sanitizers.
//
//   check MODEL    tests the interface on a fused artefact
//   check          opens and runs each file named on standard input, and prints the status and message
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

Model open(const std::string& path, int threads, dpaot_status* status = nullptr) {
    const dpaot_options options{"fused", threads, nullptr, "cpu", 0};
    dpaot_model* model = nullptr;
    const dpaot_status found = dpaot_open(path.c_str(), &options, &model);
    status ? void(*status = found) : CHECK(found == DPAOT_OK);
    return {model, dpaot_close};
}

// Random atoms, some of them hidden and some closer than any table reaches.
struct Case {
    Case(const dpaot_info& info, int count, double side, unsigned seed)
        : x(3 * size_t(count)), parameters(size_t(info.n_fparam + count * info.n_aparam), 0.5), forces(x.size()),
          energies(size_t(count)), virials(9 * size_t(count)), cell{side, 0, 0, 0.3 * side, side, 0, -0.2 * side, 0, -side} {
        std::mt19937 random(seed);
        for (double& value : x) value = std::uniform_real_distribution<double>(0, side)(random);
        for (int i = 0; i < count; ++i) types.push_back(i % 17 == 16 ? -1 : int32_t(random() % unsigned(info.n_types)));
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

// Each atom lists all the others.
struct FullList {
    explicit FullList(int count) : centers(size_t(count)), counts(size_t(count), count - 1), rows(size_t(count)) {
        std::iota(centers.begin(), centers.end(), 0);
        for (int i = 0; i < count; ++i) {
            for (int j = 0; j < count; ++j)
                if (j != i) rows[size_t(i)].push_back(j);
            pointers.push_back(rows[size_t(i)].data());
        }
        list = {count, centers.data(), counts.data(), pointers.data(), 0, nullptr, 0};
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
        CHECK(count < 2 || forces[0] != 0);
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
        (fault < 8 ? void(system.atoms.cell = system.cell) : void(system.atoms.list = &full.list));
        switch (fault) {
            case 0: system.x[4] = nan; break;
            case 1: system.x[4] = 1e300; break;
            case 2: system.types[3] = dpaot_model_info(model.get())->n_types; break;
            case 3: system.cell[4] = nan; break;
            case 4: system.cell[8] = 0; break;
            case 5: system.cell[0] = system.cell[4] = 0.01; break;
            case 6: system.atoms.count = -1; break;
            case 7: system.results.forces = nullptr; break;
            case 8: for (auto& row : full.rows) row[7] = 40; break;
            case 9: for (auto& row : full.rows) row[7] = int32_t(&row - full.rows.data()); break;
            case 10: full.centers[2] = -1; break;
            case 11: full.counts[2] = -1; break;
            case 12: full.centers[2] = 3; break;
        }
        CHECK(system.run(model) == DPAOT_BAD_INPUT);
    }
    CHECK(dpaot_compute(nullptr, nullptr, nullptr) == DPAOT_BAD_INPUT);
}

dpaot_status try_file(const std::string& path) {
    dpaot_status status;
    const Model model = open(path, 1, &status);
    if (status != DPAOT_OK) return status;
    Case system(*dpaot_model_info(model.get()), 12, 3, 1);
    return system.run(model);
}

}  // namespace

int main(int count, char** words) {
    if (count > 1) {
        test_lists_and_threads_agree(words[1]);
        test_committee_in_changing_cells(words[1]);
        test_bad_input_is_refused(words[1]);
        return 0;
    }
    for (std::string path; std::getline(std::cin, path);) {
        const dpaot_status status = try_file(path);
        std::string message = status == DPAOT_OK ? "" : dpaot_last_error();
        for (char& c : message) c = c < ' ' ? '?' : c;
        std::cout << status << ' ' << message << std::endl;
    }
}
