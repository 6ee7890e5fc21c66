#include "engine/self_check/miniatures.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "engine/self_check/random_weights.h"
#include "models/families/equations.h"
#include "platform/bytes.h"

namespace reprise {
namespace {

constexpr size_t kMiniatureRows = 67;  // that differ
constexpr int kMostExpertColumns = 512;
// Sampling then takes several workgroups, and the head more than an H100 runs at once, which some kernels wait for.
constexpr int kMostMiniatureVocab = 18432;
// The CPU runs a miniature in the memory that every plan keeps for requests.
constexpr size_t kMostMiniatureBytes = 52 * kMiB;

using TypesByName = std::map<std::string, WeightType>;
// A type of weight, and whether it is routed. Each has kernels of its own.
using TypeUse = std::pair<WeightType, bool>;

std::string block_prefix(int block) {
    return "blk." + std::to_string(block) + ".";
}

// Gives each matrix the type that is listed for it, and has an output head of its own only if one is listed.
class MiniatureWeights final : public WeightTable {
public:
    MiniatureWeights(const ModelConfig& config, const TypesByName& types)
        : types_(types),
          random_(
              config, [this](const std::string& name) { return has(name) ? types_.at(name) : WeightType::kF16; },
              kMiniatureRows) {}

    [[nodiscard]] bool has(const std::string& name) const override { return types_.contains(name); }
    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override {
        return random_.matrix(name, rows, cols);
    }
    [[nodiscard]] std::vector<float> vector(const std::string& name, int count) const override {
        return random_.vector(name, count);
    }

private:
    const TypesByName& types_;
    RandomWeights random_;
};

// Lends the types of a model's layers to those of its miniatures.
class TypeLender {
public:
    TypeLender(const ModelConfig& config, const Program& model) : layers_(config.layers) {
        for (const Matrix& matrix : model.matrices) types_[matrix.name] = matrix.type;
    }

    // Those outside the trunk's layers, which are the same in every miniature.
    [[nodiscard]] TypesByName fixed_types(int miniature_layers) const {
        const std::string draft = block_prefix(layers_);
        TypesByName types;
        for (const auto& [name, type] : types_) {
            if (!name.starts_with("blk.")) types[name] = type;
            if (name.starts_with(draft)) types[block_prefix(miniature_layers) + name.substr(draft.size())] = type;
        }
        return types;
    }

    // Sets the types of the layers of `shapes`. Returns whether any of their uses is new.
    bool lend(const Program& shapes, TypesByName& types) {
        const size_t before = met_.size();
        for (int layer = 0; layer < shapes.layers(); ++layer) {
            Loan best;
            for (int source = 0; source < layers_; ++source) {
                Loan loan = loan_of(source, shapes, layer);
                if (loan.worth() > best.worth()) best = std::move(loan);
            }
            for (const auto& [name, type] : best.types) types[name] = type;
            met_.merge(best.new_uses);
        }
        return met_.size() > before;
    }

private:
    struct Loan {
        TypesByName types;
        std::set<TypeUse> new_uses;

        // A layer of another kind lacks some of the matrices.
        [[nodiscard]] std::pair<size_t, size_t> worth() const { return {types.size(), new_uses.size()}; }
    };

    [[nodiscard]] Loan loan_of(int source, const Program& shapes, int layer) const {
        Loan loan;
        for (size_t i = shapes.layer_bounds[layer]; i < shapes.layer_bounds[layer + 1]; ++i) {
            for (const MatrixId id : describe(shapes.ops[i], shapes).matrices) {
                const Matrix& matrix = shapes.matrices[id];
                const auto found = types_.find(block_prefix(source) + matrix.name.substr(block_prefix(layer).size()));
                if (found == types_.end()) continue;
                const TypeUse use(found->second, std::holds_alternative<ExpertsOp>(shapes.ops[i]));
                loan.types[matrix.name] = use.first;
                if (matrix.cols % info_of(use.first).block_values == 0 && !met_.contains(use))
                    loan.new_uses.insert(use);
            }
        }
        return loan;
    }

    int layers_;
    TypesByName types_;
    std::set<TypeUse> met_;
};

ModelConfig widened_miniature(const ModelConfig& config, const Program& model, int most_columns) {
    const auto columns = [&](int wanted) {
        return std::max(std::min(wanted, most_columns) / kMiniatureSize, 1) * kMiniatureSize;
    };
    ModelConfig small = miniature_of(config);
    small.ffn_width = columns(std::ranges::max(model.matrices, {}, &Matrix::cols).cols);
    if (most_columns > kMiniatureSize) small.vocab = std::clamp(config.vocab, kMiniatureSize, kMostMiniatureVocab);
    if (small.experts.count > 0) {
        small.experts.width = columns(std::min(std::max(config.width, config.experts.width), kMostExpertColumns));
    }
    return small;
}

size_t matrix_bytes(const Program& program) {
    size_t bytes = 0;
    for (const Matrix& matrix : program.matrices) bytes += matrix.bytes();
    return bytes;
}

}  // namespace

std::vector<Program> make_miniatures(const ModelConfig& config, const Program& model, int most_columns) {
    const ModelConfig small = widened_miniature(config, model, most_columns);
    const std::vector<AttentionShape> pages = page_layout(model);
    TypeLender lender(config, model);
    TypesByName types = lender.fixed_types(small.layers);
    const auto record = [&] {
        return record_model(small, MiniatureWeights(small, types), model.draft.has_value(),
                            pages.empty() ? KvType::kF16 : pages.front().kv_type);
    };
    const Program shapes = record();
    std::vector<Program> miniatures;
    while (lender.lend(shapes, types) || miniatures.empty()) {
        if (matrix_bytes(miniatures.emplace_back(record())) > kMostMiniatureBytes && small.ffn_width > kMiniatureSize) {
            return make_miniatures(config, model, small.ffn_width / 2);
        }
    }
    return miniatures;
}

}  // namespace reprise
