#include "engine/self_check/random_weights.h"

#include <algorithm>
#include <cmath>

#include "backends/weights/random_blocks.h"

namespace reprise {

Matrix RandomWeights::matrix(const std::string& name, int rows, int cols) const {
    WeightType type = choose_type_(name);
    if (cols % info_of(type).block_values != 0) type = WeightType::kF16;
    const size_t size = row_bytes(type, cols);
    auto& pool = pools_[{type, cols}];
    if (!pool) {
        pool = std::make_shared<std::vector<std::byte>>(distinct_rows_ * size);
        fill_with_random_blocks(type, 1 / std::sqrt(static_cast<float>(cols)), random_, *pool);
    }
    const size_t offset = random_() % distinct_rows_;
    return {name, type, rows, cols, [pool, offset, size, period = distinct_rows_](int row, std::span<std::byte> out) {
                for (size_t at = 0; at < out.size(); at += size) {
                    std::copy_n(&(*pool)[(offset + row++) % period * size], size, &out[at]);
                }
            }};
}

std::vector<float> RandomWeights::vector(const std::string& name, int count) const {
    for (const auto& [part, mean, spread] : special_vectors_) {
        if (name.find(part) != std::string::npos) return normal(count, mean, spread);
    }
    const bool is_norm = name.find("norm") != std::string::npos;
    return normal(count, is_norm && name.ends_with(".weight") ? 1 : 0, 0.2F);
}

std::vector<float> RandomWeights::normal(size_t count, float mean, float spread) const {
    std::vector<float> values(count);
    std::normal_distribution distribution(mean, spread);
    for (float& value : values) value = distribution(random_);
    return values;
}

}  // namespace reprise
