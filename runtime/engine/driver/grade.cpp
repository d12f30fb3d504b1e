#include "grade.h"

#include "../programs/native/native.h"

namespace dpaot {
namespace {

// A native program that is read when it first runs, since most calls ask for no grade.
class NativeOnDemand : public Evaluator {
public:
    NativeOnDemand(const ModelInfo& info, const ProgramEntry& entry, Archive& archive, std::string path, int threads)
        : info_(info),
          path_(std::move(path)),
          precision_(entry.precision),
          plan_(archive.read(entry.member("plan"))),
          arrays_(archive.read(entry.member("arrays"))),
          threads_(threads) {}

    void start() override {
        if (!opened_) {
            opened_ = blaming(path_, [&] { return open_native(info_, precision_, plan_, arrays_, threads_); });
            std::string().swap(plan_);
            std::string().swap(arrays_);
        }
        opened_->start();
    }

    void add(const Task& task, Warnings& warnings) override { opened_->add(task, warnings); }
    void finish(Warnings& warnings) override { opened_->finish(warnings); }
    std::string target() const override { return opened_ ? opened_->target() : ""; }

private:
    const ModelInfo info_;
    const std::string path_, precision_;
    std::string plan_, arrays_;
    const int threads_;
    std::unique_ptr<Evaluator> opened_;
};

}  // namespace

std::unique_ptr<dpaot_model> open_grade(const Manifest& manifest, Archive& archive, const std::string& path,
                                        int threads) {
    if (!manifest.grade) return nullptr;
    Quantity output;
    output.name = grade_name;
    output.width = 1;
    output.per_atom = true;

    ModelInfo info = manifest.info;
    info.outputs = {output};
    info.least_distance = 0;  // it reads no pair table
    auto grade = std::make_unique<dpaot_model>();
    grade->set_info(info);
    grade->evaluator = std::make_unique<NativeOnDemand>(grade->info, *manifest.grade, archive, path, threads);
    return grade;
}

Error no_grade(const ModelInfo& info) {
    if (!info.output("energy")) return Error(DPAOT_BAD_INPUT, "only an energy model has an extrapolation grade");
    if (info.partners)
        return Error(DPAOT_BAD_INPUT, "a spin model with virtual atoms has no extrapolation grade; use a committee");
    return Error(DPAOT_BAD_INPUT,
                 "the model has no extrapolation grade; fit one with: dp-export MODEL --data ITS_TRAINING_DATA");
}

}  // namespace dpaot
