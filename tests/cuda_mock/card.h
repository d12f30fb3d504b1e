// What the two halves of the stand-in share.
#pragma once

#include <chrono>

// Appends a line to the file that MOCK_CARD_LOG names.
extern "C" void mock_card_log(const char* event, double amount);

// Logs as `emulated` the seconds for which the outermost one lives: a real card would spare the host those.
class Emulating {
public:
    Emulating() { ++depth_; }
    ~Emulating() {
        if (--depth_ == 0) mock_card_log("emulated", std::chrono::duration<double>(Clock::now() - start_).count());
    }

private:
    using Clock = std::chrono::steady_clock;
    static inline thread_local int depth_ = 0;
    const Clock::time_point start_ = Clock::now();
};
