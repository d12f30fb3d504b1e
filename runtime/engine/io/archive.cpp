#include "archive.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

#include "../error.h"

namespace dpaot {
namespace {

constexpr uint64_t see_zip64 = 0xFFFFFFFF;  // in a field of 4 bytes: the value is in the member's zip64 field

// A field of a zip record.
struct Field {
    size_t offset, width;
};

namespace end_record {
constexpr size_t longest = 22 + 0xFFFF;  // with its comment
constexpr Field directory_size{12, 4}, directory_start{16, 4};
}  // namespace end_record

namespace zip64_locator {
constexpr size_t size = 20;
constexpr Field record_start{8, 8};
}  // namespace zip64_locator

namespace zip64_end_record {
constexpr size_t size = 56;
constexpr Field directory_size{40, 8}, directory_start{48, 8};
}  // namespace zip64_end_record

namespace directory_entry {
constexpr size_t size = 46;
constexpr Field signature{0, 4}, method{10, 2}, crc{16, 4}, stored_size{20, 4}, full_size{24, 4};
constexpr Field name_length{28, 2}, extra_length{30, 2}, comment_length{32, 2}, header_start{42, 4};
}  // namespace directory_entry

namespace extra_field {
constexpr size_t size = 4;
constexpr Field kind{0, 2}, length{2, 2};
}  // namespace extra_field

namespace member_header {
constexpr size_t size = 30;
constexpr Field name_length{26, 2}, extra_length{28, 2};
}  // namespace member_header

uint64_t value_of(std::string_view record, Field field) {
    if (field.offset + field.width > record.size()) throw Malformed("its zip directory is cut short");
    uint64_t value = 0;
    for (size_t i = field.width; i-- > 0;)
        value = value << 8 | uint8_t(record[field.offset + i]);
    return value;
}

std::string_view after(std::string_view data, size_t count) { return data.substr(std::min(count, data.size())); }

// The content of the zip64 field among a member's extra fields, or nothing.
std::string_view zip64_field(std::string_view fields) {
    while (fields.size() >= extra_field::size) {
        const size_t length = value_of(fields, extra_field::length);
        if (value_of(fields, extra_field::kind) == 1) return fields.substr(extra_field::size, length);
        fields = after(fields, extra_field::size + length);
    }
    return {};
}

// Eight bytes at a time, since tables can take hundreds of megabytes. tables[k] is for a byte that k others follow.
uint32_t crc32(const std::string& data) {
    static const auto tables = [] {
        std::array<std::array<uint32_t, 256>, 8> entries{};
        for (uint32_t byte = 0; byte < 256; ++byte) {
            uint32_t remainder = byte;
            for (auto& table : entries) {
                for (int bit = 0; bit < 8; ++bit)
                    remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320u : 0);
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
        for (size_t k = 0; k < 8; ++k)
            crc ^= tables[7 - k][uint8_t(uint8_t(data[at + k]) ^ (k < 4 ? before >> 8 * k : 0))];
    }
    for (; at < data.size(); ++at)
        crc = crc >> 8 ^ tables[0][(crc ^ uint8_t(data[at])) & 0xFF];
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
    if (offset > size_ || count > size_ - offset) throw Malformed("it is cut short");
    std::string data(count, '\0');
    if (!file_.seekg(std::streamoff(offset)).read(data.data(), std::streamsize(count)))
        throw Malformed("reading it failed");
    return data;
}

std::string Archive::directory() {
    const uint64_t tail_size = std::min<uint64_t>(size_, zip64_locator::size + end_record::longest);
    const std::string tail = bytes(size_ - tail_size, tail_size);
    const size_t end = tail.rfind("PK\5\6");
    if (end == tail.npos) throw Malformed("it is cut short");
    if (end >= zip64_locator::size && tail.compare(end - zip64_locator::size, 4, "PK\6\7") == 0) {
        const uint64_t start = value_of(after(tail, end - zip64_locator::size), zip64_locator::record_start);
        const std::string record = bytes(start, zip64_end_record::size);
        return bytes(value_of(record, zip64_end_record::directory_start),
                     value_of(record, zip64_end_record::directory_size));
    }
    const std::string_view record = after(tail, end);
    return bytes(value_of(record, end_record::directory_start), value_of(record, end_record::directory_size));
}

void Archive::read_directory() {
    using namespace directory_entry;
    const std::string entries = directory();
    for (std::string_view entry = entries; !entry.empty();) {
        if (value_of(entry, signature) != 0x02014B50) throw Malformed("its zip directory is not valid");
        const std::string_view name = after(entry, size).substr(0, value_of(entry, name_length));
        const std::string_view extra = after(entry, size + name.size()).substr(0, value_of(entry, extra_length));

        // The zip64 field holds the values that are too large for their own fields, in this order.
        std::string_view large_values = zip64_field(extra);
        const auto wide = [&](Field field) {
            if (value_of(entry, field) != see_zip64) return value_of(entry, field);
            const uint64_t value = value_of(large_values, {0, 8});
            large_values = after(large_values, 8);
            return value;
        };
        Member& member = members_[std::string(name)];
        member.size = wide(full_size);
        wide(stored_size);
        member.offset = wide(header_start);
        member.method = value_of(entry, method);
        member.crc = value_of(entry, crc);
        entry = after(entry, size + name.size() + extra.size() + value_of(entry, comment_length));
    }
}

std::string Archive::read(const std::string& name) {
    if (!has(name)) throw Malformed("the member ", name, " is missing");
    const Member& member = members_.at(name);
    if (member.method != 0) throw Malformed("the member ", name, " was compressed by another program");
    const std::string header = bytes(member.offset, member_header::size);
    const uint64_t start = member.offset + header.size() + value_of(header, member_header::name_length) +
                           value_of(header, member_header::extra_length);
    std::string data = bytes(start, member.size);
    if (crc32(data) != member.crc) throw Malformed("the checksum of ", name, " is wrong");
    return data;
}

}  // namespace dpaot
