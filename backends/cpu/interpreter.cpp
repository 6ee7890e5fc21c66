#include "backends/cpu/interpreter.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/delta_rule.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/rows.h"

namespace reprise::cpu {

Interpreter::Interpreter(const Program& program, const Weights& weights, Workers& workers, int max_rows)
    : program_(program),
      weights_(weights),
      workers_(workers),
      rope_(program.attention, max_rows),
      memory_(value_bytes(program, max_rows), PageSize::kHuge) {
    auto* next = memory_.at<float>();
    for (const int width : program.value_widths) {
        next = values_.emplace_back(next, Rows::stride_for(width))[max_rows];
    }
}

ScratchBytes Interpreter::scratch_for(const Program& program, int max_rows) {
    ScratchBytes bytes = matmul_scratch(max_rows, std::ranges::max(program.value_widths));
    bytes.cover(attention_scratch(program.attention, max_rows));
    for (const Op& op : program.ops) {
        if (const auto* delta = std::get_if<DeltaRuleOp>(&op)) bytes.cover(delta_rule_scratch(delta->shape));
    }
    return bytes;
}

size_t Interpreter::value_bytes(const Program& program, int max_rows) {
    size_t floats = 0;
    for (const int width : program.value_widths) floats += Rows::stride_for(width);
    return floats * max_rows * sizeof(float);
}

void Interpreter::run(std::span<const Op> ops, const Batch& batch) {
    rope_.fill(batch, workers_);
    for (const Op& op : ops) std::visit([&](const auto& kind) { run(kind, batch); }, op);
}

void Interpreter::run(const EmbedOp& op, const Batch& batch) {
    embed(weights_[op.table], value(op.out), batch, workers_);
}

void Interpreter::run(const NormOp& op, const Batch& batch) {
    const Rows out = value(op.out);
    normalize(op.norm, value(op.in), {out.data + op.column, out.stride}, batch.size(), workers_);
}

void Interpreter::run(const MatmulOp& op, const Batch& batch) {
    if (batch.size() == 0) return;
    std::array<Product, kMaxProducts> products;
    size_t count = 0;
    for (const Projection& projection : op.projections) {
        products.at(count++) = {&weights_[projection.weights], projection.gate ? &weights_[*projection.gate] : nullptr,
                                value(projection.out)};
    }
    matmul({value(op.in), batch.size(), op.norm ? &*op.norm : nullptr, {products.data(), count}, op.accumulate},
           workers_);
}

void Interpreter::run(const DeltaRuleOp& op, const Batch& batch) {
    delta_rule({&op, value(op.qkv), value(op.gate), value(op.decay), value(op.strength), value(op.out)}, batch,
               workers_);
}

void Interpreter::run(const ShiftOp& op, const Batch& batch) {
    shift(op.slice, program_.value_widths[op.in], value(op.in), value(op.out), batch);
}

void Interpreter::run(const StoreKvOp& op, const Batch& batch) {
    store_kv(op, value(op.keys), value(op.values), {program_.attention, rope_, batch, workers_});
}

void Interpreter::run(const AttendOp& op, const Batch& batch) {
    attend(op, value(op.queries), value(op.out), {program_.attention, rope_, batch, workers_});
}

}  // namespace reprise::cpu
