#include "backends/gpu/lower_matmul.h"

#include <algorithm>
#include <stdexcept>

#include "backends/gpu/kernels/params.h"
#include "backends/gpu/weights.h"

namespace reprise::gpu {
namespace {

// matmul_one's workgroups each quantise the input, so there are only about as many as a large GPU runs at once.
constexpr int kMostFusedGroups = 264;
constexpr int kMostGroups = 65535;

// One matrix's part in a launch.
struct Term {
    DeviceMatrix matrix;
    Address out;
    int flags;

    [[nodiscard]] bool floats() const { return (matrix.format & kBitsMask) > 8; }
};

class MatmulLowering {
public:
    MatmulLowering(const MatmulJob& job, int lanes, std::vector<Launch>& launches)
        : job_(job),
          teams_(kMatmulThreads / std::min(lanes, job.cols >= kLongCols ? 32 : 16)),
          fused_(job.bucket == 1 && job.cols <= kMaxFusedCols),
          launches_(launches) {}

    // Appends launches that run side by side: one for the quantised terms and one for the others, if they fit.
    void add(std::span<const Term> terms) {
        if (!fused_ && !quantized_ && !std::ranges::all_of(terms, &Term::floats)) {
            launches_.emplace_back("quantize", Grid{job_.bucket},
                                   NormParams{job_.pass, job_.in, job_.norm, job_.scratch, job_.epsilon, job_.cols});
            quantized_ = true;
        }
        const size_t first = launches_.size();
        for (const bool floats : {false, true}) {
            std::vector<Term> some;
            for (const Term& term : terms) {
                if (term.floats() != floats) continue;
                if (some.size() + ((term.flags & kGatedByNext) != 0 ? 2 : 1) > kMaxProducts) launch(some);
                some.push_back(term);
            }
            if (!some.empty()) launch(some);
        }
        for (size_t i = first + 1; i < launches_.size(); ++i) launches_[i].overlaps = true;
    }

private:
    void launch(std::vector<Term>& terms) {
        const bool floats = terms[0].floats();
        const bool one = floats ? job_.bucket == 1 : fused_;
        MatmulParams params{job_.pass, floats || one ? job_.in : job_.scratch, job_.norm, {}, job_.epsilon, job_.cols};
        int blocks = 0;
        size_t bytes = 0;
        for (size_t i = 0; i < terms.size(); ++i) {
            const auto& [matrix, out, flags] = terms[i];
            const int rows = out == 0 ? 0 : matrix.rows;
            params.products[i] = {matrix.address, out, rows, matrix.format | flags};
            blocks += groups_for((flags & kGatedByNext) != 0 ? rows : groups_for(rows, 2), teams_);
            bytes += bytes_of(matrix);
        }
        const char* const kernel =
            floats ? (one ? "matmul_floats_one" : "matmul_floats_many") : (one ? "matmul_one" : "matmul_many");
        const int rounds = groups_for(blocks, one && !floats ? kMostFusedGroups : kMostGroups);
        const Grid grid{groups_for(job_.bucket, kMatmulTileRows), groups_for(blocks, rounds)};
        launches_.emplace_back(kernel, grid, params).bytes = bytes;
        terms.clear();
    }

    const MatmulJob& job_;
    int teams_;
    bool fused_;
    bool quantized_ = false;
    std::vector<Launch>& launches_;
};

}  // namespace

void lower_matmul(const MatmulJob& job, int lanes, std::vector<Launch>& launches) {
    std::vector<Term> gates;  // of another format than their products: they go first, into the output
    std::vector<Term> terms;
    for (const auto& [weights, gate, out] : job.products) {
        if (!gate) {
            terms.push_back({weights, out, job.accumulate ? kAccumulates : 0});
        } else if (job.accumulate) {
            throw std::logic_error("a gated product cannot accumulate");
        } else if (gate->format == weights.format) {
            terms.insert(terms.end(), {{weights, out, kGatedByNext}, {*gate, 0, 0}});
        } else {
            gates.push_back({*gate, out, 0});
            terms.push_back({weights, out, kGatesOut});
        }
    }
    MatmulLowering lowering(job, lanes, launches);
    lowering.add(gates);
    lowering.add(terms);
}

}  // namespace reprise::gpu
