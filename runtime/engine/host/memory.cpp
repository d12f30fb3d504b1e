#include "memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

namespace dpaot {
namespace {

constexpr int64_t unlimited = int64_t(1) << 50;

// The number after `key` at the start of a line of the file.
int64_t number_in(const std::string& path, const std::string& key, int64_t otherwise) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
        if (int64_t value; line.rfind(key, 0) == 0 && std::istringstream(line.substr(key.size())) >> value)
            return value;
    return otherwise;
}

// A batch system may set the limit on any group above that of the process. Cached files give way, so they count as
// free.
int64_t free_in_control_groups() {
    int64_t least = unlimited;
    std::ifstream groups("/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        const bool unified = line.rfind("0::", 0) == 0;
        if (!unified && line.find(":memory:") == line.npos) continue;
        for (std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);; group.erase(group.rfind('/'))) {
            const std::string files = (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory") + group + "/memory.";
            least = std::min(least, number_in(files + (unified ? "max" : "limit_in_bytes"), "", unlimited) -
                                        number_in(files + "stat", unified ? "anon " : "total_rss ", 0));
            if (group.find('/') == group.npos) break;
        }
    }
    return least;
}

}  // namespace

int64_t free_memory() {
    constexpr int64_t reserve = 64 << 20;  // for small allocations, whose failure some libraries do not survive
    int64_t least =
        std::min(1024 * number_in("/proc/meminfo", "MemAvailable:", unlimited >> 10), free_in_control_groups()) +
        1024 * number_in("/proc/meminfo", "SwapFree:", 0);
    for (const auto& [resource, used] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")})
        if (rlimit limit; getrlimit(resource, &limit) == 0 && limit.rlim_cur < rlim_t(unlimited))
            least = std::min(least, int64_t(limit.rlim_cur) - 1024 * number_in("/proc/self/status", used, 0));
    return std::max<int64_t>(least - reserve, 0);
}

}  // namespace dpaot
