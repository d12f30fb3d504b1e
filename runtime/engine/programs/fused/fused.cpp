// Cuts a system into blocks and shares them among threads.
#include "fused.h"

#include <mutex>

#include "../../host/threads.h"
#include "block.h"
#include "compact/block.h"

namespace dpaot {
namespace {

// Deals out centres in numbered blocks of one type, keeping to the order of the list for locality. Even where all types
// share a net, that keeps the numbers of the centre's type in the cache. There, the last few of each type share blocks.
template <class Model>
class Dealer {
public:
    Dealer(const System& system, const Model& model, size_t block)
        : system_(system), model_(model), block_(block), waiting_(model.terms.n_types) {}

    bool next(std::vector<int32_t>& centers, size_t& number) {
        const std::lock_guard<std::mutex> lock(mutex_);
        centers.clear();
        if (const int type = fill(); type >= 0) {
            centers.swap(waiting_[size_t(type)]);
        } else {
            take_the_rest(centers);
        }
        if (centers.empty()) return false;
        number = dealt_++;
        return true;
    }

private:
    // A type whose block is full, or -1 at the end of the list.
    int fill() {
        while (cursor_ < system_.list.n_centers) {
            const int32_t i = system_.list.centers[cursor_++], type = system_.atoms.types[i];
            if (type < 0 || !model_.has_energy(type)) continue;
            waiting_[size_t(type)].push_back(i);
            if (waiting_[size_t(type)].size() == block_) return type;
        }
        return -1;
    }

    void take_the_rest(std::vector<int32_t>& centers) {
        for (std::vector<int32_t>& rest : waiting_) {
            const auto end = rest.begin() + ptrdiff_t(std::min(rest.size(), block_ - centers.size()));
            centers.insert(centers.end(), rest.begin(), end);
            rest.erase(rest.begin(), end);
            if (!centers.empty() && !Model::mixes_types) return;
        }
    }

    const System& system_;
    const Model& model_;
    const size_t block_;
    std::mutex mutex_;
    std::vector<std::vector<int32_t>> waiting_;
    int32_t cursor_ = 0;
    size_t dealt_ = 0;
};

template <class Real, class Block>
class FusedProgram : public Evaluator {
public:
    using Model = typename Block::Model;

    FusedProgram(const ModelInfo& info, std::unique_ptr<const Model> model, const KernelSet& set,
                 const Kernels<Real>& kernels, int threads)
        : info_(info), model_(std::move(model)), kernels_(kernels) {
        for (int k = 0; k < threads; ++k)
            blocks_.emplace_back(*model_, kernels, set);
    }

    std::string target() const override { return kernels_.name; }

    // Blocks are committed in the order they were dealt, so the sums do not depend on the threads.
    void add(const Task& task, Warnings& warnings) override {
        const System& system = task.system;
        for (Block& block : blocks_) {  // a call that failed must not leave its findings to the next
            block.findings = {};
            for (NeighborCap* cap : block.caps())
                cap->forget_findings();
        }
        Dealer dealer(system, *model_, size_t(kernels_.block));
        Team team;
        team.run(std::min(blocks_.size(), size_t(system.list.n_centers / kernels_.block)), [&](size_t thread) {
            Block& block = blocks_[thread];
            std::vector<int32_t> centers;
            size_t number;
            while (!team.has_failed() && dealer.next(centers, number)) {
                block.evaluate(task, centers);
                team.in_turn(number, [&] { block.commit(task); });
            }
        });
        report(warnings);
    }

private:
    void report(Warnings& warnings) {
        const std::vector<NeighborCap*> caps = blocks_[0].caps();
        bool has_close_pair = false;
        double least_squared = HUGE_VAL;
        for (Block& block : blocks_) {
            const std::vector<NeighborCap*> own = block.caps();
            for (size_t k = 0; k < caps.size(); ++k)
                caps[k]->add_findings(*own[k]);
            least_squared = std::min(least_squared, block.findings.least_squared);
            has_close_pair |= block.findings.has_close_pair;
        }
        check_shortest(std::sqrt(least_squared), info_.least_distance, warnings);
        for (const NeighborCap* cap : caps)
            cap->report(warnings, cap->key);
        if (has_close_pair)
            warnings.once("reach",
                          text("some atoms are closer than anything in the training data (under ", model_->reach,
                               " A), so their forces may be wrong; check the structure and the time step, or "
                               "train on such pairs"));
    }

    const ModelInfo info_;
    const std::unique_ptr<const Model> model_;
    const Kernels<Real>& kernels_;
    std::deque<Block> blocks_;  // one for each thread
};

template <class Real>
std::unique_ptr<Evaluator> open_in(const ModelInfo& info, const NamedArrays& arrays, const KernelSet& set,
                                   const Kernels<Real>& kernels, int threads) {
    if (is_compact(arrays)) {
        auto model = std::make_unique<CompactModel<Real>>(arrays, info, kernels.lanes);
        return std::make_unique<FusedProgram<Real, CompactBlock<Real>>>(info, std::move(model), set, kernels, threads);
    }
    auto model = std::make_unique<FusedModel<Real>>(arrays, info);
    return std::make_unique<FusedProgram<Real, Block<Real>>>(info, std::move(model), set, kernels, threads);
}

}  // namespace

std::unique_ptr<Evaluator> open_fused(const ModelInfo& info, const std::string& precision, std::string tables,
                                      int threads) {
    if (!info.is_plain_energy()) throw Malformed("only an energy model has a fused program");
    const NamedArrays arrays(std::move(tables));
    const KernelSet& set = choose_kernels();
    if (precision == "float32") return open_in(info, arrays, set, set.float32, threads);
    if (precision == "float64") return open_in(info, arrays, set, set.float64, threads);
    throw Malformed("the precision ", precision, " is unknown");
}

}  // namespace dpaot
