#include "deviation_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "comm.h"

namespace dpaot_lammps {

DeviationFile::DeviationFile(LAMMPS* lmp, const Models& models, std::string path, const std::string& header,
                             bool append)
    : Pointers(lmp), models_(models), path_(std::move(path)) {
    check(comm->me != 0 || open(header, append));
}

bool DeviationFile::ends_with(bigint step) const {
    int found = !rows_.empty() && rows_.back().step == step;
    MPI_Bcast(&found, 1, MPI_INT, 0, world);
    return found;
}

void DeviationFile::add_row(bigint step, const std::string& row) {
    check(comm->me != 0 || withdraw_from(step, row));
    if (comm->me == 0) rows_.push_back({step, size_});
    check(comm->me != 0 || write(row));
}

void DeviationFile::withdraw_after(bigint step) { check(comm->me != 0 || withdraw_from(step + 1, "")); }

void DeviationFile::check(bool succeeded) const {
    int fault = succeeded ? 0 : errno ? errno : EIO;
    MPI_Bcast(&fault, 1, MPI_INT, 0, world);
    if (fault) models_.fail("cannot write " + path_ + ": " + std::strerror(fault));
}

bool DeviationFile::open(const std::string& header, bool append) {
    struct stat status;
    is_regular_ = stat(path_.c_str(), &status) != 0 || S_ISREG(status.st_mode);
    file_.reset(std::fopen(path_.c_str(), is_regular_ ? "a+" : "w"));
    if (!file_) return false;
    if (is_regular_) {
        if (append && !find_rows()) return false;
        if (ftruncate(fileno(file_.get()), size_) != 0) return false;
    }
    return size_ > 0 || write(header);
}

// The size leaves out a last line that a kill has cut short.
bool DeviationFile::find_rows() {
    std::ifstream lines(path_);
    for (std::string line; std::getline(lines, line) && !lines.eof(); size_ += long(line.size()) + 1) {
        char* end = nullptr;
        const bigint step = std::strtoll(line.c_str(), &end, 10);
        if (end != line.c_str()) rows_.push_back({step, size_});
    }
    return lines.eof();
}

bool DeviationFile::withdraw_from(bigint step, const std::string& replacement) {
    long start = size_;
    for (; !rows_.empty() && rows_.back().step >= step; rows_.pop_back())
        start = rows_.back().start;
    if (start == size_ || !is_regular_) return true;

    const int descriptor = fileno(file_.get());
    std::string withdrawn(size_t(size_ - start), '\0');
    if (pread(descriptor, withdrawn.data(), withdrawn.size(), start) != size_ - start) return false;
    if (withdrawn != replacement && !set_aside(withdrawn)) return false;
    size_ = start;
    return ftruncate(descriptor, start) == 0;
}

bool DeviationFile::set_aside(const std::string& rows) {
    const std::string aside = path_ + ".replaced";
    if (!has_set_aside_)
        utils::logmesg(lmp, "dpaot: {} has one row for each step; as steps repeat, their earlier rows go to {}\n",
                       path_, aside);
    has_set_aside_ = true;
    const File file(std::fopen(aside.c_str(), "a"), std::fclose);
    return file && std::fputs(rows.c_str(), file.get()) >= 0 && std::fflush(file.get()) == 0;
}

bool DeviationFile::write(const std::string& text) {
    size_ += long(text.size());
    return std::fputs(text.c_str(), file_.get()) >= 0 && std::fflush(file_.get()) == 0;
}

}  // namespace dpaot_lammps
