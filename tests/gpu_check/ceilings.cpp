#include "tests/gpu_check/ceilings.h"

#include <cstdio>
#include <thread>

#include "backends/gpu/allocation.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/params.h"
#include "backends/gpu/workspace.h"
#include "tests/gpu_check/profiler.h"

namespace reprise::test {
namespace {

double weights_in(const Program& program, MatrixId id) {
    return 1.0 * program.matrices[id].rows * program.matrices[id].cols;
}

// `sequences` have `rows` each, from `depth` on.
void add_pass(StepWork& work, const Program& program, std::span<const Op> ops, int sequences, int rows, int depth) {
    const double all_rows = 1.0 * sequences * rows;
    for (const Op& op : ops) {
        if (const auto* matmul = std::get_if<MatmulOp>(&op)) {
            for (const Projection& projection : matmul->projections)
                work.multiply_adds += all_rows * weights_in(program, projection.weights) * (projection.gate ? 2 : 1);
        } else if (const auto* experts = std::get_if<ExpertsOp>(&op)) {
            const double share = experts->used / static_cast<double>(program.width(experts->scores));
            for (const MatrixId id : {experts->gate, experts->up, experts->down})
                work.multiply_adds += all_rows * share * weights_in(program, id);
        } else if (const auto* attend = std::get_if<AttendOp>(&op)) {
            const AttentionShape& shape = attend->shape;
            work.multiply_adds += all_rows * (depth + (rows + 1) / 2.0) * 2 * shape.heads * shape.head_size;
            work.bytes += 1.0 * sequences * (depth + rows) * static_cast<double>(shape.slice_bytes()) / kPageTokens;
        }
    }
}

double copy_rate(gpu::Device& device, size_t bytes) {
    const auto from = device.allocate(bytes, gpu::Place::kDevice);
    const auto to = device.allocate(bytes, gpu::Place::kDevice);
    struct CopyJob {
        gpu::Pass pass;
        gpu::CopyInfo copy;
    };
    const auto place = device.allocate(sizeof(CopyJob), gpu::Place::kDevice);
    const CopyJob job{{.copies = place->address + offsetof(CopyJob, copy), .copy_count = 1},
                      {from->address, to->address, static_cast<int>(bytes / 16)}};
    gpu::Staging(device).upload(std::as_bytes(std::span(&job, 1)), {place.get()});
    // Each thread moves two vectors.
    const gpu::Grid grid{std::min(gpu::groups_for(bytes, 8192), 65535)};
    return 2 * static_cast<double>(bytes) / seconds_alone(device, {{"copy", grid, gpu::CopyParams{place->address}}});
}

double product_rate(const Program& program, int rows) {
    const auto device = std::make_shared<Profiler>();
    const auto backend =
        make_gpu_backend(program, device, {.threads = std::max<int>(1, std::thread::hardware_concurrency())});
    const Workload workload{.prompt_rows = rows};
    WorkloadSteps::reserve(*backend, {workload});
    WorkloadSteps steps(*backend, workload, program.matrices[program.head].rows);
    device->watch([&] { steps.run(1); });
    Program products = program;
    std::erase_if(products.ops, [](const Op& op) { return !std::holds_alternative<MatmulOp>(op); });
    return work_of(products, workload).multiply_adds /
           device->seconds_where([](const gpu::Launch& launch) { return launch.bytes > 0; });
}

}  // namespace

// A draft's logits are left out, since the head may see only a part of the vocabulary.
StepWork work_of(const Program& program, const Workload& workload) {
    const int prompts = workload.sequences() - workload.streams;
    StepWork work{.multiply_adds =
                      (workload.rows() - workload.prompt_rows + prompts) * weights_in(program, program.head)};
    add_pass(work, program, program.ops, workload.streams, 1 + workload.drafts, workload.depth);
    add_pass(work, program, program.ops, prompts, workload.prompt_rows, workload.depth);
    for (int i = 0; workload.from_head && program.draft && i < workload.drafts; ++i)
        add_pass(work, program, program.draft->ops, workload.streams, 1, workload.depth + i);
    return work;
}

DeviceRates measure_rates(int scale) {
    gpu::Device& device = *gpu_device();
    const gpu::DeviceInfo& info = device.info();
    const size_t megabytes = std::min({info.free_memory / 4, info.max_allocation, (size_t{1} << 30) / scale}) >> 20;
    DeviceRates rates{.bytes = copy_rate(device, megabytes << 20)};
    std::printf("\nBandwidth: %.1f GB/s, read and written by a kernel that copies %zu MiB.\n", 1e-9 * rates.bytes,
                megabytes);

    const int width = std::max(4096 / scale, 256);
    const int rows = std::min(2048 / scale, gpu::StepLimits(info).rows);
    for (const WeightType type : {WeightType::kF16, WeightType::kQ8_0, WeightType::kQ4_K})
        rates.multiply_adds = std::max(rates.multiply_adds, product_rate(make_standin(wide_layer(width), type), rows));
    std::printf(
        "Matrix rate: %.3f TFLOP/s, by the products alone of a layer %d wide, for %d rows, at the best of F16, Q8_0\n"
        "and Q4_K. These are Reprise's own kernels, so the device's peak is higher.\n"
        "A ceiling is the lower of what the two allow. It counts the bytes of weights, keys, values, states and\n"
        "records, and the multiply-adds of products and attention.\n\n",
        2e-12 * rates.multiply_adds, width, rows);
    return rates;
}

}  // namespace reprise::test
