#include "backends/gpu/matmul_job.h"

#include <cmath>
#include <stdexcept>

#include "backends/gpu/weights.h"

namespace reprise::gpu {

std::vector<std::vector<Product>> MatmulJob::phases() const {
    std::vector<Product> gates;
    std::vector<Product> rest = products;
    for (Product& product : rest) {
        if (product.gate && accumulate) throw std::logic_error("a gated product cannot accumulate");
        if (!product.gate || product.gate->format == product.weights.format) continue;
        gates.push_back({*product.gate, {}, product.out});
        product.gate.reset();
        product.gate_is_in_out = true;
    }
    if (gates.empty()) return {rest};
    return {gates, rest};
}

bool MatmulJob::has_weights(bool of_floats) const {
    return std::ranges::any_of(products, [&](const Product& product) {
        return product.weights.holds_floats() == of_floats ||
               (product.gate && product.gate->holds_floats() == of_floats);
    });
}

bool MatmulJob::suits_single_rows(size_t spare_bytes) const {
    constexpr int kMostRows = 4;
    size_t bytes = 0;
    for (const Product& product : products)
        bytes += bytes_of(product.weights) + (product.gate ? bytes_of(*product.gate) : 0);
    return is_alone() || (!routing && bucket <= kMostRows && (bucket - 1) * bytes <= spare_bytes);
}

int MatmulJob::weight_rows() const {
    int rows = 0;
    for (const Product& product : products) rows += product.weights.rows * (product.gate ? 2 : 1);
    return rows;
}

int MatmulJob::flags(const Product& product) const {
    const int flags = product.gate_is_in_out ? kGatesOut : accumulate ? kAccumulates : 0;
    switch (product.activation) {
        case Activation::kNone: break;
        case Activation::kTanh: return flags | kTanh;
        case Activation::kSigmoid: return flags | kSigmoid;
        case Activation::kSquaredRelu: return flags | kSquaredRelu;
    }
    return flags;
}

size_t MatmulJob::bytes_read(const DeviceMatrix& matrix) const {
    const double idle = routing ? std::pow(1 - 1.0 * routing->used / routing->experts, routing->bucket) : 0;
    return static_cast<size_t>(static_cast<double>(bytes_of(matrix)) * (1 - idle));
}

}  // namespace reprise::gpu
