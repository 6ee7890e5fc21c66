#include "backends/cpu/interpreter.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/delta_rule.h"
#include "backends/cpu/kernels/experts.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/wkv.h"

namespace reprise::cpu {
namespace {

std::span<const Op> leading_matmuls(std::span<const Op> ops) {
    return ops.first(std::min<size_t>(independent_matmuls(ops), kMaxMatmuls));
}

// What each kind of op takes of the scratch, beyond what one matmul does.
struct ScratchOf {
    const Program& program;
    int max_rows;
    std::span<const Op> ops;  // from this one on

    ScratchBytes operator()(const EmbedOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const NormOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const LayerNormOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const GatedAddOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const ShiftOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const MixOp& /*op*/) const { return {}; }
    ScratchBytes operator()(const Wkv4Op& /*op*/) const { return {}; }
    ScratchBytes operator()(const Wkv7Op& op) const { return wkv7_scratch(op); }
    ScratchBytes operator()(const ExpertsOp& op) const { return experts_scratch(op, program, max_rows); }
    ScratchBytes operator()(const DeltaRuleOp& op) const { return delta_rule_scratch(op.shape); }
    ScratchBytes operator()(const StoreKvOp& op) const { return attention_scratch(op.shape, max_rows); }
    ScratchBytes operator()(const AttendOp& op) const { return attention_scratch(op.shape, max_rows); }

    ScratchBytes operator()(const MatmulOp& /*first*/) const {
        ScratchBytes bytes;
        for (const Op& op : leading_matmuls(ops)) {
            bytes.shared += matmul_scratch(max_rows, program.value_widths[std::get<MatmulOp>(op).in]).shared;
        }
        return bytes;
    }
};

}  // namespace

Interpreter::Interpreter(const Program& program, const Weights& weights, Workers& workers, int max_rows,
                         std::byte* memory)
    : program_(program),
      weights_(weights),
      workers_(workers),
      max_rows_(max_rows),
      memory_(memory == nullptr ? value_bytes(program, max_rows) : 0, PageSize::kHuge) {
    auto* next = reinterpret_cast<float*>(memory == nullptr ? memory_.at(0) : memory);
    for (const int width : program.value_widths) {
        next = values_.emplace_back(next, Rows::stride_for(width))[max_rows];
    }
}

ScratchBytes Interpreter::scratch_for(const Program& program, std::span<const Op> ops, int max_rows) {
    ScratchBytes bytes = matmul_scratch(max_rows, std::ranges::max(program.value_widths));
    for (; !ops.empty(); ops = ops.subspan(1)) bytes.cover(std::visit(ScratchOf{program, max_rows, ops}, ops[0]));
    return bytes;
}

size_t Interpreter::value_bytes(const Program& program, int max_rows) {
    size_t floats = 0;
    for (const int width : program.value_widths) floats += Rows::stride_for(width);
    return floats * max_rows * sizeof(float);
}

void Interpreter::begin_pass() {
    for (RopeTable& rope : ropes_) rope.clear();
}

void Interpreter::run(std::span<const Op> ops, const Batch& batch) {
    while (!ops.empty()) {
        size_t done = 1;
        std::visit(
            [&]<class Kind>(const Kind& op) {
                if constexpr (std::is_same_v<Kind, MatmulOp>) {
                    done = leading_matmuls(ops).size();
                    multiply(ops.first(done), batch.size());
                } else {
                    run(op, batch);
                }
            },
            ops.front());
        ops = ops.subspan(done);
    }
}

void Interpreter::run(const EmbedOp& op, const Batch& batch) {
    embed(weights_[op.table], value(op.out), batch, workers_);
}

void Interpreter::run(const NormOp& op, const Batch& batch) {
    const Rows out = value(op.out);
    normalize(op.norm, value(op.in), {out.data + op.column, out.stride}, batch.size(), workers_);
}

void Interpreter::run(const LayerNormOp& op, const Batch& batch) {
    normalize(op.norm, value(op.in), value(op.out), batch.size(), workers_);
}

void Interpreter::multiply(std::span<const Op> matmuls, int rows) {
    std::array<Matmul, kMaxMatmuls> jobs;
    std::array<std::array<Product, kMaxProducts>, kMaxMatmuls> products;
    for (size_t i = 0; i < matmuls.size(); ++i) {
        const auto& op = std::get<MatmulOp>(matmuls[i]);
        size_t count = 0;
        for (const auto& [weights, gate, out, activation] : op.projections) {
            products[i].at(count++) = {
                &weights_[weights], gate ? &weights_[*gate] : nullptr, value(out), {}, activation};
        }
        jobs[i] = {value(op.in), rows, op.norm ? &*op.norm : nullptr, {products[i].data(), count}, op.accumulate};
    }
    matmul({jobs.data(), matmuls.size()}, workers_);
}

void Interpreter::run(const GatedAddOp& op, const Batch& batch) {
    gated_add(op, program_.value_widths, values_, batch.size(), workers_);
}

void Interpreter::run(const ExpertsOp& op, const Batch& batch) {
    run_experts({&op,
                 program_.value_widths[op.scores],
                 &weights_[op.gate],
                 &weights_[op.up],
                 &weights_[op.down],
                 batch.size(),
                 value(op.in),
                 value(op.scores),
                 value(op.out),
                 {weights_.mapped(op.up), weights_.mapped(op.gate), weights_.mapped(op.down)}},
                workers_);
}

void Interpreter::run(const DeltaRuleOp& op, const Batch& batch) {
    delta_rule({&op, value(op.qkv), value(op.gate), value(op.decay), value(op.strength), value(op.out)}, batch,
               workers_);
}

void Interpreter::run(const ShiftOp& op, const Batch& batch) {
    shift(op.slice, program_.value_widths[op.in], value(op.in), value(op.out), batch, workers_);
}

void Interpreter::run(const MixOp& op, const Batch& batch) {
    mix(op, values_, batch, workers_);
}

void Interpreter::run(const Wkv4Op& op, const Batch& batch) {
    wkv4(op, values_, batch, workers_);
}

void Interpreter::run(const Wkv7Op& op, const Batch& batch) {
    wkv7(op, values_, batch, workers_);
}

void Interpreter::run(const StoreKvOp& op, const Batch& batch) {
    store_kv(op, value(op.keys), value(op.values), context_for(op.shape, batch));
}

void Interpreter::run(const AttendOp& op, const Batch& batch) {
    attend(op, value(op.queries), value(op.out), context_for(op.shape, batch));
}

AttentionContext Interpreter::context_for(const AttentionShape& shape, const Batch& batch) {
    const auto found = std::ranges::find_if(ropes_, [&](const RopeTable& rope) { return rope.serves(shape); });
    RopeTable& rope = found != ropes_.end() ? *found : ropes_.emplace_back(shape, max_rows_);
    rope.fill(batch, workers_);
    return {shape, rope, batch, workers_};
}

}  // namespace reprise::cpu
