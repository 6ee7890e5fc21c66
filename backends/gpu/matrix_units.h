#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/params.h"

namespace reprise::gpu {

// Laid out as kernels/weights.inc says.
struct DeviceMatrix {
    Address address = 0;
    int format = 0;
    int rows = 0;
    int cols = 0;
};

// Rows of floats lie this far apart.
constexpr int stride_of(int width) {
    return (width + 3) / 4 * 4;
}

// weights * x, times silu(gate * x) if there is a gate. The two may differ in format.
struct Product {
    DeviceMatrix weights;
    std::optional<DeviceMatrix> gate;
    Address out = 0;  // f32 [row][stride_of(weights.rows)]
};

struct MatmulJob {
    Address pass = 0;  // its row_count is at most `bucket`; rows from there to the bucket hold anything
    int bucket = 0;    // a power of two
    Address in = 0;    // f32 [row][cols]
    int cols = 0;      // a multiple of 16
    Address norm = 0;  // the weights of an RMS norm of the input, or 0
    float epsilon = 0;
    std::vector<Product> products;
    bool accumulate = false;  // never with a gate
    Address scratch = 0;      // 4 * bucket * cols bytes
};

// Writes a job's input, normed, to its scratch as f16 [row][cols].
inline Launch halves_of_input(const MatmulJob& job) {
    return {"norm", Grid{job.bucket},
            NormParams{job.pass, job.in, job.norm, job.scratch, job.epsilon, job.cols, job.cols, 1}};
}

// Causal attention of each row over the positions of its pages from `first_position` on; zeros if there are none.
struct AttendJob {
    Address pass = 0;
    int bucket = 0;
    Address queries = 0;  // f32 [row][head][head_size]: normed, rotated and divided by sqrt(head_size)
    Address gates = 0;    // 0, or f32 [row][head][2][head_size]: the sigmoid of each second half scales the output
    Address out = 0;      // f32 [row][head][head_size]
    int heads = 0;
    int kv_heads = 0;
    int head_size = 0;
    int first_position = 0;
    int slice_bytes = 0;  // where the layer starts in each page
};

// A device's own kernels for many rows. They round differently from the shared ones, so --exact leaves them out.
// Each function appends launches and returns true, or declines the job.
class MatrixUnits {
public:
    virtual ~MatrixUnits() = default;

    virtual bool matmul(const MatmulJob& job, std::vector<Launch>& launches) const = 0;
    virtual bool attend(const AttendJob& job, std::vector<Launch>& launches) const = 0;
};

}  // namespace reprise::gpu
