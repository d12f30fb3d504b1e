#include "../host/conversion.h"
#include "../host/machine.h"
#include "../io/archive.h"
#include "../programs/fused/fused.h"
#include "../programs/native/native.h"
#include "../programs/torch/open.h"
#include "grade.h"
#include "model.h"
#include "selection.h"

namespace dpaot {
namespace {

Wish checked_wish(const dpaot_options& options) {
    Wish wish;
    if (options.backend) wish.backend = options.backend;
    if (options.device) wish.device = options.device;
    check_backend_name(wish.backend);
    check_device_name(wish.device);
    if (options.threads < 0 || options.threads > 4096)
        throw Error(DPAOT_BAD_INPUT, "threads must be from 1 to 4096, not ", options.threads);
    if (options.node_rank < 0) throw Error(DPAOT_BAD_INPUT, "node_rank is negative");
    // The processes of a node take its GPUs in turn.
    if (options.node_rank && wish.device.rfind("cpu", 0) != 0 && !gpu_capabilities().empty())
        wish.gpu = size_t(options.node_rank) % gpu_capabilities().size();
    check_device_is_there(wish);
    return wish;
}

bool runs_as_it_is(const std::string& path, const Wish& wish) {
    if (is_published_name(path) || !is_artefact(path)) return false;
    if (wish.backend == "auto") return true;
    const Manifest manifest(Archive(path).read("manifest.json"), path);
    return !candidates(manifest.programs, wish).empty();
}

// Returns why it cannot run, or nothing once the model has its evaluator.
std::string try_to_open(dpaot_model& model, Archive& archive, const Candidate& candidate,
                        const dpaot_options& options) {
    const ProgramEntry& program = *candidate.program;
    const ModelInfo& info = model.program_info;
    const int threads = std::max(options.threads, 1);
    if (const std::string reason = obstacle(program, candidate.device, ""); !reason.empty()) return reason;
    if (program.kind == "fused" && !is_gpu(candidate.device)) {
        model.evaluator = open_fused(info, program.precision, archive.read(program.member("tables")), threads);
        return "";
    }
    if (program.kind == "native") {
        const std::string plan = archive.read(program.member("plan"));
        model.evaluator = open_native(info, program.precision, plan, archive.read(program.member("arrays")), threads);
        return "";
    }
    try {
        model.evaluator = open_in_torch(info, archive, program, candidate.device, options.python, threads);
        return "";
    } catch (const Error& error) {
        if (error.status != DPAOT_UNAVAILABLE) throw;
        return error.what();
    }
}

void open_fastest(dpaot_model& model, const std::string& path, const dpaot_options& options) {
    const Wish wish = checked_wish(options);
    const bool is_ready = runs_as_it_is(path, wish);
    Archive archive(is_ready ? path : converted(path, wish.backend, wish.device, options.python, model.warnings));
    const Manifest manifest(archive.read("manifest.json"), path);
    model.set_info(manifest.info);
    model.grade = open_grade(manifest, archive, path, std::max(options.threads, 1));

    std::vector<Candidate> passed;
    for (Candidate candidate : candidates(manifest.programs, wish)) {
        candidate.obstacle = try_to_open(model, archive, candidate, options);
        if (!model.evaluator) {
            passed.push_back(candidate);
            continue;
        }
        const std::string notice = fallback_notice(path, wish, passed, candidate);
        if (!notice.empty()) model.warnings.once("fallback", notice);
        model.backend = candidate.program->kind;
        model.precision = candidate.program->precision;
        model.target = model.evaluator->target();
        model.device = candidate.device;
        return;
    }
    throw Error(DPAOT_UNAVAILABLE, why_none_runs(path, wish, passed, manifest.programs));
}

}  // namespace

std::unique_ptr<dpaot_model> open_model(const std::string& path, const dpaot_options& options) {
    auto model = std::make_unique<dpaot_model>();
    blaming(path, [&] { open_fastest(*model, path, options); });
    return model;
}

}  // namespace dpaot
