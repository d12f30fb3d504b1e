// Facts about this machine, and the helper processes that locate libtorch and convert models.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace dpaot {

std::string machine_name();
std::set<std::string> cpu_flags();
const std::vector<int>& gpu_capabilities();  // of each visible GPU, such as 90
std::string why_gpu_is_absent(size_t index);  // empty if it is there

// Bytes that this process can still take, within the machine, its control group and its own limits.
int64_t free_memory();

// The Python that has dpaot: the one given, or else $DPAOT_PYTHON, or else python3.
std::string python_program(const char* given);

// Runs a command without a shell and returns the last line it printed. If it fails, that line is thrown.
std::string last_line_of(const std::vector<std::string>& command);

class TemporaryFile {
public:
    TemporaryFile(const std::string& content, const std::string& suffix);
    TemporaryFile(const TemporaryFile&) = delete;
    ~TemporaryFile();

    std::string path;
};

}  // namespace dpaot
