// How the driver has a model evaluate frames.
//
// EdgeDriver does so for any Program. Two evaluators take the neighbour list itself, to spare the list of edges:
// `fused`, whose edges never leave the cache, and programs on a GPU, whose edges never leave the card.
#pragma once

#include "task.h"

namespace dpaot {

class Evaluator {
public:
    virtual ~Evaluator() = default;

    // Drops whatever a call that failed has left.
    virtual void start() {}
    // Does all that can fail for one domain alone, and so never exchanges with others. The task lasts until `finish`.
    virtual void add(const Task& task, Warnings& warnings) = 0;
    // Afterwards the outputs of all tasks are whole, but for the means, which `Task::complete` takes.
    virtual void finish(Warnings&) {}

    // Whether it finds the neighbours itself, where the caller has named only the centres.
    virtual bool can_search() const { return false; }
    virtual std::string target() const = 0;
};

}  // namespace dpaot
