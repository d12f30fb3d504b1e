// Shares work among threads. They last for one call: a pool would not survive a fork.
#pragma once

#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace dpaot {

class Team {
public:
    // Calls work(0) here, and work(k) for further k below `count` in new threads. Rethrows the first exception.
    // If the system allows no more threads, some calls are left out, so each must take work until none is left.
    template <class Work>
    void run(size_t count, Work work) {
        const auto guarded = [&](size_t number) {
            try {
                work(number);
            } catch (...) {
                if (!failed_.exchange(true)) failure_ = std::current_exception();
            }
        };
        std::vector<std::thread> helpers;
        helpers.reserve(count);
        try {
            for (size_t number = 1; number < count; ++number)
                helpers.emplace_back(guarded, number);
        } catch (const std::system_error&) {
        }
        guarded(0);
        for (std::thread& helper : helpers)
            helper.join();
        if (failure_) std::rethrow_exception(failure_);
    }

    bool has_failed() const { return failed_; }

    // Calls `body` once it has been called for all lower numbers, unless another thread fails.
    template <class Body>
    void in_turn(size_t number, Body body) {
        while (turn_ != number) {
            if (failed_) return;
            std::this_thread::yield();
        }
        body();
        ++turn_;
    }

private:
    std::atomic<size_t> turn_{0};
    std::atomic<bool> failed_{false};
    std::exception_ptr failure_;
};

}  // namespace dpaot
