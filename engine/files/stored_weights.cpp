#include "engine/files/stored_weights.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "backends/weights/dequantize.h"
#include "backends/weights/quantize.h"
#include "engine/files/errors.h"

namespace reprise {
namespace {

void read_rows(const StoredTensor& tensor, int first, std::span<std::byte> out) {
    const size_t cols = tensor.shape[1];
    const WeightType type = tensor.convert_to.value_or(tensor.type);
    const size_t stored_row = row_bytes(tensor.type, cols);
    const size_t loaded_row = row_bytes(type, cols);
    const size_t rows = out.size() / loaded_row;
    if (first < 0 || out.size() % loaded_row != 0 || first + rows > tensor.shape[0]) {
        fail("{} bytes from row {} are not whole rows of tensor {}", out.size(), first, tensor.name);
    }
    const auto stored = tensor.data.subspan(first * stored_row, rows * stored_row);
    if (type == tensor.type) {
        std::ranges::copy(stored, out.begin());
    } else {
        std::vector<float> values(cols);
        for (size_t row = 0; row < rows; ++row) {
            dequantize(tensor.type, stored.subspan(row * stored_row, stored_row), values);
            quantize(type, values, out.subspan(row * loaded_row, loaded_row));
        }
    }
    tensor.file->release(stored);
}

class StoredWeights final : public WeightTable {
public:
    explicit StoredWeights(TensorMap tensors) : tensors_(std::move(tensors)) {}

    [[nodiscard]] bool has(const std::string& name) const override { return tensors_.contains(name); }

    [[nodiscard]] Matrix matrix(const std::string& name, int rows, int cols) const override {
        const std::vector<uint64_t> shape = {static_cast<uint64_t>(rows), static_cast<uint64_t>(cols)};
        const StoredTensor& tensor = find(name);
        if (tensor.shape != shape) {
            fail("tensor {} has shape {}, but the model's dimensions call for {}", tensor.name, tensor.shape, shape);
        }
        return {name, tensor.convert_to.value_or(tensor.type), rows, cols,
                [tensor](int first, std::span<std::byte> out) { read_rows(tensor, first, out); }};
    }

    [[nodiscard]] std::vector<float> vector(const std::string& name, int count) const override {
        const StoredTensor& tensor = find(name);
        if (tensor.values() != static_cast<size_t>(count)) {
            fail("tensor {} has shape {}, but the model's dimensions call for [{}]", tensor.name, tensor.shape, count);
        }
        return tensor.floats();
    }

private:
    [[nodiscard]] const StoredTensor& find(const std::string& name) const {
        const auto found = tensors_.find(name);
        if (found == tensors_.end()) fail("tensor {} is missing from the model", name);
        return found->second;
    }

    TensorMap tensors_;
};

}  // namespace

size_t StoredTensor::values() const {
    return std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

std::vector<float> StoredTensor::floats() const {
    std::vector<float> result(values());
    dequantize(type, data, result);
    file->release(data);
    for (float& x : result) {
        if (transform == Transform::kAddOne) x += 1;
        if (transform == Transform::kNegatedExp) x = -std::exp(x);
        if (!std::isfinite(x)) fail("tensor {} is damaged: it holds the value {}", name, x);
    }
    return result;
}

void StoredTensor::locate(std::span<const std::byte> section, uint64_t offset) {
    constexpr uint64_t kMostValues = uint64_t{1} << 48;
    uint64_t count = 1;
    for (const uint64_t size : shape) {
        if (size == 0 || size > kMostValues / count) fail("tensor {} has the impossible shape {}", name, shape);
        count *= size;
    }
    const WeightTypeInfo info = info_of(type);
    if ((shape.empty() ? 1 : shape.back()) % info.block_values != 0) {
        fail("tensor {} has shape {}, but {} needs rows that are a multiple of {}", name, shape, info.name,
             info.block_values);
    }
    const size_t size = row_bytes(type, count);
    if (offset > section.size() || size > section.size() - offset) {
        fail("tensor {} runs past the end of {}; the file is truncated or damaged", name, file->name());
    }
    data = section.subspan(offset, size);
}

void check_disjoint(const std::vector<StoredTensor>& tensors) {
    std::multimap<const std::byte*, const StoredTensor*> by_address;
    for (const StoredTensor& tensor : tensors) by_address.emplace(tensor.data.data(), &tensor);
    const StoredTensor* previous = nullptr;
    for (const auto& [address, tensor] : by_address) {
        if (previous != nullptr && previous->data.data() + previous->data.size() > address) {
            fail("tensors {} and {} overlap; the file is damaged", previous->name, tensor->name);
        }
        previous = tensor;
    }
}

void set_weights(ModelFile& model, TensorMap tensors) {
    for (const auto& [name, tensor] : tensors) {
        model.tensors.push_back({tensor.convert_to.value_or(tensor.type), tensor.values()});
    }
    model.weights = std::make_unique<StoredWeights>(std::move(tensors));
}

}  // namespace reprise
