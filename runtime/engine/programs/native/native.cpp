// Runs the stages, shares their blocks among threads, and exchanges tables between them.
#include "native.h"

#include <atomic>
#include <numeric>

#include "../../driver/edge_driver.h"
#include "../../driver/out_of_memory.h"
#include "../../host/memory.h"
#include "../../host/threads.h"
#include "reading.h"
#include "worker.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace dpaot {
namespace {

using namespace native;

constexpr size_t widest_message = 64;  // columns of one exchange, whose copies then stay small

// While it lives, this thread takes denormal numbers for 0. They are slow, and switches produce them near a cutoff.
class WithoutDenormals {
#if defined(__x86_64__)
public:
    WithoutDenormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | 0x8040); }
    ~WithoutDenormals() { _mm_setcsr(before_); }

private:
    const unsigned before_;
#endif
};

template <class Real>
class NativeProgram : public Program {
public:
    NativeProgram(const ModelInfo& info, const Json& text, const NamedArrays& arrays,
                  const lanes::Kernels<Real>& kernels, int threads)
        : info_(info), kernels_(kernels), threads_(size_t(threads)) {
        read_plan(text, arrays, info, kernels, plan_);
        state_ = std::make_unique<State<Real>>(plan_, info.n_types());
    }

    std::string target() const override { return kernels_.name; }

    Returned run(const EdgeArrays& edges, HaloHook halo) override {
        state_->edges = edges;
        warnings_ = state_->blocks.arrange(edges);
        start_results();
        reserve_memory();
        for (size_t stage = 0; stage < plan_.stages.size(); ++stage) {
            each_table_of(stage, [&](const Table& table) { clear(table); });
            run_stage(stage);
            if (halo.exchange) each_table_of(stage, [&](const Table& table) { exchange(table, halo); });
        }
        return returned();
    }

private:
    template <class Body>
    void each_table_of(size_t stage, Body body) const {
        for (const Table& table : plan_.tables)
            if (size_t(table.written_in) == stage) body(table);
    }

    // Linux grants memory that it does not have, and kills the process later, so the need is checked first.
    void reserve_memory() {
        State<Real>& state = *state_;
        const std::vector<Block>& blocks = state.blocks.blocks;
        size_t kept = 0, scratch = 0;
        state.kept_starts.clear();
        for (const Block& block : blocks) {
            state.kept_starts.push_back(kept);
            kept += size_of_stores(plan_, block, true);
            scratch = std::max(scratch, size_of_stores(plan_, block, false));
        }
        std::vector<size_t> table_sizes(plan_.n_buffers);
        for (const Table& table : plan_.tables)
            table_sizes[table.buffer] = size_t(state.edges.n_atoms) * table.stride;
        n_workers_ = std::clamp<size_t>(blocks.size(), 1, threads_);

        const size_t n_numbers = std::accumulate(table_sizes.begin(), table_sizes.end(), kept + n_workers_ * scratch);
        const double needed = double(n_numbers) * sizeof(Real);
        if (needed > bytes_held_) {
            const double available = bytes_held_ + double(free_memory());
            const int64_t n_centers = state.edges.n_centers;
            if (needed > available)
                throw too_many_atoms(n_centers,
                                     std::max<int64_t>(int64_t(0.9 * available / needed * double(n_centers)), 1));
        }
        state.kept.reserve(kept);
        for (size_t k = 0; k < table_sizes.size(); ++k)
            state.tables[k].reserve(table_sizes[k]);
        bytes_held_ = std::max(bytes_held_, needed);
        while (workers_.size() < n_workers_)
            workers_.emplace_back(plan_, kernels_, state);
    }

    void start_results() {
        const EdgeArrays& edges = state_->edges;
        const size_t width = plan_.output_width;
        state_->outputs.resize(size_t(edges.n_centers) * width);
        for (size_t i = 0; i < size_t(edges.n_centers); ++i)
            std::copy_n(plan_.offsets.data() + size_t(edges.types[i]) * width, width,
                        state_->outputs.data() + i * width);
        state_->gradient.assign(info_.output("energy") ? 3 * size_t(edges.n_edges) : 0, 0.0);
    }

    // Centres write their own lines. Those of ghosts stay zero if there is no exchange.
    void clear(const Table& table) {
        const EdgeArrays& edges = state_->edges;
        std::fill(state_->line(table, table.is_sum ? 0 : size_t(edges.n_centers)),
                  state_->line(table, size_t(edges.n_atoms)), Real(0));
    }

    // Blocks add to the lines of their neighbours in their order, so the sums do not depend on the threads.
    void run_stage(size_t stage) {
        bool has_sums = false;
        each_table_of(stage, [&](const Table& table) { has_sums |= table.is_sum; });
        const bool takes_turns = has_sums && n_workers_ > 1;
        std::atomic<size_t> next{0};
        Team team;
        team.run(n_workers_, [&](size_t number) {
            [[maybe_unused]] const WithoutDenormals scope;
            Worker<Real>& worker = workers_[number];
            for (size_t block; !team.has_failed() && (block = next++) < state_->blocks.blocks.size();) {
                worker.run(stage, block, takes_turns);
                if (takes_turns) team.in_turn(block, [&] { worker.commit(); });
            }
        });
    }

    void exchange(const Table& table, HaloHook halo) {
        const auto n_centers = size_t(state_->edges.n_centers), n_border = size_t(halo.n_border);
        const size_t n_ghosts = size_t(state_->edges.n_atoms) - n_centers;
        const size_t most = std::min(widest_message, size_t(info_.halo_width));
        grow(of_border_, n_border * most);
        grow(of_ghosts_, n_ghosts * most);
        for (size_t first = 0; first < table.width; first += most) {
            const size_t width = std::min(most, table.width - first);
            const auto border = [&](size_t k) { return state_->line(table, size_t(halo.border[k])) + first; };
            const auto ghost = [&](size_t k) { return state_->line(table, n_centers + k) + first; };
            const auto carry = [&](const Array<Real>& from, Array<Real>& to) {
                halo.exchange(halo.context, !table.is_sum, from.data(), to.data(), int64_t(width), sizeof(Real) == 4);
            };
            if (table.is_sum) {
                for (size_t k = 0; k < n_ghosts; ++k)
                    std::copy_n(ghost(k), width, &of_ghosts_[k * width]);
                carry(of_ghosts_, of_border_);
                for (size_t k = 0; k < n_border; ++k)
                    std::transform(border(k), border(k) + width, &of_border_[k * width], border(k), std::plus<>());
            } else {
                for (size_t k = 0; k < n_border; ++k)
                    std::copy_n(border(k), width, &of_border_[k * width]);
                carry(of_border_, of_ghosts_);
                for (size_t k = 0; k < n_ghosts; ++k)
                    std::copy_n(&of_ghosts_[k * width], width, ghost(k));
            }
        }
    }

    Returned returned() {
        const EdgeArrays& edges = state_->edges;
        arrays_ = {{"center", edges.center, edges.n_edges},
                   {"neighbor", edges.neighbor, edges.n_edges},
                   {"vec", edges.vec, 3 * edges.n_edges},
                   {"gradient", state_->gradient.data(), int64_t(state_->gradient.size())}};
        by_output_.resize(state_->outputs.size());
        double* next = by_output_.data();
        size_t first_column = 0;
        for (const Quantity& output : info_.outputs) {
            if (!output.is_returned()) continue;
            arrays_.push_back({output.name.c_str(), next, edges.n_centers * output.width});
            for (size_t i = 0; i < size_t(edges.n_centers); ++i)
                next = std::copy_n(state_->outputs.data() + i * plan_.output_width + first_column, output.width, next);
            first_column += size_t(output.width);
        }
        return {arrays_.data(), int64_t(arrays_.size()), warnings_.c_str()};
    }

    const ModelInfo info_;
    const lanes::Kernels<Real>& kernels_;
    const size_t threads_;
    Plan<Real> plan_;
    std::unique_ptr<State<Real>> state_;
    std::deque<Worker<Real>> workers_;
    size_t n_workers_ = 1;  // of this run
    double bytes_held_ = 0;
    Array<Real> of_border_, of_ghosts_;

    std::vector<double> by_output_;
    std::vector<NamedArray> arrays_;
    std::string warnings_;
};

}  // namespace

std::unique_ptr<Evaluator> open_native(const ModelInfo& info, const std::string& precision, const std::string& plan,
                                       std::string arrays, int threads) {
    const Json text = Json::parse(plan);
    const NamedArrays named(std::move(arrays));
    const lanes::KernelSet& set = lanes::choose_kernels();
    std::unique_ptr<Program> program;
    if (precision == "float32")
        program = std::make_unique<NativeProgram<float>>(info, text, named, set.float32, threads);
    if (precision == "float64")
        program = std::make_unique<NativeProgram<double>>(info, text, named, set.float64, threads);
    if (!program) throw Malformed("the precision ", precision, " is unknown");
    return std::make_unique<EdgeDriver>(info, std::move(program), int64_t(1 << 16) * std::min(threads, 64));
}

}  // namespace dpaot
