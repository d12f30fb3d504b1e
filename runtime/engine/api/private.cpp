#include "private.h"

#include "../driver/edge_driver.h"
#include "../driver/evaluation.h"
#include "../driver/grade.h"
#include "../driver/out_of_memory.h"
#include "questions.h"
#include "status.h"

using namespace dpaot;

namespace {

class ProgramOfCaller : public Program {
public:
    explicit ProgramOfCaller(dpaot_private_run run) : run_(run) {}

    Returned run(const EdgeArrays& edges, HaloHook) override {
        dpaot_private_block block{edges, {nullptr, -1, ""}};
        run_(&block);
        if (block.returned.count < 0) throw Error(DPAOT_FAILED, "the program was interrupted");
        return block.returned;
    }

    std::string target() const override { return "python"; }

private:
    const dpaot_private_run run_;
};

struct FoundEdges : EdgeArrays {
    EdgeList list;
};

}  // namespace

dpaot_status dpaot_private_ask(const char* question, const char** answer) {
    static thread_local std::string text;
    return guarded([&] {
        text = answer_to(Json::parse(question)).dump();
        *answer = text.c_str();
    });
}

dpaot_status dpaot_private_open(const char* model_json, dpaot_private_run run, int64_t block_edges,
                                dpaot_model** model) {
    return guarded([&] {
        auto opened = std::make_unique<dpaot_model>();
        opened->set_info(read_info(Json::parse(model_json)));
        opened->evaluator =
            std::make_unique<EdgeDriver>(opened->program_info, std::make_unique<ProgramOfCaller>(run), block_edges);
        *model = opened.release();
    });
}

dpaot_status dpaot_private_open_grade(const char* path, int32_t threads, dpaot_model** grade) {
    return guarded([&] {
        blaming(path, [&] {
            Archive archive(path);
            const Manifest manifest(archive.read("manifest.json"), path);
            *grade = open_grade(manifest, archive, path, threads).release();
            if (!*grade) throw no_grade(manifest.info);
        });
    });
}

dpaot_status dpaot_private_check_committee(dpaot_model* const* models, int32_t count) {
    return guarded([&] { check_committee(models, size_t(count)); });
}

dpaot_status dpaot_private_compute(dpaot_model* const* models, int32_t count, const dpaot_atoms* frames,
                                   int32_t n_frames, int64_t first_frame, const double* const* inputs,
                                   double* const* outputs) {
    return guarded([&] {
        const size_t n_inputs = models[0]->info.inputs.size();
        size_t n_outputs = 0;
        for (int32_t k = 0; k < count; ++k)
            n_outputs += models[k]->info.outputs.size();

        Evaluation evaluation(models, size_t(count), first_frame);
        for (size_t k = 0; k < size_t(n_frames); ++k)
            evaluation.add({frames[k], inputs + k * n_inputs, outputs + k * n_outputs});
        for (size_t k = 0; k < size_t(count); ++k)
            evaluation.finish(k);
    });
}

void dpaot_private_exchange_floats(dpaot_model* model, ExchangeFloats exchange) {
    model->exchange_floats = exchange;
    if (model->grade) model->grade->exchange_floats = exchange;
}

dpaot_status dpaot_private_warn(dpaot_model* model, const char* lines) {
    return guarded([&] { model->warnings.once_each(lines); });
}

void dpaot_private_forget_warnings(dpaot_model* model) {
    model->warnings = {};
    model->unseen = {};
}

dpaot_status dpaot_private_warn_of_unseen(dpaot_model* model, const int32_t* types, int64_t count) {
    return guarded([&] {
        model->unseen.meet(model->info, types, size_t(count));
        model->unseen.warn(model->info, model->warnings);
    });
}

dpaot_status dpaot_private_check(const dpaot_atoms* atoms, double cutoff) {
    return guarded([&] {
        if (atoms->positions) check_positions(*atoms);
        checked_cell(*atoms, cutoff);
    });
}

dpaot_status dpaot_private_find_edges(const dpaot_atoms* atoms, double cutoff, EdgeArrays** edges) {
    return guarded([&] {
        const int n_types = atoms->count ? *std::max_element(atoms->types, atoms->types + atoms->count) + 1 : 0;
        check_atoms(*atoms, n_types);
        CellList without_skin(false);
        const System system = without_skin.update(*atoms, cutoff, atoms->count);
        NeighborFinder finder(cutoff, {{}, 0}, n_types);

        auto found = std::make_unique<FoundEdges>();
        for (int32_t i = 0; i < atoms->count; ++i)
            if (atoms->types[i] >= 0) found->list.append(system, i, finder.of(system, i), i, 0);
        found->n_edges = int64_t(found->list.size());
        found->center = found->list.center.data();
        found->neighbor = found->list.neighbor.data();
        found->vec = found->list.vec.data();
        *edges = found.release();
    });
}

void dpaot_private_free_edges(EdgeArrays* edges) { delete static_cast<FoundEdges*>(edges); }

int64_t dpaot_private_centers_that_fit(const char* message, int64_t n_centers, dpaot_private_try attempt) {
    return centers_that_fit(message, n_centers, [&](int64_t count) {
        dpaot_private_trial trial{count, false};
        attempt(&trial);
        return trial.has_run;
    });
}

void dpaot_private_spread(const double* values, int64_t n_items, int64_t n_models, int64_t width, int32_t has_origins,
                          double* origins, double* spreads) {
    for (int64_t item = 0; item < n_items; ++item) {
        const double* own = values + item * n_models * width;
        double variance = 0;
        for (int64_t a = 0; a < width; ++a) {
            double& origin = origins[item * width + a];
            if (!has_origins) {
                origin = 0;
                for (int64_t k = 0; k < n_models; ++k)
                    origin += own[k * width + a];
                origin /= double(n_models);
            }
            for (int64_t k = 0; k < n_models; ++k)
                variance += std::pow(own[k * width + a] - origin, 2) / double(n_models);
        }
        spreads[item] = std::sqrt(variance);
    }
}
