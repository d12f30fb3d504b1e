// Reads the members of an uncompressed zip file of any size, checking their CRC.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <string>

namespace dpaot {

class Archive {
public:
    explicit Archive(const std::string& path);

    bool has(const std::string& name) const { return members_.count(name) != 0; }
    std::string read(const std::string& name);

private:
    struct Member {
        uint64_t method, crc, size, offset;
    };
    std::string bytes(uint64_t offset, uint64_t count);
    std::string directory();
    void read_directory();

    std::ifstream file_;
    uint64_t size_ = 0;
    std::map<std::string, Member> members_;
};

}  // namespace dpaot
