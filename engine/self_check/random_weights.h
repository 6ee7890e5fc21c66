#pragma once

#include <functional>
#include <map>
#include <random>

#include "models/families/equations.h"

namespace reprise {

// Whatever tensors a model asks for, with values that keep its numbers in a healthy range. They are the same each time.
class RandomWeights final : public WeightTable {
public:
    // Gives the type for a matrix's name. F16 stands in if rows are not whole blocks of it.
    using TypeChooser = std::function<WeightType(const std::string& name)>;

    // Matrices repeat a prime number of rows, each from a place of its own, because quantising is slow.
    RandomWeights(const ModelConfig& config, TypeChooser choose_type, size_t distinct_rows = 509)
        : special_vectors_(config.equations->random_vectors),
          choose_type_(std::move(choose_type)),
          distinct_rows_(distinct_rows) {}

    [[nodiscard]] bool has(const std::string& name) const override { return name != "output.weight"; }
    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override;
    [[nodiscard]] std::vector<float> vector(const std::string& name, int count) const override;

private:
    [[nodiscard]] std::vector<float> normal(size_t count, float mean, float spread) const;

    std::span<const RandomVector> special_vectors_;
    TypeChooser choose_type_;
    size_t distinct_rows_;
    mutable std::mt19937 random_;
    mutable std::map<std::pair<WeightType, int>, std::shared_ptr<std::vector<std::byte>>> pools_;  // by type and cols
};

}  // namespace reprise
