#include "backends/gpu/gpu_partition.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/work_time.h"
#include "backends/runner/runner.h"

namespace reprise::gpu {
namespace {

// Raise this with any change to the bits or the layout of states, records or pages: they are saved to disk.
constexpr int kArithmeticVersion = 2;

constexpr size_t kFirstInputBytes = size_t{1} << 20;
// For the inputs to grow into, and for the driver's recordings and kernels.
constexpr size_t kSpareBytes = size_t{192} << 20;

// A pass with one copy, which brings a step's inputs from the host.
struct FetchJob {
    Pass pass;
    CopyInfo copy;
};

int bucket_for(int rows) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
}

const MatrixUnits* units_for(const Device& device, const GpuOptions& options) {
    const MatrixUnits* const units = options.exact ? nullptr : device.matrix_units();
    return options.int8 && units != nullptr && units->with_int8() != nullptr ? units->with_int8() : units;
}

std::string arithmetic_suffix(const MatrixUnits* units) {
    return units == nullptr ? " exact" : units == units->with_int8() ? " int8" : "";
}

}  // namespace

class GpuPartition::OpRange final : public Stage {
public:
    OpRange(GpuPartition& owner, size_t work) : owner_(owner), work_(work) {}

    void run(const PassPlan& pass) override {
        const int bucket = bucket_for(pass.size());
        owner_.recordings_.add(owner_.ops_section(work_, kTrunkPass + pass.depth, bucket, recurrence_load(pass)),
                               slowest_seconds(owner_.model_, owner_.works_[work_].ops, pass, bucket));
    }
    void submit() override { done_ = owner_.recordings_.submit(); }
    void wait() override { owner_.queue_.wait(done_); }

private:
    GpuPartition& owner_;
    size_t work_;
    SubmitQueue::Ticket done_ = 0;
};

GpuPartition::GpuPartition(Program program, std::shared_ptr<Device> device, const GpuOptions& options,
                           StepLimits limits, std::optional<MatrixId> pinned)
    : device_(std::move(device)),
      program_(std::move(program)),
      weights_(program_, *device_, options.threads, pinned),
      trimmed_head_(TrimmedHead::make(program_, *device_, options.threads, limits)),
      workspace_(program_, *device_, limits),
      model_{program_, weights_, workspace_, units_for(*device_, options), device_->info(), limits},
      sampler_(*device_, weights_[program_.head].rows, limits.tile_rows, 2 * limits.samples()),
      queue_(*device_),
      buffers_(*device_, queue_, program_.sizes, page_layout(program_)),
      in_flight_{make_in_flight(0), make_in_flight(1)},
      recordings_(*device_, queue_, [this](const Section& section) { return lower(section); }) {
    program_.matrices.clear();  // closes the files
    allocate_inputs(kFirstInputBytes);
    for (int bucket = 1; bucket <= limits.tile_rows && records_ahead(); bucket *= 2) {
        device_->record(lower({Section::kLogits, kTrunkPass, bucket}));
        if (trimmed_head_) device_->record(lower({Section::kTrimmedLogits, kTrunkPass, bucket}));
    }
}

GpuPartition::~GpuPartition() {
    try {
        queue_.drain();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device uses no memory either
    }
}

size_t GpuPartition::bytes_for(const Program& program, const DeviceInfo& device, StepLimits limits) {
    return Weights::bytes_for(program) + TrimmedHead::bytes_for(program, limits) +
           Workspace::bytes_for(program, limits) +
           Sampler::bytes_for(program.matrices[program.head].rows, limits.tile_rows) +
           DeviceBuffers::slack_bytes(device) + kSpareBytes;
}

BackendTraits GpuPartition::traits() const {
    const DeviceInfo& device = device_->info();
    return {.max_rows = model_.limits.rows,
            .arithmetic = device.api + " " + std::to_string(kArithmeticVersion) + " " + device.name + " " +
                          device.driver + " " + std::to_string(device.lanes) + " " +
                          std::to_string(device.multiprocessors) + arithmetic_suffix(model_.matrix_units),
            .is_gpu = device.type != DeviceType::kSoftware,
            .queues_steps = true};
}

std::unique_ptr<Stage> GpuPartition::make_stage(StageWork work) {
    const size_t index = works_.size();
    works_.push_back(std::move(work));
    for (int bucket = 1; bucket <= bucket_for(model_.limits.rows) && records_ahead(); bucket *= 2) {
        // Between them, the steps of one sequence take every path, and so compile every kernel.
        const int rows = std::min(bucket, model_.limits.rows);
        recordings_.record_ahead(ops_section(index, kTrunkPass, bucket, {1, rows, rows}));
    }
    return std::make_unique<OpRange>(*this, index);
}

std::unique_ptr<Stage> GpuPartition::make_draft_stage() {
    if (!program_.draft) return nullptr;
    works_.push_back({.ops = program_.draft->ops});
    return std::make_unique<OpRange>(*this, works_.size() - 1);
}

void GpuPartition::begin(const StepPlan& plan) {
    recordings_.begin();
    current_ = &in_flight_[plan.number % 2];
    const size_t bytes = describe(plan);
    std::ranges::copy(std::as_bytes(current_->tables.passes()), current_->inputs->host);
    const FetchJob job{{.copies = current_->fetch_job->address + offsetof(FetchJob, copy), .copy_count = 1},
                       {current_->inputs->address, inputs_->address, static_cast<int>(bytes / 16)}};
    std::memcpy(current_->fetch_job->host, &job, sizeof job);
    recordings_.add({Section::kFetch, static_cast<int>(plan.number % 2)});
    if (!plan.feeds.empty()) recordings_.add({Section::kFeeds, kFeedsPass});
    enqueue_copies(kFirstCopiesPass);
}

void GpuPartition::sample(const PassPlan& pass) {
    for (const auto [index, rows, trimmed] : current_->tables.tiles_of(pass)) {
        recordings_.add({trimmed ? Section::kTrimmedLogits : Section::kLogits, index, bucket_for(rows)},
                        slowest_logits_seconds(model_, bucket_for(rows)));
    }
}

void GpuPartition::end() {
    enqueue_copies(kLastCopiesPass);
    current_->done = recordings_.submit();
}

const StepOutput& GpuPartition::finish(const StepPlan& plan) {
    const InFlight& step = in_flight_[plan.number % 2];
    queue_.wait(step.done);
    step.tables.read(plan, output_);
    return output_;
}

GpuPartition::InFlight GpuPartition::make_in_flight(int half) {
    return {StepTables(model_, *device_, buffers_, sampler_, trimmed_head_.get(), half), nullptr,
            device_->allocate(sizeof(FetchJob), Place::kHost)};
}

// Recordings hold the address of the inputs, so they go too.
void GpuPartition::allocate_inputs(size_t bytes) {
    queue_.drain();
    recordings_.clear();
    inputs_ = device_->allocate(bytes, Place::kDevice);
    for (InFlight& step : in_flight_) step.inputs = device_->allocate(bytes, Place::kHost);
    for (const int half : {0, 1}) recordings_.record_ahead({Section::kFetch, half});
}

// Returns the size of the step's inputs.
size_t GpuPartition::describe(const StepPlan& plan) {
    while (true) {
        StepInputs inputs({current_->inputs->host, current_->inputs->bytes}, inputs_->address,
                          StepTables::pass_bytes(model_.limits));
        current_->tables.describe(plan, inputs);
        if (inputs.fits()) return inputs.used();
        allocate_inputs(std::bit_ceil(inputs.used()));
    }
}

Section GpuPartition::ops_section(size_t work, int pass, int bucket, RecurrenceLoad load) const {
    return {Section::kOps, pass, bucket, work, quickest_path(works_[work].ops, load, model_.device, model_.limits)};
}

void GpuPartition::enqueue_copies(int pass) {
    if (current_->tables.passes()[pass].copy_count > 0) recordings_.add({Section::kCopies, pass});
}

std::vector<Launch> GpuPartition::lower(const Section& section) const {
    const Address pass = inputs_->address + sizeof(Pass) * section.pass;
    std::vector<Launch> launches;
    Lowering lowering(model_, pass, section.bucket, launches, section.path);
    switch (section.kind) {
        case Section::kFetch:
            launches.emplace_back("copy", Grid{16}, CopyParams{in_flight_[section.pass].fetch_job->address});
            break;
        case Section::kFeeds: launches.emplace_back("feed", Grid{128}, FeedParams{pass}); break;
        case Section::kCopies: launches.emplace_back("copy", Grid{32, 8}, CopyParams{pass}); break;
        case Section::kOps: {
            const StageWork& work = works_[section.work];
            lowering.add_transfers(work.inputs, Place::kDevice);
            lowering.add(work.ops);
            lowering.add_transfers(work.outputs, Place::kHost);
            if (work.ends_trunk) lowering.add_finite_check();
            break;
        }
        case Section::kLogits:
        case Section::kTrimmedLogits:
            launches.emplace_back("copy", Grid{4, section.bucket}, CopyParams{pass});
            if (section.kind == Section::kLogits) {
                lowering.add_logits(weights_[program_.head], workspace_.logits());
            } else {
                trimmed_head_->lower(model_, pass, section.bucket, launches);
            }
            sampler_.lower(pass, section.bucket, workspace_.logits(), launches);
            break;
    }
    return launches;
}

std::unique_ptr<Backend> make_backend(std::unique_ptr<GpuPartition> partition) {
    Pipeline pipeline{.draft = partition->make_draft_stage()};
    pipeline.trunk.push_back(partition->make_stage({.ops = partition->program().ops, .ends_trunk = true}));
    const BackendTraits traits = partition->traits();
    pipeline.partitions.push_back(std::move(partition));
    return make_runner(std::move(pipeline), traits);
}

}  // namespace reprise::gpu
