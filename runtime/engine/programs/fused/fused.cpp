// Cuts a system into blocks and shares them among threads.
#include "fused.h"

#include <mutex>

#include "../../host/threads.h"
#include "block.h"

namespace dpaot {
namespace {

// Deals out centres in numbered blocks of one type, keeping to the order of the list for locality.
class Dealer {
public:
    Dealer(const System& system, size_t n_types, size_t block) : system_(system), block_(block), waiting_(n_types) {}

    bool next(int& type, std::vector<int32_t>& centers, size_t& number) {
        const std::lock_guard<std::mutex> lock(mutex_);
        type = fill();
        if (type < 0) return false;
        centers.clear();
        centers.swap(waiting_[size_t(type)]);
        number = dealt_++;
        return true;
    }

private:
    // A type whose block is ready, or -1 when no centre is left.
    int fill() {
        while (cursor_ < system_.list.n_centers) {
            const int32_t i = system_.list.centers[cursor_++], type = system_.atoms.types[i];
            if (type < 0) continue;
            waiting_[size_t(type)].push_back(i);
            if (waiting_[size_t(type)].size() == block_) return type;
        }
        for (size_t type = 0; type < waiting_.size(); ++type)
            if (!waiting_[type].empty()) return int(type);
        return -1;
    }

    const System& system_;
    const size_t block_;
    std::mutex mutex_;
    std::vector<std::vector<int32_t>> waiting_;
    int32_t cursor_ = 0;
    size_t dealt_ = 0;
};

template <class Real>
class FusedProgram : public Evaluator {
public:
    FusedProgram(const ModelInfo& info, const NamedArrays& arrays, const KernelSet& set, const Kernels<Real>& kernels,
                 int threads)
        : info_(info), model_(arrays, info), kernels_(kernels) {
        for (int k = 0; k < threads; ++k)
            blocks_.emplace_back(info_, model_, kernels, set);
    }

    std::string target() const override { return kernels_.name; }

    // Blocks are committed in the order they were dealt, so the sums do not depend on the threads.
    void add(const Task& task, Warnings& warnings) override {
        const System& system = task.system;
        for (Block<Real>& block : blocks_)
            block.forget_findings();
        Dealer dealer(system, size_t(info_.n_types()), size_t(kernels_.block));
        Team team;
        team.run(std::min(blocks_.size(), size_t(system.list.n_centers / kernels_.block)), [&](size_t thread) {
            Block<Real>& block = blocks_[thread];
            std::vector<int32_t> centers;
            int type;
            size_t number;
            while (!team.has_failed() && dealer.next(type, centers, number)) {
                if (!model_.centers[size_t(type)].has_energy) centers.clear();
                block.evaluate(task, type, centers);
                team.in_turn(number, [&] { block.commit(task); });
            }
        });
        report(warnings);
    }

private:
    void report(Warnings& warnings) {
        const std::vector<NeighborCap*> caps = blocks_[0].caps();
        bool used_exact = false;
        double least_squared = HUGE_VAL;
        for (Block<Real>& block : blocks_) {
            const std::vector<NeighborCap*> own = block.caps();
            for (size_t k = 0; k < caps.size(); ++k)
                caps[k]->add_findings(*own[k]);
            least_squared = std::min(least_squared, block.least_squared);
            used_exact |= block.used_exact;
        }
        check_shortest(std::sqrt(least_squared), info_.least_distance, warnings);
        for (const NeighborCap* cap : caps)
            cap->report(warnings, cap->key);
        if (used_exact)
            warnings.once("reach", text("some atoms are closer than anything in the training data (under ",
                                        model_.descriptors[0].reach,
                                        " A), so their forces may be wrong; check the structure and the time step, or "
                                        "train on such pairs"));
    }

    const ModelInfo info_;
    const FusedModel<Real> model_;
    const Kernels<Real>& kernels_;
    std::deque<Block<Real>> blocks_;  // one for each thread
};

}  // namespace

std::unique_ptr<Evaluator> open_fused(const ModelInfo& info, const std::string& precision, std::string tables,
                                      int threads) {
    if (!info.is_plain_energy()) throw Malformed("only an energy model has a fused program");
    const NamedArrays arrays(std::move(tables));
    const KernelSet& set = choose_kernels();
    if (precision == "float32") return std::make_unique<FusedProgram<float>>(info, arrays, set, set.float32, threads);
    if (precision == "float64") return std::make_unique<FusedProgram<double>>(info, arrays, set, set.float64, threads);
    throw Malformed("the precision ", precision, " is unknown");
}

}  // namespace dpaot
