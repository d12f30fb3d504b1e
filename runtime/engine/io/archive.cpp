#include "archive.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "../error.h"

namespace dpaot {
namespace {

uint32_t little_endian(const std::string& data, size_t offset, size_t width) {
    if (offset + width > data.size()) throw Malformed("its zip directory is cut short");
    uint32_t value = 0;
    for (size_t i = width; i-- > 0;) value = value << 8 | uint8_t(data[offset + i]);
    return value;
}

// Eight bytes at a time, since tables can take hundreds of megabytes. tables[k] is for a byte that k others follow.
uint32_t crc32(const std::string& data) {
    static const auto tables = [] {
        std::array<std::array<uint32_t, 256>, 8> entries{};
        for (uint32_t byte = 0; byte < 256; ++byte) {
            uint32_t remainder = byte;
            for (auto& table : entries) {
                for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320u : 0);
                table[byte] = remainder;
            }
        }
        return entries;
    }();
    uint32_t crc = ~0u;
    size_t at = 0;
    for (; at + 8 <= data.size(); at += 8) {
        const uint32_t before = crc;
        crc = 0;
        for (size_t k = 0; k < 8; ++k) crc ^= tables[7 - k][uint8_t(uint8_t(data[at + k]) ^ (k < 4 ? before >> 8 * k : 0))];
    }
    for (; at < data.size(); ++at) crc = crc >> 8 ^ tables[0][(crc ^ uint8_t(data[at])) & 0xFF];
    return ~crc;
}

}  // namespace

Archive::Archive(const std::string& path) : file_(path, std::ios::binary) {
    struct stat status;
    if (!file_ || stat(path.c_str(), &status) != 0)
        throw Error(DPAOT_BAD_FILE, "cannot read ", path, ": ", std::strerror(errno));
    if (!S_ISREG(status.st_mode)) throw Error(DPAOT_BAD_FILE, "cannot read ", path, ": it is not a file");
    size_ = uint64_t(status.st_size);
    if (size_ >= 4 && bytes(0, 4) == "PK\3\4") read_directory();
}

std::string Archive::bytes(uint64_t offset, uint64_t count) {
    if (offset + count > size_) throw Malformed("it is cut short");
    std::string data(count, '\0');
    if (!file_.seekg(std::streamoff(offset)).read(data.data(), std::streamsize(count)))
        throw Malformed("reading it failed");
    return data;
}

void Archive::read_directory() {
    const uint64_t tail_size = std::min<uint64_t>(size_, 22 + 0xFFFF);  // end record and longest comment
    const std::string tail = bytes(size_ - tail_size, tail_size);
    const size_t end = tail.rfind("PK\5\6");
    if (end == tail.npos) throw Malformed("it is cut short");
    const std::string directory = bytes(little_endian(tail, end + 16, 4), little_endian(tail, end + 12, 4));
    for (size_t at = 0; at < directory.size();) {
        const auto field = [&](size_t offset, size_t width) { return little_endian(directory, at + offset, width); };
        if (field(0, 4) != 0x02014B50) throw Malformed("its zip directory is not valid");
        const Member member{field(10, 2), field(16, 4), field(24, 4), field(42, 4)};
        members_[directory.substr(at + 46, field(28, 2))] = member;
        at += 46 + field(28, 2) + field(30, 2) + field(32, 2);
    }
}

std::string Archive::read(const std::string& name) {
    if (!has(name)) throw Malformed("the member ", name, " is missing");
    const Member& member = members_.at(name);
    if (member.method != 0) throw Malformed("the member ", name, " was compressed by another program");
    const std::string header = bytes(member.offset, 30);
    const uint64_t start = uint64_t(member.offset) + 30 + little_endian(header, 26, 2) + little_endian(header, 28, 2);
    std::string data = bytes(start, member.size);
    if (crc32(data) != member.crc) throw Malformed("the checksum of ", name, " is wrong");
    return data;
}

}  // namespace dpaot
