#include "questions.h"

#include "../driver/edge_driver.h"
#include "../driver/grade.h"
#include "../driver/selection.h"
#include "../host/conversion.h"
#include "../host/machine.h"
#include "../host/memory.h"

namespace dpaot {
namespace {

int integer(const Json& value) { return int(value.integer(0, INT32_MAX)); }

Json limits(const Json&) {
    return {{"coincident_below", coincident_below},
            {"closest_plausible", closest_plausible},
            {"farthest", farthest},
            {"max_cutoff", max_cutoff},
            {"max_neighbors", max_neighbors},
            {"rounding", rounding},
            {"ranking_point", Json::list_of(ranking_point)}};
}

Json units_warning(const Json& question) {
    Warnings warnings;
    check_shortest(question["shortest"].number(), question["least"].number(), warnings);
    const char* warning = warnings.next();
    return warning ? warning : "";
}

Json model_in_manifest(const Json& question) {
    const std::string& path = question["path"].string();
    return blaming(path, [&] { return Manifest(question["text"].string(), path).model; });
}

Json device_is_usable(const Json& question) {
    Wish wish;
    wish.device = question["device"].string();
    check_device_name(wish.device);
    if (question.has("gpu")) {
        wish.gpu = size_t(integer(question["gpu"]));
        check_device_is_there(wish);
    }
    return true;
}

// The programs of an artefact, and what the user wishes.
struct Choice {
    explicit Choice(const Json& question) : path(question["path"].string()) {
        for (const Json& entry : question["programs"].items())
            programs.emplace_back(entry);
        wish = {question["backend"].string(), question["device"].string(), size_t(integer(question["gpu"])), true};
        all = candidates(programs, wish);
    }

    const std::string path;
    std::vector<ProgramEntry> programs;
    Wish wish;
    std::vector<Candidate> all;
};

Json candidates_in_order(const Json& question) {
    const Choice choice(question);
    std::vector<Json> found;
    for (const Candidate& each : choice.all)
        found.push_back(
            {{"index", int(each.program - choice.programs.data())}, {"device", each.device}, {"name", name_of(each)}});
    return Json::list_of(found);
}

// Given the obstacles of the first candidates: the notice for the next one, or the error if none is left.
Json verdict(const Json& question) {
    const Choice choice(question);
    std::vector<Candidate> passed;
    for (const std::string& reason : question["obstacles"].strings()) {
        passed.push_back(choice.all.at(passed.size()));
        passed.back().obstacle = reason;
    }
    if (passed.size() == choice.all.size()) return why_none_runs(choice.path, choice.wish, passed, choice.programs);
    return fallback_notice(choice.path, choice.wish, passed, choice.all[passed.size()]);
}

Json obstacle_of(const Json& question) {
    return obstacle(ProgramEntry(question["program"]), question["device"].string(), question["torch"].string());
}

using Answer = Json (*)(const Json&);

const std::map<std::string, Answer> answers = {
    // The machine.
    {"cpu flags", [](const Json&) { return Json::list_of(cpu_flags()); }},
    {"gpus", [](const Json&) { return Json::list_of(gpu_capabilities()); }},
    {"absent gpu", [](const Json& q) { return Json(why_gpu_is_absent(size_t(integer(q["gpu"])))); }},
    {"free memory", [](const Json&) { return Json(double(free_memory())); }},
    // Structures.
    {"limits", limits},
    {"units", units_warning},
    {"coincident", [](const Json& q) { return Json(coincident(integer(q["first"]), integer(q["second"])).what()); }},
    {"crowded", [](const Json& q) { return Json(crowded(integer(q["atom"])).what()); }},
    {"not finite", [](const Json&) { return Json(not_finite().what()); }},
    {"block size",
     [](const Json& q) { return Json(double(edges_at_once(q["on_gpu"].boolean(), integer(q["threads"])))); }},
    // Artefacts.
    {"is artefact", [](const Json& q) { return Json(is_artefact(q["path"].string())); }},
    {"manifest", model_in_manifest},
    {"device", device_is_usable},
    {"candidates", candidates_in_order},
    {"obstacle", obstacle_of},
    {"verdict", verdict},
    {"no grade", [](const Json& q) { return Json(no_grade(read_info(q["model"])).what()); }},
    {"remedy", [](const Json& q) { return Json(remedy_for(q["path"].string())); }},
};

}  // namespace

Json answer_to(const Json& question) { return answers.at(question["about"].string())(question); }

}  // namespace dpaot
