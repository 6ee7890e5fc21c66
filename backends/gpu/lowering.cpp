#include "backends/gpu/lowering.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace reprise::gpu {
namespace {

static_assert(kPagePositions == kPageTokens);

constexpr int kMostMergeGroups = 64;  // for each head; they loop over any more rows

int bytes_before(PageSlice slice) {
    return static_cast<int>(slice.offset);
}

}  // namespace

void Lowering::add(std::span<const Op> ops) {
    for (ops_ = ops; !ops_.empty(); ops_ = ops_.subspan(1)) {
        std::visit([&](const auto& op) { add(op); }, ops_.front());
    }
}

void Lowering::add_transfers(std::span<const HostValue> values, Place to) {
    for (const HostValue& host : values) {
        TransferParams params{pass_,         host.address, value(host.id), host.stride, stride_of(width(host.id)),
                              width(host.id)};
        if (to == Place::kHost) {
            std::swap(params.source, params.target);
            std::swap(params.source_stride, params.target_stride);
        }
        const Grid grid{bucket_, groups_for(params.width, 4 * 128)};
        launches_.emplace_back("transfer", grid, params).overlaps = &host != values.data();
    }
}

void Lowering::add_finite_check() {
    const ValueId hidden = model_.program.hidden;
    launches_.emplace_back("finite", Grid{bucket_}, FiniteParams{pass_, value(hidden), width(hidden)});
}

void Lowering::add_logits(const DeviceMatrix& head, Address logits) {
    MatmulJob job = job_for(model_.workspace.head_input(), head.cols, nullptr);
    job.products = {{head, {}, logits}};
    matmuls().add({&job, 1}, launches_);
}

void Lowering::add(const EmbedOp& op) {
    const DeviceMatrix& table = model_.weights[op.table];
    launches_.emplace_back("embed", Grid{bucket_},
                           EmbedParams{pass_, table.address, value(op.out), table.format, table.rows, table.cols});
}

void Lowering::add(const NormOp& op) {
    launches_.emplace_back(
        "norm", Grid{bucket_},
        NormParams{pass_, value(op.in), model_.weights[op.norm.weight], value(op.out) + sizeof(float) * op.column,
                   op.norm.epsilon, width(op.in), stride_of(width(op.out))});
}

MatmulJob Lowering::job_for(Address in, int cols, const RmsNorm* norm) const {
    return {.pass = pass_,
            .bucket = bucket_,
            .in = in,
            .cols = cols,
            .norm = norm != nullptr ? model_.weights[norm->weight] : 0,
            .epsilon = norm != nullptr ? norm->epsilon : 0,
            .scratch = model_.workspace.scratch(),
            .parts = model_.workspace.matmul_parts(),
            .parts_bytes = model_.workspace.matmul_parts_bytes()};
}

// Also lowers the matmuls that follow and may run at the same time, as far as the scratch holds their inputs.
void Lowering::add(const MatmulOp& /*first*/) {
    std::vector<MatmulJob> jobs;
    size_t scratch = 0;
    for (const Op& one : ops_.first(independent_matmuls(ops_))) {
        const auto& op = std::get<MatmulOp>(one);
        MatmulJob job = job_for(value(op.in), width(op.in), op.norm ? &*op.norm : nullptr);
        job.accumulate = op.accumulate;
        for (const auto& [weights, gate, out, activation] : op.projections) {
            job.products.push_back({model_.weights[weights], gate ? std::optional(model_.weights[*gate]) : std::nullopt,
                                    value(out), activation});
        }
        job.scratch += scratch;
        scratch += job.scratch_bytes();
        if (scratch > model_.workspace.scratch_bytes()) break;
        jobs.push_back(std::move(job));
    }
    for (size_t i = 0; i < jobs.size(); ++i) {
        jobs[i].parts_bytes /= std::bit_ceil(jobs.size());
        jobs[i].parts += i * jobs[i].parts_bytes;
    }
    const size_t first = launches_.size();
    matmuls().add(jobs, launches_);
    launches_[first].overlaps = overlap_matmuls_;
    ops_ = ops_.subspan(jobs.size() - 1);

    // Experts can be chosen beside products that they do not read, such as the shared expert's.
    const auto* experts = peek<ExpertsOp>();
    const auto feeds_experts = [&](const MatmulJob& job) {
        return std::ranges::any_of(job.products, [&](const Product& product) {
            return product.out == value(experts->in) || product.out == value(experts->scores);
        });
    };
    overlap_matmuls_ = experts != nullptr && !launches_[first].overlaps && std::ranges::none_of(jobs, feeds_experts);
}

void Lowering::rotate(const AttentionShape& shape, const StoreKvOp* store, const AttendOp* attend) {
    RopeParams params{.pass = pass_,
                      .frequencies = model_.weights[shape.rope_frequencies],
                      .target = model_.workspace.scratch(),
                      .head_size = shape.head_size,
                      .pairs = static_cast<int>(shape.rope_frequencies.size()),
                      .neighbours = shape.rope_pairs == RopePairs::kNeighbours,
                      .for_matrix_units = model_.attention.uses_matrix_units()};
    const auto set_norm = [&](const std::optional<RmsNorm>& norm, Address& weight, float& epsilon) {
        weight = norm ? model_.weights[norm->weight] : 0;
        epsilon = norm ? norm->epsilon : 1;
    };
    if (store != nullptr) {
        params.keys = value(store->keys);
        params.values = value(store->values);
        params.kv_heads = shape.kv_heads;
        params.slice_bytes = bytes_before(store->slice);
        set_norm(store->key_norm, params.key_norm, params.key_epsilon);
    }
    if (attend != nullptr) {
        params.queries = value(attend->queries);
        params.heads = shape.heads;
        params.query_stride = shape.head_size * (attend->gated ? 2 : 1);
        set_norm(attend->query_norm, params.query_norm, params.query_epsilon);
    }
    launches_.emplace_back(shape.kv_type == KvType::kQ8 ? "rope_q8" : "rope",
                           Grid{bucket_, groups_for(params.heads + 2 * params.kv_heads, 128 / model_.device.lanes)},
                           params);
}

void Lowering::add(const StoreKvOp& op) {
    const auto* next = peek<AttendOp>();
    if (next != nullptr && next->slice.offset == op.slice.offset) {
        deferred_store_ = &op;
    } else {
        rotate(op.shape, &op, nullptr);
    }
}

void Lowering::add(const AttendOp& op) {
    const AttentionShape& shape = op.shape;
    rotate(shape, std::exchange(deferred_store_, nullptr), &op);
    const bool q8 = shape.kv_type == KvType::kQ8;
    const Address gates = op.gated ? value(op.queries) : 0;
    AttendParams params{.pass = pass_,
                        .queries = model_.workspace.scratch(),
                        .gates = q8 ? 0 : gates,
                        .target = value(op.out),
                        .parts = model_.workspace.attention_parts(),
                        .heads = shape.heads,
                        .kv_heads = shape.kv_heads,
                        .head_size = shape.head_size,
                        .first_position = op.first_position,
                        .slice_bytes = bytes_before(op.slice)};
    const std::string_view portable = q8 ? "attend_q8" : "attend";
    launches_.emplace_back(
        model_.attention.uses_matrix_units() ? model_.matrix_units->attention_kernel(shape) : portable,
        model_.attention.grid(shape, bucket_), params);
    launches_.emplace_back("attend_merge", Grid{shape.heads, std::min(bucket_, kMostMergeGroups)}, params);
    if (!q8) return;
    params.gates = gates;
    launches_.emplace_back("attend_finish", Grid{bucket_, groups_for(shape.heads, 128 / model_.device.lanes)}, params);
}

}  // namespace reprise::gpu
