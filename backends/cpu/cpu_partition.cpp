#include "backends/cpu/cpu_partition.h"

#include <algorithm>
#include <cmath>

namespace reprise::cpu {
namespace {

bool is_finite(std::span<const float> values) {
    return std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
}

ScratchBytes scratch_for(const Program& program, const Tail& tail, int max_rows) {
    ScratchBytes bytes;
    for (const std::vector<Op>* ops : {&program.ops, &tail.every_row, &tail.ops})
        bytes.cover(Interpreter::scratch_for(program, *ops, max_rows));
    if (program.draft) bytes.cover(Interpreter::scratch_for(program, program.draft->ops, max_rows));
    if (program.head != kNoMatrix) bytes.cover(sampler_scratch(program.matrices[program.head].rows));
    return bytes;
}

}  // namespace

class CpuPartition::OpRange final : public Stage {
public:
    OpRange(CpuPartition& owner, std::span<const Op> ops) : owner_(owner), ops_(ops) {}

    void run(const PassPlan& pass) override {
        const Prefaulter::Pause pause = owner_.buffers_.pause_preparing();
        owner_.run(ops_, pass);
    }

private:
    CpuPartition& owner_;
    std::span<const Op> ops_;
};

class CpuPartition::Trunk final : public Stage {
public:
    explicit Trunk(CpuPartition& owner) : owner_(owner) {}

    void run(const PassPlan& pass) override {
        const Prefaulter::Pause pause = owner_.buffers_.pause_preparing();
        owner_.run_trunk(pass);
    }

private:
    CpuPartition& owner_;
};

CpuPartition::CpuPartition(Program program, int max_rows, int threads, const WeightsOnDisk& disk, std::byte* values)
    : program_(std::move(program)),
      tail_(program_),
      workers_(threads, scratch_for(program_, tail_, max_rows)),
      weights_(program_.matrices, workers_, disk),
      interpreter_(program_, weights_, workers_, max_rows, values),
      buffers_(program_) {
    if (program_.head != kNoMatrix) head_ = std::make_unique<OutputHead>(weights_[program_.head], workers_);
    program_.matrices.clear();  // closes the files
}

size_t CpuPartition::bytes_for(const Program& program, int max_rows, int threads, const WeightsOnDisk& disk) {
    const ScratchBytes scratch = scratch_for(program, Tail(program), max_rows);
    const size_t head = program.head == kNoMatrix ? 0 : OutputHead::bytes_for(program.matrices[program.head]);
    return Weights::bytes_for(program.matrices, disk) + Interpreter::value_bytes(program, max_rows) + head +
           scratch.per_thread * threads + scratch.shared;
}

std::unique_ptr<Stage> CpuPartition::make_stage(std::span<const Op> ops) {
    return std::make_unique<OpRange>(*this, ops);
}

std::unique_ptr<Stage> CpuPartition::make_trunk_stage() {
    return std::make_unique<Trunk>(*this);
}

void CpuPartition::run(std::span<const Op> ops, const PassPlan& pass) {
    if (std::exchange(pass_, &pass) != &pass) interpreter_.begin_pass();
    interpreter_.run(ops, {&buffers_, pass.sequences, pass.first_rows, pass.rows, tokens_});
}

// A row that leaves early is judged by the values that it has then. Its sequence's last row always goes on, and attends
// to the keys and values that it stored.
void CpuPartition::run_trunk(const PassPlan& trunk) {
    const PassPlan used = used_rows(trunk);
    const auto copy_row = [&](ValueId id, int from, int to) {
        if (from != to) std::ranges::copy(row_of(id, from), value(id)[to]);
    };
    output_.not_finite.assign(trunk.size(), false);
    if (used.size() == trunk.size()) {
        run(program_.ops, trunk);
    } else {
        run(std::span(program_.ops).first(tail_.first), trunk);
        run(tail_.every_row, trunk);
        for (const ValueId id : tail_.inputs) {
            for (int row = 0; row < trunk.size(); ++row) {
                if (!is_finite(row_of(id, row))) output_.not_finite[row] = true;
            }
            for (int row = 0; row < used.size(); ++row) copy_row(id, used.rows[row].trunk_row, row);
        }
        run(tail_.ops, used);
        for (int row = used.size() - 1; row >= 0; --row) copy_row(program_.hidden, row, used.rows[row].trunk_row);
    }
    for (const Row& row : used.rows)
        output_.not_finite[row.trunk_row] = !is_finite(row_of(program_.hidden, row.trunk_row));
    pass_ = nullptr;
}

void CpuPartition::begin(const StepPlan& plan) {
    buffers_.copy_pages(plan.page_copies);
    pass_ = nullptr;
    tokens_ = plan.tokens;
    output_.samples.resize(plan.samples());
    if (!program_.draft) return;
    const DraftHead& head = *program_.draft;
    for (size_t row = 0; row < plan.carries.size(); ++row) {
        const auto [pool, id] = plan.carries[row];
        std::copy_n(buffers_.at(pool, id) + head.carry.in(pool), program_.width(head.hidden), value(head.hidden)[row]);
    }
}

void CpuPartition::sample(const PassPlan& pass) {
    const Prefaulter::Pause pause = buffers_.pause_preparing();
    const Rows hidden = value(program_.hidden_of(pass.is_draft()));
    const std::span results = std::span(output_.samples).subspan(pass.first_sample);
    requests_.clear();
    for (const Sample& sample : pass.samples) {
        const std::span latest = std::span(tokens_).first(sample.end_latest).subspan(sample.first_latest);
        requests_.push_back({hidden[sample.row], {sample.request, latest}, &results[requests_.size()]});
    }
    if (!pass.is_draft()) return head_->choose(requests_);
    head_->guess(requests_);
    for (size_t i = 0; i < pass.samples.size(); ++i) {
        if (!results[i].failed) tokens_[pass.samples[i].end_latest] = results[i].choice.token;
    }
}

const StepOutput& CpuPartition::finish(const StepPlan& plan) {
    output_.hidden.clear();
    for (const auto [first, count] : plan.hidden_rows) {
        for (int row = first; row < first + count; ++row) {
            std::ranges::copy(row_of(program_.hidden, row), std::back_inserter(output_.hidden));
        }
    }
    return output_;
}

}  // namespace reprise::cpu
