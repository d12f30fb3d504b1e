// A model may list elements that its training data lacked. Pretrained ones list all 118.
#pragma once

#include "../error.h"
#include "../io/model_info.h"

namespace dpaot {

// One warning names all that a call meets, and none is named twice.
class UnseenTypes {
public:
    // The types must have been checked.
    void meet(const ModelInfo& info, const int32_t* types, size_t count) {
        if (info.unseen_types.empty()) return;
        is_met_.resize(size_t(info.n_types()));
        for (size_t i = 0; i < count; ++i)
            if (types[i] >= 0) is_met_[size_t(types[i])] = true;
    }

    void warn(const ModelInfo& info, Warnings& warnings) {
        std::vector<std::string> names;
        for (const size_t type : info.unseen_types)
            if (!is_met_.empty() && is_met_[type] && named_.insert(type).second) names.push_back(info.type_names[type]);
        is_met_.clear();
        if (names.empty()) return;
        std::string listed = names[0];
        for (size_t k = 1; k < names.size(); ++k)
            listed += ", " + names[k];
        const char* them = names.size() > 1 ? "them" : "it";
        warnings.once(listed, text("the model was not trained on ", listed, ", so its results with ", them,
                                   " mean nothing; choose a head that was, or fine-tune the model"));
    }

private:
    std::vector<char> is_met_;  // by type
    std::set<size_t> named_;
};

}  // namespace dpaot
