#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/recordings.h"
#include "backends/gpu/step_tables.h"
#include "backends/runner/stage.h"

namespace reprise::gpu {

// What a stage does on a GPU, in this order.
struct StageWork {
    std::vector<HostValue> inputs;   // are copied from host memory
    std::span<const Op> ops;         // some of the partition's
    std::vector<HostValue> outputs;  // are copied to host memory
    bool ends_trunk = false;         // then it checks that the hidden vectors are finite
};

// A program, or a part of one, on a GPU. Work is recorded once for each bucket of rows, and steps replay it.
class GpuPartition final : public Partition {
public:
    // The device reads the matrix `pinned` in host memory.
    GpuPartition(Program program, std::shared_ptr<Device> device, const GpuOptions& options, StepLimits limits,
                 std::optional<MatrixId> pinned = {});
    ~GpuPartition() override;

    // The device memory that it takes, before any state or page.
    static size_t bytes_for(const Program& program, const DeviceInfo& device, StepLimits limits);

    // Those of a backend of which it is the only partition.
    [[nodiscard]] BackendTraits traits() const;

    // Other work for the device goes through this too, between the stages.
    [[nodiscard]] SubmitQueue& queue() { return queue_; }
    // Keeps memory that stages use for as long as the device may run them.
    void keep(std::unique_ptr<Memory> memory) { kept_.push_back(std::move(memory)); }

    // A stage of the trunk.
    std::unique_ptr<Stage> make_stage(StageWork work);
    // Null if the program has no draft head.
    std::unique_ptr<Stage> make_draft_stage();

    [[nodiscard]] const Program& program() const override { return program_; }
    [[nodiscard]] BufferStore& buffers() override { return buffers_; }
    void begin(const StepPlan& plan) override;
    void sample(const PassPlan& pass) override;
    void end() override;
    const StepOutput& finish(const StepPlan& plan) override;

private:
    class OpRange;

    // What each of two unfinished steps needs for itself.
    struct InFlight {
        StepTables tables;
        std::unique_ptr<Memory> inputs;     // in host memory
        std::unique_ptr<Memory> fetch_job;  // tells the first launch how much of them to copy to the device
        SubmitQueue::Ticket done = 0;
    };

    InFlight make_in_flight(int half);
    void allocate_inputs(size_t bytes);
    size_t describe(const StepPlan& plan);
    [[nodiscard]] Section ops_section(size_t work, int pass, int bucket, RecurrenceLoad load) const;
    void enqueue_copies(int pass);
    [[nodiscard]] std::vector<Launch> lower(const Section& section) const;
    // Recording compiles kernels, which no request should wait for. On a software device it takes too long.
    [[nodiscard]] bool records_ahead() const { return device_->info().type != DeviceType::kSoftware; }

    std::shared_ptr<Device> device_;
    Program program_;
    Weights weights_;
    std::unique_ptr<TrimmedHead> trimmed_head_;
    Workspace workspace_;
    LoadedProgram model_;
    Sampler sampler_;
    SubmitQueue queue_;
    DeviceBuffers buffers_;
    std::array<InFlight, 2> in_flight_;  // by the step's number, even and odd
    InFlight* current_ = nullptr;
    std::unique_ptr<Memory> inputs_;
    std::vector<std::unique_ptr<Memory>> kept_;
    std::vector<StageWork> works_;
    Recordings recordings_;
    StepOutput output_;
};

// A backend that runs all of a program on one partition.
std::unique_ptr<Backend> make_backend(std::unique_ptr<GpuPartition> partition);

}  // namespace reprise::gpu
