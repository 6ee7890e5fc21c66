#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/files/mapped_file.h"
#include "engine/files/model_file.h"

namespace reprise {

// What turns a stored value x into its GGUF meaning.
enum class Transform : uint8_t { kNone, kAddOne, kNegatedExp };

// A tensor inside a mapped file.
struct StoredTensor {
    std::string name;  // as the file spells it
    WeightType type = WeightType::kF32;
    std::vector<uint64_t> shape;  // outermost first
    std::shared_ptr<const MappedFile> file;
    std::span<const std::byte> data;
    Transform transform = Transform::kNone;
    std::optional<WeightType> convert_to;

    [[nodiscard]] size_t values() const;
    [[nodiscard]] std::vector<float> floats() const;

    // Points `data` at its place in `section`. Throws unless the shape is sound and the tensor lies inside.
    void locate(std::span<const std::byte> section, uint64_t offset);
};

using TensorMap = std::map<std::string, StoredTensor>;

// Throws if two tensors share bytes, with which a small file could ask for any amount of memory.
void check_disjoint(const std::vector<StoredTensor>& tensors);

// Fills in a model's weights and their summary from tensors under their GGUF names.
void set_weights(ModelFile& model, TensorMap tensors);

}  // namespace reprise
