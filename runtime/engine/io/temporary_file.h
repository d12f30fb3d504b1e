// A file that lasts as long as this object, for libraries that read only from paths.
#pragma once

#include <string>

namespace dpaot {

class TemporaryFile {
public:
    TemporaryFile(const std::string& content, const std::string& suffix);
    TemporaryFile(const TemporaryFile&) = delete;
    ~TemporaryFile();

    std::string path;
};

}  // namespace dpaot
