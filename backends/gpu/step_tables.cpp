#include "backends/gpu/step_tables.h"

#include <algorithm>
#include <bit>

namespace reprise::gpu {
namespace {

constexpr int kFirstLogitsPass = kTrunkPass + 1 + kMaxDrafts;

int count(const auto& items) {
    return static_cast<int>(items.size());
}

CopyInfo copy_of(Address from, Address to, size_t bytes) {
    return {from, to, static_cast<int>(bytes / 16)};
}

Pass pass_of(const std::vector<CopyInfo>& copies, StepInputs& inputs) {
    return {.copies = inputs.put(copies), .copy_count = count(copies)};
}

}  // namespace

StepTables::StepTables(const LoadedProgram& model, Device& device, DeviceBuffers& buffers, Sampler& sampler,
                       TrimmedHead* trimmed_head, int half)
    : model_(model),
      device_(device),
      buffers_(buffers),
      sampler_(sampler),
      trimmed_head_(trimmed_head),
      half_(half),
      not_finite_(device.allocate(sizeof(int) * model.limits.rows, Place::kHost)) {}

// The last tile of each pass may be partly filled.
size_t StepTables::pass_bytes(StepLimits limits) {
    return aligned(sizeof(Pass) * (kFirstLogitsPass + limits.samples() / limits.tile_rows + 1 + kMaxDrafts));
}

void StepTables::describe(const StepPlan& plan, StepInputs& inputs) {
    std::fill_n(not_finite_->host, sizeof(int) * plan.trunk.size(), std::byte{0});
    tokens_ = inputs.put(plan.tokens);
    std::vector<Address> pages;
    pages.reserve(plan.trunk.sequences.size());
    for (const SequenceStep& sequence : plan.trunk.sequences) {
        pages.push_back(inputs.put(buffers_.addresses(Pool::kPage, sequence.pages)));
    }
    trunk_rows_.clear();
    for (const Row& row : plan.trunk.rows) {
        trunk_rows_.push_back({.token = token_of(row.trunk_row),
                               .pages = pages[row.sequence],
                               .vector = row.vector.empty() ? 0 : inputs.put(row.vector),
                               .position = row.position,
                               .rope_position = row.rope_position});
    }
    passes_.assign(kFirstLogitsPass, {});
    tiles_.assign(1 + plan.drafts.size(), {});
    passes_[kFirstCopiesPass] = first_copies(plan, inputs);
    list_extra_tokens(plan, inputs);
    for (const PassPlan& pass : plan.drafts) add_pass(pass, inputs);
    add_pass(plan.trunk, inputs);
    passes_[kLastCopiesPass] = last_copies(plan, inputs);
}

Pass StepTables::first_copies(const StepPlan& plan, StepInputs& inputs) {
    const Program& program = model_.program;
    std::vector<CopyInfo> copies;
    for (const auto [from, to] : plan.page_copies) {
        copies.push_back(
            copy_of(buffers_.address(Pool::kPage, from), buffers_.address(Pool::kPage, to), program.sizes.page));
    }
    for (const auto [row, sample] : plan.feeds) {
        copies.push_back({model_.workspace.sampled(result_of(1 - half_, sample)), token_of(row)});
    }
    for (int row = 0; program.draft && row < count(plan.carries); ++row) {
        const DraftHead& head = *program.draft;
        const auto [pool, id] = plan.carries[row];
        const Address from = id == kNoBuffer ? 0 : buffers_.address(pool, id) + sizeof(float) * head.carry.in(pool);
        copies.push_back(copy_of(from, model_.workspace.value(head.hidden, row), row_bytes(head.hidden)));
    }
    return pass_of(copies, inputs);
}

Pass StepTables::last_copies(const StepPlan& plan, StepInputs& inputs) {
    const ValueId hidden = model_.program.hidden;
    std::vector<CopyInfo> copies;
    hidden_bytes_ = 0;
    for (const auto [first, rows] : plan.hidden_rows) {
        copies.push_back(copy_of(model_.workspace.value(hidden, first), hidden_bytes_, rows * row_bytes(hidden)));
        hidden_bytes_ += rows * row_bytes(hidden);
    }
    if (hidden_bytes_ > (hidden_ ? hidden_->bytes : 0)) {
        hidden_ = device_.allocate(std::bit_ceil(hidden_bytes_), Place::kHost);
    }
    for (CopyInfo& copy : copies) copy.to += hidden_->address;
    return pass_of(copies, inputs);
}

// One sequence that needs the whole head has it read, and then it is there for all.
void StepTables::list_extra_tokens(const StepPlan& plan, StepInputs& inputs) {
    extra_tokens_.clear();
    if (trimmed_head_ == nullptr || plan.drafts.empty()) return;
    for (const Row& row : plan.drafts.front().rows) {
        const SequenceStep& sequence = plan.trunk.sequences[plan.trunk.rows[row.trunk_row].sequence];
        const std::optional<std::vector<Token>> tokens = trimmed_head_->extra_tokens(sequence.tokens);
        if (!tokens) return extra_tokens_.clear();
        extra_tokens_.push_back({inputs.put(*tokens), count(*tokens)});
    }
}

void StepTables::add_pass(const PassPlan& pass, StepInputs& inputs) {
    std::vector<RowInfo> rows;
    rows.reserve(pass.rows.size());
    for (const Row& row : pass.rows) rows.emplace_back(trunk_rows_[row.trunk_row]).sequence = row.sequence;
    const AttentionPlan attention = model_.attention.plan(rows);
    passes_[kTrunkPass + pass.depth] = {.rows = inputs.put(rows),
                                        .sequences = inputs.put(describe_sequences(pass, inputs)),
                                        .failures = not_finite_->address,
                                        .spans = inputs.put(attention.spans),
                                        .merges = inputs.put(attention.merges),
                                        .span_count = count(attention.spans),
                                        .merge_count = count(attention.merges),
                                        .row_count = pass.size(),
                                        .sequence_count = count(pass.sequences)};
    add_logits(pass, inputs);
}

std::vector<SequenceInfo> StepTables::describe_sequences(const PassPlan& pass, StepInputs& inputs) {
    std::vector<SequenceInfo> sequences;
    std::vector<SaveInfo> saves;
    for (const SequenceStep& sequence : pass.sequences) {
        const int replayed = count(sequence.replay);
        saves.clear();
        for (const auto [position, state] : sequence.saves) {
            saves.push_back({buffers_.address(Pool::kState, state), position - sequence.position + replayed});
        }
        sequences.push_back({.state = buffers_.address(Pool::kState, sequence.state),
                             .replay = inputs.put(buffers_.addresses(Pool::kRecord, sequence.replay)),
                             .records = inputs.put(buffers_.addresses(Pool::kRecord, sequence.records)),
                             .saves = inputs.put(saves),
                             .first_row = pass.first_rows[sequences.size()],
                             .rows = sequence.rows,
                             .replayed = replayed,
                             .logged = count(sequence.records),
                             .save_count = count(saves)});
    }
    return sequences;
}

// A tile's pass first gathers its rows' hidden vectors as the head's input.
void StepTables::add_logits(const PassPlan& pass, StepInputs& inputs) {
    const Workspace& workspace = model_.workspace;
    const ValueId hidden = model_.program.hidden_of(pass.is_draft());
    const int tile_rows = model_.limits.tile_rows;
    const bool trimmed = pass.is_draft() && !extra_tokens_.empty();
    for (int first = 0; first < count(pass.samples); first += tile_rows) {
        const int rows = std::min(tile_rows, count(pass.samples) - first);
        const int first_result = result_of(half_, pass.first_sample + first);
        std::vector<CopyInfo> copies;
        std::vector<SampleJob> jobs;
        for (int i = 0; i < rows; ++i) {
            const Sample& sample = pass.samples[first + i];
            copies.push_back(copy_of(workspace.value(hidden, sample.row),
                                     workspace.head_input() + i * row_bytes(hidden), row_bytes(hidden)));
            jobs.push_back({sample.request, token_of(sample.first_latest), sample.end_latest - sample.first_latest,
                            pass.is_draft() ? token_of(sample.end_latest) : workspace.sampled(first_result + i)});
        }
        tiles_[pass.depth].push_back({count(passes_), rows, trimmed});
        Pass& tile = passes_.emplace_back(pass_of(copies, inputs));
        tile.samples = sampler_.describe(jobs, first_result, inputs);
        if (trimmed) tile.rows = inputs.put(std::span(extra_tokens_).subspan(first, rows));
        tile.row_count = rows;
    }
}

void StepTables::read(const StepPlan& plan, StepOutput& output) const {
    output.samples.resize(plan.samples());
    for (int i = 0; i < plan.samples(); ++i) {
        output.samples[i].failed = !sampler_.read(result_of(half_, i), output.samples[i].choice);
    }
    const auto* not_finite = reinterpret_cast<const int*>(not_finite_->host);
    output.not_finite.assign(not_finite, not_finite + plan.trunk.size());
    output.hidden.resize(hidden_bytes_ / sizeof(float));
    if (hidden_bytes_ > 0) std::memcpy(output.hidden.data(), hidden_->host, hidden_bytes_);
}

}  // namespace reprise::gpu
