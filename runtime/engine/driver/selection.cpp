#include "selection.h"

#include "../error.h"
#include "../host/machine.h"

namespace dpaot {
namespace {

struct Rank {
    std::string kind, place;
};

const Rank fastest_first[] = {{"fused", "cuda"},       {"aoti", "cuda"},       {"fused", "cpu"},
                              {"torchscript", "cuda"}, {"onnx", "cuda"},       {"native", "cpu"},
                              {"aoti", "cpu"},         {"torchscript", "cpu"}, {"onnx", "cpu"}};

// As torch names it.
std::string device_at(const std::string& place, const Wish& wish) {
    if (wish.device.find(':') != std::string::npos) return wish.device;
    return place == "cpu" ? place : text("cuda:", wish.gpu);
}

size_t gpu_index(const std::string& device) { return std::stoul(device.substr(device.find(':') + 1)); }

std::string release_of(const std::string& version) {
    return version.substr(0, version.find('.', version.find('.') + 1));
}

// In sentences. A program for another machine is no loss if its like was chosen.
std::string refusals(const std::vector<Candidate>& passed, const Candidate* chosen) {
    std::string sentences;
    std::set<std::string> told;
    for (const Candidate& each : passed) {
        if (chosen && name_of(each) == name_of(*chosen)) continue;
        if (told.insert(each.obstacle).second)
            sentences += text("its ", name_of(each), " program cannot run here: ", each.obstacle, ". ");
    }
    return sentences;
}

}  // namespace

bool is_gpu(const std::string& device) { return device.rfind("cuda", 0) == 0; }

std::string name_of(const Candidate& candidate) {
    return candidate.program->kind + (is_gpu(candidate.device) ? " (cuda)" : "");
}

std::string remedy_for(const std::string& path) { return "Add programs for this machine with: dp-export " + path; }

void check_device_name(const std::string& device) {
    const std::string number = device.rfind("cuda:", 0) == 0 ? device.substr(5) : "";
    const bool is_numbered =
        !number.empty() && number.size() < 4 && number.find_first_not_of("0123456789") == number.npos;
    if (!is_numbered && device != "auto" && device != "cpu" && device != "cpu:0" && device != "cuda")
        throw Error(DPAOT_BAD_INPUT, "the device '", device, "' is unknown; choose auto, cpu, cuda or cuda:N");
}

void check_backend_name(const std::string& backend) {
    if (backend == "onnx") throw Error(DPAOT_BAD_INPUT, "the onnx program runs in Python only; choose torchscript");
    if (backend != "auto" && backend != "fused" && backend != "native" && backend != "aoti" && backend != "torchscript")
        throw Error(DPAOT_BAD_INPUT, "the backend '", backend,
                    "' is unknown; choose auto, fused, native, aoti or torchscript");
}

void check_device_is_there(const Wish& wish) {
    if (!is_gpu(wish.device)) return;
    const std::string name = device_at("cuda", wish);
    const std::string reason = why_gpu_is_absent(gpu_index(name));
    if (!reason.empty())
        throw Error(DPAOT_UNAVAILABLE, "the device ", name, " cannot be used: ", reason,
                    "; use the device cpu, or see dp doctor");
}

std::vector<Candidate> candidates(const std::vector<ProgramEntry>& programs, const Wish& wish) {
    std::vector<Candidate> found;
    for (const auto& [kind, place] : fastest_first) {
        if (wish.backend != "auto" && wish.backend != kind) continue;
        if (wish.device != "auto" && wish.device.rfind(place, 0) != 0) continue;
        if (kind == "onnx" && !wish.in_python) continue;
        for (const ProgramEntry& program : programs) {
            const bool is_portable = program.device == "any";
            if (program.kind != kind || (program.device != place && !is_portable)) continue;
            if (is_portable && place == "cuda" && wish.device == "auto" && gpu_capabilities().empty()) continue;
            found.push_back({&program, device_at(place, wish), ""});
        }
    }
    return found;
}

std::string obstacle(const ProgramEntry& program, const std::string& device, const std::string& torch_version) {
    if (const std::string reason = is_gpu(device) ? why_gpu_is_absent(gpu_index(device)) : ""; !reason.empty())
        return reason;
    if (!program.machine.empty() && program.machine != machine_name())
        return text("it was compiled for ", program.machine, ", not ", machine_name());

    std::string missing;
    for (const std::string& flag : program.cpu_flags)
        if (!cpu_flags().count(flag)) missing += (missing.empty() ? "" : ", ") + flag;
    if (!missing.empty()) return "this processor lacks " + missing;

    if (!program.torch.empty() && !torch_version.empty() && release_of(program.torch) != release_of(torch_version))
        return text("it was compiled with torch ", program.torch, ", and torch ", torch_version, " is installed");
    if (program.device == "cuda" && is_gpu(device)) {
        const int capability = gpu_capabilities()[gpu_index(device)];
        if (capability != program.capability)
            return text("it was compiled for sm_", program.capability, ", and the GPU is sm_", capability);
    }
    return "";
}

std::string fallback_notice(const std::string& path, const Wish& wish, const std::vector<Candidate>& passed,
                            const Candidate& chosen) {
    std::string lost = refusals(passed, &chosen);
    if (lost.empty() && wish.backend == "auto" && chosen.program->device == "any" && is_gpu(chosen.device))
        lost = "it has no program compiled for this GPU. ";
    const bool leaves_gpu_idle = wish.device == "auto" && !is_gpu(chosen.device) && !gpu_capabilities().empty();
    if (lost.empty() && leaves_gpu_idle && wish.backend != "native")
        return text(path, ": it has no program compiled for this GPU, and runs on the CPU. ", remedy_for(path),
                    "; or choose the device cpu");
    return lost.empty() ? ""
                        : text(path, ": ", lost, "Using ", name_of(chosen), ", which is slower. ", remedy_for(path));
}

std::string why_none_runs(const std::string& path, const Wish& wish, const std::vector<Candidate>& passed,
                          const std::vector<ProgramEntry>& programs) {
    if (!passed.empty()) return text(path, ": ", refusals(passed, nullptr), remedy_for(path));
    std::string held;
    for (const ProgramEntry& program : programs)
        held += text(" ", program.kind, " (", program.kind == "onnx" && !wish.in_python ? "for Python" : program.device,
                     ")");
    const std::string kind = wish.backend == "auto" ? "" : wish.backend + " ";
    const std::string place = wish.device == "auto" ? "" : " for " + wish.device;
    return text(path, ": it has no ", kind, "program", place, ", only", held, ". ", remedy_for(path));
}

}  // namespace dpaot
