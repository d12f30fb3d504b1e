#include "machine.h"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <fstream>
#include <iterator>

#include "../error.h"

namespace dpaot {

std::string machine_name() {
    utsname name;
    return uname(&name) == 0 ? name.machine : "unknown";
}

const std::set<std::string>& cpu_flags() {
    static const auto flags = []() -> std::set<std::string> {
        std::ifstream file("/proc/cpuinfo");
        for (std::string line; std::getline(file, line);) {
            if (line.rfind("flags", 0) != 0 && line.rfind("Features", 0) != 0) continue;
            std::istringstream words(line.substr(line.find(':') + 1));
            return {std::istream_iterator<std::string>(words), {}};
        }
        return {};
    }();
    return flags;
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
    return index < count ? ""
           : count       ? text("there is no GPU ", index, ", of ", count, " visible")
                         : "no GPU is visible";
}

}  // namespace dpaot
