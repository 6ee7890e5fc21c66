#include "backends/split/split_backend.h"

#include <algorithm>
#include <map>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_partition.h"
#include "backends/gpu/gpu_partition.h"
#include "backends/runner/runner.h"
#include "backends/split/bit_probe.h"
#include "backends/split/streaming_plan.h"

namespace reprise {
namespace split {
namespace {

// What follows from an offload, before anything is loaded.
struct Layout {
    Cut cut;
    std::optional<StreamingPlan> streaming;
    gpu::StepLimits limits;

    Layout(Program program, const Offload& offload, const gpu::DeviceInfo& device, const GpuOptions& options)
        : cut(std::move(program), offload),
          streaming(offload.streams_weights ? StreamingPlan::make(cut.cpu.program, device, options.threads)
                                            : std::nullopt),
          limits(device, streaming ? streaming->step_rows : 0) {}

    [[nodiscard]] bool uses_cpu() const { return !cut.cpu.program.ops.empty(); }
};

// Loads both partitions, and makes their stages. The CPU's values lie in pinned memory, where the GPU writes and reads
// those that cross.
class Assembler {
public:
    Assembler(Layout layout, const std::shared_ptr<gpu::Device>& device, const GpuOptions& options,
              const WeightsOnDisk& disk)
        : layout_(std::move(layout)) {
        Cut& cut = layout_.cut;
        auto values =
            device->allocate(cpu::Interpreter::value_bytes(cut.cpu.program, layout_.limits.rows), gpu::Place::kHost);
        std::fill_n(values->host, values->bytes, std::byte{0});
        values_ = values.get();
        cpu_ = std::make_unique<cpu::CpuPartition>(std::move(cut.cpu.program), layout_.limits.rows, options.threads,
                                                   disk, values->host);
        gpu_ =
            std::make_unique<gpu::GpuPartition>(std::move(cut.gpu.program), device, options, layout_.limits, cut.table);
        gpu_->keep(std::move(values));
    }

    // Has long steps stream those of the planned matrices whose types the device multiplies with the CPU's bits.
    void stream(const std::shared_ptr<gpu::Device>& device, const std::function<void(const std::string&)>& report) {
        if (!layout_.streaming) return;
        auto streamer = std::make_unique<Streamer>(device, gpu_->queue(), layout_.streaming->sizes);
        std::map<WeightType, bool> passed;
        for (const StreamedMatrix& planned : layout_.streaming->matrices) {
            const cpu::PackedMatrix& matrix = cpu_->weights()[planned.id];
            const auto [type, is_new] = passed.emplace(matrix.type, false);
            if (is_new) type->second = choose_kernel(*streamer, matrix.type);
            if (type->second) {
                streamer->add(matrix, planned.least_rows);
                streaming_seconds_ += planned.seconds;
            } else if (is_new) {
                report(std::string(info_of(matrix.type).name) + " weights stay on the CPU in long prompts too, since " +
                       device->info().name + " does not multiply them with the CPU's bits");
            }
        }
        streamer->after_next_product(
            [report] { report("A long step has streamed weights to the GPU, for the first time"); });
        cpu_->set_multiplier(std::move(streamer));
    }

    std::unique_ptr<Backend> make_backend() && {
        const Cut& cut = layout_.cut;
        Pipeline pipeline{.trunk = make_stages(), .draft = gpu_->make_draft_stage()};
        BackendTraits traits = gpu_->traits();
        traits.arithmetic += " with " + cpu_arithmetic(cpu_->program()) + " host layers " +
                             std::to_string(cut.whole_layers) + " experts " + std::to_string(cut.expert_layers);
        traits.streaming_seconds = streaming_seconds_;
        traits.queues_steps = false;  // the CPU's stages run within launch()
        pipeline.partitions.push_back(std::move(cpu_));
        pipeline.partitions.push_back(std::move(gpu_));
        return make_runner(std::move(pipeline), traits);
    }

private:
    static std::span<const Op> ops_in(const Partition& partition, const Side& side, const StagePlan& stage) {
        return std::span(partition.program().ops)
            .first(side.ops_before[stage.end])
            .subspan(side.ops_before[stage.first]);
    }

    [[nodiscard]] std::vector<gpu::HostValue> on_host(std::span<const ValueId> ids) const {
        std::vector<gpu::HostValue> values;
        for (const ValueId id : ids) {
            const cpu::Rows rows = cpu_->value(id);
            const size_t offset = reinterpret_cast<std::byte*>(rows.data) - values_->host;
            values.push_back({id, values_->address + offset, static_cast<int>(rows.stride)});
        }
        return values;
    }

    std::vector<std::unique_ptr<Stage>> make_stages() {
        const Cut& cut = layout_.cut;
        const std::vector<StagePlan> plans = schedule(cut.whole, cut.sites);
        std::vector<std::unique_ptr<Stage>> stages;
        for (const StagePlan& plan : plans) {
            if (plan.site == Site::kCpu) {
                stages.push_back(cpu_->make_stage(ops_in(*cpu_, cut.cpu, plan)));
            } else {
                stages.push_back(gpu_->make_stage({.inputs = on_host(plan.inputs),
                                                   .ops = ops_in(*gpu_, cut.gpu, plan),
                                                   .outputs = on_host(plan.outputs),
                                                   .ends_trunk = &plan == &plans.back()}));
            }
            if (plan.after) stages.back()->after = stages[*plan.after].get();
        }
        return stages;
    }

    Layout layout_;
    const gpu::Memory* values_ = nullptr;
    std::unique_ptr<cpu::CpuPartition> cpu_;
    std::unique_ptr<gpu::GpuPartition> gpu_;
    double streaming_seconds_ = 0;
};

}  // namespace
}  // namespace split

SplitBytes split_backend_bytes(const Program& program, const Offload& offload, const gpu::DeviceInfo& device,
                               const GpuOptions& options, const WeightsOnDisk& disk) {
    split::Layout layout(program, offload, device, options);
    const Program& on_cpu = layout.cut.cpu.program;
    Program& on_gpu = layout.cut.gpu.program;
    SplitBytes bytes{.device_buffers = on_gpu.sizes, .host_buffers = on_cpu.sizes, .max_rows = layout.limits.rows};
    if (layout.uses_cpu()) {
        bytes.host = cpu::CpuPartition::bytes_for(on_cpu, bytes.max_rows, options.threads, disk);
        bytes.host_weights = cpu::Weights::bytes_for(on_cpu.matrices, disk);
        bytes.disk = disk_bytes(on_cpu, disk);
    }
    if (const std::optional<MatrixId> id = layout.cut.table) {
        const size_t table = gpu::Weights::bytes_for({.matrices = {std::exchange(on_gpu.matrices[*id], {})}});
        bytes.host += table;
        bytes.host_weights += table;
    }
    bytes.device_weights = gpu::Weights::bytes_for(on_gpu);
    bytes.device = gpu::GpuPartition::bytes_for(on_gpu, device, layout.limits);
    if (const auto& streaming = layout.streaming) {
        bytes.device += streaming->sizes.device_bytes();
        bytes.host += streaming->sizes.host_bytes();
        bytes.streams_from = std::ranges::min(streaming->matrices, {}, &split::StreamedMatrix::least_rows).least_rows;
    }
    return bytes;
}

std::unique_ptr<Backend> make_split_backend(Program program, const Offload& offload,
                                            const std::shared_ptr<gpu::Device>& device, const GpuOptions& options,
                                            const WeightsOnDisk& disk,
                                            const std::function<void(const std::string&)>& report) {
    check_sizes_for_gpu(program);
    split::Layout layout(std::move(program), offload, device->info(), options);
    if (layout.uses_cpu()) {
        split::Assembler assembler(std::move(layout), device, options, disk);
        assembler.stream(device, report);
        return std::move(assembler).make_backend();
    }
    return gpu::make_backend(std::make_unique<gpu::GpuPartition>(std::move(layout.cut.gpu.program), device, options,
                                                                 layout.limits, layout.cut.table));
}

}  // namespace reprise
