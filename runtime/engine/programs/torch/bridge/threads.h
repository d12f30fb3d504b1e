// Lends libtorch a number of threads, and leaves the process's own numbers as they were.
//
// at::set_num_threads cannot be undone: it sets a default for all threads and changes MKL's policy. It also rebuilds a
// pool and empties oneDNN's cache, which is too slow for each step. These settings belong to the calling thread alone.
#pragma once

#include <ATen/Parallel.h>

// Weak, as a build of libtorch may lack either library.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int omp_get_max_threads();
[[gnu::weak, gnu::visibility("default")]] void omp_set_num_threads(int count);
[[gnu::weak, gnu::visibility("default")]] int MKL_Set_Num_Threads_Local(int count);  // returns the previous count
}

namespace dpaot {

class ThreadCount {
public:
    explicit ThreadCount(int count) {
        if (omp_get_max_threads) openmp_before_ = omp_get_max_threads();
        if (MKL_Set_Num_Threads_Local) mkl_before_ = MKL_Set_Num_Threads_Local(0);
        at::get_num_threads();  // its first call on a thread sets both counts, and must not come after ours
        set(count, count);
    }

    ~ThreadCount() { set(openmp_before_, mkl_before_); }

    ThreadCount(const ThreadCount&) = delete;
    ThreadCount& operator=(const ThreadCount&) = delete;

private:
    static void set(int openmp, int mkl) {
        if (omp_set_num_threads) omp_set_num_threads(openmp);
        if (MKL_Set_Num_Threads_Local) MKL_Set_Num_Threads_Local(mkl);
    }

    int openmp_before_ = 1;
    int mkl_before_ = 0;
};

}  // namespace dpaot
