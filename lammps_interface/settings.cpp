#include "settings.h"

#include <algorithm>
#include <climits>
#include <map>

#include "error.h"

namespace dpaot_lammps {
namespace {

std::optional<int> interval_in(LAMMPS_NS::LAMMPS* lmp, const std::string& style, const std::string& word) {
    if (word == "auto") return std::nullopt;
    if (word == "off") return 0;
    if (!LAMMPS_NS::utils::is_integer(word) || word[0] == '-')
        lmp->error->all(FLERR, "{}: extrapolation takes auto, off or a number of steps, not '{}'", style, word);
    return LAMMPS_NS::utils::inumeric(FLERR, word, false, lmp);
}

}  // namespace

Settings::Settings(LAMMPS_NS::LAMMPS* lmp, const std::string& style, int narg, char** arg) {
    using namespace LAMMPS_NS;
    // The least and the most values of each keyword.
    static const std::map<std::string, std::pair<int, int>> keywords = {{"backend", {1, 1}},
                                                                        {"out_file", {1, 1}},
                                                                        {"out_freq", {1, 1}},
                                                                        {"atomic", {0, 0}},
                                                                        {"relative", {1, 1}},
                                                                        {"relative_v", {1, 1}},
                                                                        {"fparam", {1, INT_MAX}},
                                                                        {"aparam", {1, INT_MAX}},
                                                                        {"ttm", {1, 1}},
                                                                        {"fparam_from_compute", {1, 1}},
                                                                        {"fparam_from_fix", {1, 2}},
                                                                        {"aparam_from_compute", {1, 1}},
                                                                        {"charge_spin", {2, 2}},
                                                                        {"extrapolation", {1, 1}},
                                                                        {"virtual_len", {-1, -1}},
                                                                        {"spin_norm", {-1, -1}},
                                                                        {"neighbors", {1, 1}},
                                                                        {"device", {1, 1}}};
    const auto fail = [&](const std::string& message) { lmp->error->all(FLERR, style + ": " + message); };
    const auto next_keyword = [&](char** from) {
        return std::find_if(from, arg + narg, [](const char* word) { return keywords.count(word); });
    };
    const auto source = [&](Source& target, Source::Kind kind, const char* id) -> Source& {
        if (target.kind != Source::none)
            fail(std::string(&target == &fparam ? "fparam" : "aparam") + " has two sources; keep one");
        target.kind = kind;
        target.id = id;
        return target;
    };

    files.assign(arg, next_keyword(arg));
    for (size_t k = 1; k < files.size(); ++k)
        if (files[k].find_first_of("./") == std::string::npos && !platform::file_is_readable(files[k]) &&
            !utils::strmatch(files[k], "^[Dd][Pp][Aa]"))  // as the names of published models begin
            fail("'" + files[k] + "' is neither a model file nor a keyword");
    if (files.empty()) lmp->error->all(FLERR, "{0} needs a model file: {0} model.dpaot", style);
    for (char **word = next_keyword(arg), **end; word != arg + narg; word = end) {
        const std::string keyword = *word++;
        end = next_keyword(word);
        const auto [least, most] = keywords.at(keyword);
        if (least < 0)
            fail("the keyword " + keyword +
                 " is for TensorFlow's spin model, which is not implemented in dpaot; "
                 "with a spin model from PyTorch, remove it");
        if (end - word < least) fail(keyword + (least > 1 ? " needs two values" : " needs a value"));
        if (end - word > most)
            fail(fmt::format("'{}' after {} is no keyword; model files come first", word[most], keyword));

        const auto number = [&](const char* text) {
            if (!utils::is_double(text))
                fail(fmt::format("'{}' after {} is neither a number nor a keyword", text, keyword));
            return utils::numeric(FLERR, text, false, lmp);
        };
        if (keyword == "backend") backend = *word;
        if (keyword == "device") device = *word;
        if (keyword == "neighbors") {
            wants_list = std::string(*word) == "lammps";
            if (!wants_list && std::string(*word) != "auto")
                fail(fmt::format("neighbors takes auto or lammps, not '{}'", *word));
        }
        if (keyword == "out_file") out_file = *word;
        if (keyword == "out_freq") out_freq = utils::inumeric(FLERR, *word, false, lmp);
        if (keyword == "extrapolation") grade_interval = interval_in(lmp, style, *word);
        if (keyword == "atomic") atomic = true;
        if (keyword == "relative") relative = number(*word);
        if (keyword == "relative_v") relative_v = number(*word);
        if (keyword == "charge_spin") charge_spin = {number(word[0]), number(word[1])};
        if (keyword == "ttm") ttm = *word;
        if (keyword == "fparam_from_compute") source(fparam, Source::compute, *word);
        if (keyword == "aparam_from_compute") source(aparam, Source::compute, *word);
        if (keyword == "fparam_from_fix") {
            source(fparam, Source::fix, *word).first = end - word > 1 ? utils::inumeric(FLERR, word[1], false, lmp) : 0;
            if (end - word > 1 && fparam.first < 1) fail("the position after fparam_from_fix counts from 1");
        }
        if (keyword == "fparam" || keyword == "aparam")
            std::transform(
                word, end,
                std::back_inserter(source(keyword == "fparam" ? fparam : aparam, Source::constant, "").values), number);
    }
    if (out_freq < 0 || relative.value_or(0) < 0 || relative_v.value_or(0) < 0)
        fail("out_freq, relative and relative_v must not be negative");
}

}  // namespace dpaot_lammps
