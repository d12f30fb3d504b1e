#include "machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>

#include "../error.h"

extern char** environ;

namespace dpaot {
namespace {

constexpr int64_t unlimited = int64_t(1) << 50;

// The number after `key` at the start of a line of the file.
int64_t number_in(const std::string& path, const std::string& key, int64_t otherwise) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
        if (int64_t value; line.rfind(key, 0) == 0 && std::istringstream(line.substr(key.size())) >> value) return value;
    return otherwise;
}

// A batch system may set the limit on any group above that of the process. Cached files give way, so they count as free.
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
    int64_t least = std::min(1024 * number_in("/proc/meminfo", "MemAvailable:", unlimited >> 10), free_in_control_groups()) +
                    1024 * number_in("/proc/meminfo", "SwapFree:", 0);
    for (const auto& [resource, used] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")})
        if (rlimit limit; getrlimit(resource, &limit) == 0 && limit.rlim_cur < rlim_t(unlimited))
            least = std::min(least, int64_t(limit.rlim_cur) - 1024 * number_in("/proc/self/status", used, 0));
    return std::max<int64_t>(least - reserve, 0);
}

std::string machine_name() {
    utsname name;
    return uname(&name) == 0 ? name.machine : "unknown";
}

std::set<std::string> cpu_flags() {
    std::ifstream file("/proc/cpuinfo");
    for (std::string line; std::getline(file, line);)
        if (line.rfind("flags", 0) == 0 || line.rfind("Features", 0) == 0) {
            std::istringstream words(line.substr(line.find(':') + 1));
            return {std::istream_iterator<std::string>(words), {}};
        }
    return {};
}

const std::vector<int>& gpu_capabilities() {
    static const std::vector<int> capabilities = [] {
        std::vector<int> found;
        void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
        if (!driver) return found;
        const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
        const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
        const auto get_attribute = reinterpret_cast<int (*)(int*, int, int)>(dlsym(driver, "cuDeviceGetAttribute"));
        int count = 0, major = 0, minor = 0;
        if (!start || !get_count || !get_attribute || start(0) || get_count(&count)) return found;
        for (int index = 0; index < count; ++index) {
            get_attribute(&major, 75, index);  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
            get_attribute(&minor, 76, index);
            found.push_back(10 * major + minor);
        }
        return found;
    }();
    return capabilities;
}

std::string why_gpu_is_absent(size_t index) {
    const size_t count = gpu_capabilities().size();
    return index < count ? "" : count ? text("there is no GPU ", index, ", of ", count, " visible") : "no GPU is visible";
}

std::string python_program(const char* given) {
    const char* name = given ? given : std::getenv("DPAOT_PYTHON");
    return name && *name ? name : "python3";
}

std::string last_line_of(const std::vector<std::string>& command) {
    std::vector<char*> arguments;
    for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw Error(DPAOT_UNAVAILABLE, "cannot make a pipe: ", std::strerror(errno));

    // posix_spawn, because some MPI transports do not survive a fork.
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    const int refusal = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    std::string output;
    char buffer[4096];
    for (ssize_t count; (count = read(ends[0], buffer, sizeof buffer)) != 0;) {
        if (count > 0) output.append(buffer, size_t(count));
        else if (errno != EINTR) break;
    }
    close(ends[0]);
    if (refusal) throw Error(DPAOT_UNAVAILABLE, "cannot run ", command[0], ": ", std::strerror(refusal));
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }

    output.erase(output.find_last_not_of('\n') + 1);
    output.erase(0, output.rfind('\n') + 1);
    if (status != 0) throw Error(DPAOT_UNAVAILABLE, output.empty() ? text(command[0], " failed, and must have dpaot installed; name another in DPAOT_PYTHON") : output);
    return output;
}

TemporaryFile::TemporaryFile(const std::string& content, const std::string& suffix) {
    const char* variable = std::getenv("TMPDIR");
    const std::string folder = variable && *variable ? variable : "/tmp";
    path = folder + "/dpaot-XXXXXX" + suffix;
    const int descriptor = mkstemps(path.data(), int(suffix.size()));
    if (descriptor >= 0) {
        close(descriptor);
        if (std::ofstream(path, std::ios::binary).write(content.data(), std::streamsize(content.size())).flush()) return;
        unlink(path.c_str());
    }
    throw Error(DPAOT_UNAVAILABLE, "cannot write to ", folder, "; set TMPDIR to a folder with free space");
}

TemporaryFile::~TemporaryFile() { unlink(path.c_str()); }

}  // namespace dpaot
