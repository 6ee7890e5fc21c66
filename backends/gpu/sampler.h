#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/sample.h"
#include "backends/gpu/step_inputs.h"
#include "backends/runner/step_plan.h"

namespace reprise::gpu {

// A request with its tokens' places on the device.
struct SampleJob : SampleRequest {
    Address latest = 0;  // the tokens between `earlier` and the one to choose, of which any -1 is skipped
    int latest_count = 0;
    Address token_out = 0;  // if set, the token is also written there: a valid one, even if the row fails
};

// Turns tiles of logits into tokens on the device. Results are written straight to host memory.
class Sampler {
public:
    // A step has at most `max_results` rows of logits, in tiles of at most `tile_rows`.
    Sampler(Device& device, int vocab, int tile_rows, int max_results);

    static size_t bytes_for(int vocab, int tile_rows);

    // Appends the launches for a pass of at most `bucket` rows. Logits are f32 [row][stride_of(vocab)], with anything
    // in the padding, and may be overwritten.
    void lower(Address pass, int bucket, Address logits, std::vector<Launch>& launches) const;

    // Returns Pass::samples for one tile, whose results are numbered from `first_result` on.
    Address describe(std::span<const SampleJob> jobs, int first_result, StepInputs& inputs);

    // After the wait. False if a logit was NaN or infinitely large, or if no token was allowed.
    bool read(int result, TokenChoice& choice) const;

private:
    // The distinct tokens of `earlier` that penalties apply to, as the kernel reads them.
    std::vector<uint32_t> history_of(const SampleRequest& request);

    int vocab_;
    int tile_rows_;
    std::unique_ptr<Memory> scratch_;
    std::unique_ptr<Memory> results_;
    std::vector<uint32_t> counts_;  // by token: 1 + its count in the reply, within history_of(), and otherwise 0
};

}  // namespace reprise::gpu
