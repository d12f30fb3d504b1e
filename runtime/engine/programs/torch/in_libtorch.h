// A program that the bridge has loaded.
#pragma once

#include "../../driver/program.h"
#include "bridge.h"

namespace dpaot {

class TorchProgram : public Program {
public:
    TorchProgram(const TorchBridge& bridge, void* handle, std::string target)
        : bridge(bridge), handle(handle), target_(std::move(target)) {}
    TorchProgram(const TorchProgram&) = delete;
    ~TorchProgram() override { bridge.close(handle); }

    Returned run(const EdgeArrays& edges, HaloHook halo) override {
        Returned returned;
        check(bridge.run(handle, &edges, halo, &returned));
        return returned;
    }

    std::string target() const override { return target_; }
    void release_memory() override { bridge.release_memory(); }

    static void check(const char* failure) {
        if (failure) throw ProgramFailure(failure);
    }

    const TorchBridge& bridge;
    void* const handle;

private:
    const std::string target_;
};

}  // namespace dpaot
