#include "temporary_file.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "../error.h"

namespace dpaot {

TemporaryFile::TemporaryFile(const std::string& content, const std::string& suffix) {
    const char* variable = std::getenv("TMPDIR");
    const std::string folder = variable && *variable ? variable : "/tmp";
    path = folder + "/dpaot-XXXXXX" + suffix;
    const int descriptor = mkstemps(path.data(), int(suffix.size()));
    if (descriptor >= 0) {
        close(descriptor);
        if (std::ofstream(path, std::ios::binary).write(content.data(), std::streamsize(content.size())).flush())
            return;
        unlink(path.c_str());
    }
    throw Error(DPAOT_UNAVAILABLE, "cannot write to ", folder, "; set TMPDIR to a folder with free space");
}

TemporaryFile::~TemporaryFile() { unlink(path.c_str()); }

}  // namespace dpaot
