// What one core, and two, can do at best. Prints JSON: FMA peaks in FLOP/s and the memory bandwidth in bytes/s.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

// Twelve independent sums hide the latency of the instruction, and fit in any register file.
template <class Real>
double multiply_and_add() {
    typedef Real V __attribute__((vector_size(vector_bytes)));
    constexpr int sums = 12, rounds = 20'000'000;
    static volatile Real seed = Real(0.5);
    const V a = seed - V{}, b = Real(1e-3) * a;
    V sum[sums];
    for (int k = 0; k < sums; ++k)
        sum[k] = a * Real(k);
    for (int n = 0; n < rounds; ++n) {
#pragma GCC unroll 12
        for (int k = 0; k < sums; ++k)
            sum[k] = sum[k] * a + b;
    }
    for (int k = 1; k < sums; ++k)
        sum[0] += sum[k];
    [[maybe_unused]] volatile Real kept = sum[0][0];
    return 2.0 * sums * rounds * vector_bytes / sizeof(Real);
}

// The best rate of ten, with `work` running on each thread and returning its amount.
template <class Work>
double rate(int threads, Work work) {
    double best = 0;
    for (int trial = 0; trial < 10; ++trial) {
        const auto start = std::chrono::steady_clock::now();
        std::vector<std::thread> helpers;
        for (int k = 1; k < threads; ++k)
            helpers.emplace_back(work);
        const double amount = threads * work();
        for (std::thread& helper : helpers)
            helper.join();
        best = std::max(best, amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
}

int main() {
    std::vector<float> a(1 << 26), b(a.size(), 1);  // far larger than any cache
    const auto stream = [&] {
        for (size_t k = 0; k < a.size(); ++k)
            a[k] += 0.5f * b[k];
        return 3.0 * sizeof(float) * double(a.size());
    };
    const double one = rate(1, multiply_and_add<float>), two = rate(2, multiply_and_add<float>);
    std::printf(R"({"float32": %g, "float64": %g, "two_threads": %g, "bandwidth": %g})", one,
                rate(1, multiply_and_add<double>), two / one, rate(1, stream));
}
