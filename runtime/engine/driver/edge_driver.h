// Runs a Program on blocks of centres: it finds their edges, serves the halo, and assembles forces and virials.
#pragma once

#include <memory>

#include "../neighbors/edge_list.h"
#include "assembly.h"
#include "evaluator.h"
#include "halo.h"

namespace dpaot {

// For a model that passes no messages, so that its memory does not grow with the system.
int64_t edges_at_once(bool on_gpu, int threads);

class EdgeDriver : public Evaluator {
public:
    // With `block_edges` 0, a frame is never cut into blocks. Small frames are joined in either case.
    EdgeDriver(const ModelInfo& info, std::unique_ptr<Program> program, int64_t block_edges);

    void start() override;
    void add(const Task& task, Warnings& warnings) override;
    void finish(Warnings& warnings) override;
    std::string target() const override { return program_->target(); }

private:
    void run_block(Warnings& warnings);
    void clear_block();
    EdgeArrays numbered(size_t n_centers);
    void assemble(const Returned& returned) const;

    const ModelInfo info_;
    const std::unique_ptr<Program> program_;
    const size_t block_edges_;
    NeighborFinder finder_;
    std::string program_warnings_;

    // The atoms of all tasks of this call are numbered end to end.
    std::vector<const Task*> tasks_;
    std::vector<int64_t> first_atoms_;
    int64_t n_atoms_ = 0;

    // The block that waits to be run.
    bool is_waiting_ = false;  // even without a centre, a domain takes part in the exchanges
    std::vector<int64_t> centers_;
    EdgeList edges_;
    Array<double> parameters_;

    // The same, as the program sees it.
    Numbering numbering_;
    std::vector<Destination> destinations_;
    Array<int64_t> types_, neighbors_;
    Halo halo_;
};

}  // namespace dpaot
