#include "backends/gpu/product_launches.h"

#include <algorithm>
#include <span>

namespace reprise::gpu {
namespace {

// One matrix's part in a launch.
struct Term {
    DeviceMatrix matrix;
    Address out;  // 0 for the gate of the term before
    int flags;

    [[nodiscard]] int matrices() const { return (flags & kGatedByNext) != 0 ? 2 : 1; }
};

Launch launch_of(const MatmulJob& job, const ProductKernel& kernel, std::span<const Term> terms) {
    MatmulParams params{job.tile_source(), kernel.source, kernel.norm, {}, job.epsilon, job.cols};
    int blocks = 0;
    size_t bytes = 0;
    bool lowbit = false;
    for (size_t i = 0; i < terms.size(); ++i) {
        const auto& [matrix, out, flags] = terms[i];
        ProductInfo& product = params.products[i];
        product = job.info(matrix, out, flags);
        if (out == 0) product.rows = 0;
        blocks += groups_for(product.rows * terms[i].matrices(), kernel.block_rows);
        bytes += job.bytes_read(matrix);
        lowbit |= matrix.is_lowbit();
    }
    const int rounds = groups_for(blocks, kernel.most_groups);
    Launch launch(lowbit_if(lowbit, kernel.name),
                  {job.tiles(kernel.tile_rows), groups_for(blocks, rounds), kernel.depth}, params);
    launch.bytes = bytes;
    return launch;
}

void add_terms(const MatmulJob& job, const ProductKernel& kernel, std::span<const Term> terms,
               std::vector<Launch>& launches) {
    while (!terms.empty()) {
        size_t count = std::min<size_t>(terms.size(), kMaxProducts);
        if (terms[count - 1].matrices() == 2) --count;
        launches.push_back(launch_of(job, kernel, terms.first(count)));
        terms = terms.subspan(count);
    }
}

}  // namespace

void add_products(const MatmulJob& job, const ProductKernel& for_quantized, const ProductKernel& for_floats,
                  std::vector<Launch>& launches) {
    for (const std::vector<Product>& phase : job.phases()) {
        std::vector<Term> terms[2];  // by their kernel
        for (const Product& product : phase) {
            std::vector<Term>& own = terms[product.holds_floats() && for_floats != for_quantized];
            own.push_back({product.weights, product.out, job.flags(product) | (product.gate ? kGatedByNext : 0)});
            if (product.gate) own.push_back({*product.gate, 0, 0});
        }
        const size_t first = launches.size();
        add_terms(job, for_quantized, terms[0], launches);
        add_terms(job, for_floats, terms[1], launches);
        for (size_t i = first + 1; i < launches.size(); ++i) launches[i].overlaps = true;
    }
}

}  // namespace reprise::gpu
