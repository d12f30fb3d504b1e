#include "edge_driver.h"

#include "out_of_memory.h"

namespace dpaot {
namespace {

constexpr size_t joined_edges = 30000;  // frames that cannot be cut are joined up to this size

}  // namespace

int64_t edges_at_once(bool on_gpu, int threads) { return on_gpu ? 1 << 18 : (1 << 14) * std::min(threads, 4); }

EdgeDriver::EdgeDriver(const ModelInfo& info, std::unique_ptr<Program> program, int64_t block_edges)
    : info_(info),
      program_(std::move(program)),
      block_edges_(info.halo_width ? 0 : size_t(block_edges)),
      finder_(info.cutoff, {info.edges.cap, info.edges.total_cap}, info.n_types()) {}

void EdgeDriver::start() {
    clear_block();
    finder_.forget_findings();
    program_warnings_.clear();
    tasks_.clear();
    first_atoms_.clear();
    n_atoms_ = 0;
}

void EdgeDriver::add(const Task& task, Warnings& warnings) {
    if (!block_edges_ && edges_.size() >= joined_edges) run_block(warnings);
    const int64_t first_atom = n_atoms_;
    tasks_.push_back(&task);
    first_atoms_.push_back(first_atom);
    n_atoms_ += task.given.count;

    const System& system = task.system;
    const int n_parameters = info_.n_parameters();
    for (int32_t k = 0; k < system.list.n_centers; ++k) {
        const int32_t i = system.list.centers[k];
        if (system.atoms.types[i] < 0) continue;
        const std::vector<int32_t>& neighbors = finder_.of(system, i);
        if (block_edges_ && edges_.size() && edges_.size() + neighbors.size() > block_edges_) run_block(warnings);
        edges_.append(system, i, neighbors, int64_t(centers_.size()), first_atom);
        centers_.push_back(first_atom + i);
        for (int p = 0; p < n_parameters; ++p)
            parameters_.push_back(task.inputs.at(i, p));
    }
    check_shortest(finder_.shortest_distance(), info_.least_distance, warnings);  // before other domains wait for it
    is_waiting_ = true;
}

void EdgeDriver::finish(Warnings& warnings) {
    if (is_waiting_) run_block(warnings);
    finder_.cap.report(warnings, info_.edges.cap_key);
    warnings.once_each(program_warnings_);
}

void EdgeDriver::run_block(Warnings& warnings) {
    // First, as wrong units may be why the program fails.
    check_shortest(finder_.shortest_distance(), info_.least_distance, warnings);
    const auto run = [&](int64_t n_centers, bool is_trial) {
        const EdgeArrays edges = numbered(size_t(n_centers));
        if (is_trial || !info_.halo_width) return program_->run(edges, {});
        const System& system = tasks_.back()->system;  // with an exchange, there is no other
        return program_->run(edges, halo_.hook(system, numbering_, size_t(n_centers)));
    };
    const Returned returned = within_memory(int64_t(centers_.size()), run, [&] { program_->release_memory(); });
    store_rows(info_, returned, destinations_.data(), centers_.size());
    if (info_.output("energy")) assemble(returned);
    if (*returned.warnings) program_warnings_ += text(returned.warnings, '\n');
    clear_block();
}

void EdgeDriver::clear_block() {
    is_waiting_ = false;
    centers_.clear();
    edges_.clear();
    parameters_.clear();
}

// The first centres of the block, with their edges. The other atoms that these reach are ghosts.
EdgeArrays EdgeDriver::numbered(size_t n_centers) {
    numbering_.reset(size_t(n_atoms_));
    for (size_t k = 0; k < n_centers; ++k)
        numbering_.of(centers_[k]);
    const auto n_edges =
        std::lower_bound(edges_.center.begin(), edges_.center.end(), int64_t(n_centers)) - edges_.center.begin();
    neighbors_.resize(size_t(n_edges));
    for (size_t e = 0; e < neighbors_.size(); ++e)
        neighbors_[e] = numbering_.of(edges_.neighbor[e]);

    destinations_.clear();
    types_.clear();
    for (const int64_t atom : numbering_.atoms()) {
        const auto frame =
            size_t(std::upper_bound(first_atoms_.begin(), first_atoms_.end(), atom) - first_atoms_.begin() - 1);
        const Destination destination{tasks_[frame], size_t(atom - first_atoms_[frame])};
        destinations_.push_back(destination);
        types_.push_back(destination.task->given.types[destination.atom]);
    }
    return {int64_t(types_.size()), int64_t(n_centers), n_edges,           info_.n_parameters(), types_.data(),
            edges_.center.data(),   neighbors_.data(),  edges_.vec.data(), parameters_.data()};
}

void EdgeDriver::assemble(const Returned& returned) const {
    const std::vector<Destination>& atoms = destinations_;
    if (find_array(returned, "atom_virial")) {
        const double* forces = values_of(returned, "forces", 3 * atoms.size());
        const double* virials = values_of(returned, "atom_virial", 9 * atoms.size());
        for (size_t k = 0; k < atoms.size(); ++k)
            add_atom(atoms[k].task->energy, atoms[k].atom, forces + 3 * k, virials + 9 * k);
        return;
    }
    const size_t n_edges = size_t(array_named(returned, "center").size);
    const int64_t* center = values_of<int64_t>(returned, "center", n_edges);
    const int64_t* neighbor = values_of<int64_t>(returned, "neighbor", n_edges);
    const double* vec = values_of(returned, "vec", 3 * n_edges);
    const double* gradient = values_of(returned, "gradient", 3 * n_edges);
    for (size_t e = 0; e < n_edges; ++e) {
        const Destination& from = atoms.at(size_t(center[e]));
        const Destination& to = atoms.at(size_t(neighbor[e]));
        add_edge(from.task->energy, from.atom, to.atom, gradient + 3 * e, vec + 3 * e, info_.center_share);
    }
}

}  // namespace dpaot
