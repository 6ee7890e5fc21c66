#include "backends/gpu/step_tables.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "sampling/noise.h"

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
    corrections_.begin(plan);
    put_tokens(plan, inputs);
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
    for (const PassPlan& pass : plan.drafts) add_pass(plan, pass, inputs);
    add_pass(plan, plan.trunk, inputs);
    passes_[kLastCopiesPass] = last_copies(plan, inputs);
    passes_[kFeedsPass] = feeds(plan, inputs);
}

// Before a sequence's rows there is room for the drafts that the step before may accept, since penalties count them.
void StepTables::put_tokens(const StepPlan& plan, StepInputs& inputs) {
    std::vector<Token> tokens;
    token_places_.clear();
    for (const Row& row : plan.trunk.rows) {
        if (row.trunk_row == plan.trunk.first_rows[row.sequence]) {
            tokens.resize(tokens.size() + plan.fed_drafts[row.sequence]);
        }
        token_places_.push_back(count(tokens));
        tokens.push_back(plan.tokens[row.trunk_row]);
    }
    tokens_ = inputs.put(tokens);
}

Pass StepTables::feeds(const StepPlan& plan, StepInputs& inputs) {
    std::vector<FeedInfo> infos;
    for (const auto [sequence, first_sample, first_draft, drafts] : plan.feeds) {
        infos.push_back({.drafted = model_.workspace.sampled(result_of(1 - half_, first_draft)),
                         .sampled = model_.workspace.sampled(result_of(1 - half_, first_sample)),
                         .tokens = token_of(plan.trunk.first_rows[sequence]) - sizeof(Token) * drafts,
                         .drafts = drafts});
        corrections_.describe(sequence, infos.back(), inputs);
    }
    return {.rows = inputs.put(infos), .row_count = count(infos)};
}

Pass StepTables::first_copies(const StepPlan& plan, StepInputs& inputs) {
    const Program& program = model_.program;
    std::vector<CopyInfo> copies;
    for (const auto [from, to] : plan.page_copies) {
        copies.push_back(
            copy_of(buffers_.address(Pool::kPage, from), buffers_.address(Pool::kPage, to), program.sizes.page));
    }
    if (!program.draft || plan.carries.empty()) return pass_of(copies, inputs);

    const DraftHead& head = *program.draft;
    const auto address_of = [&](StepPlan::Carry carry) -> Address {
        const auto [pool, id] = carry;
        return id == kNoBuffer ? 0 : buffers_.address(pool, id) + sizeof(float) * head.carry.in(pool);
    };
    for (int row = 0; row < count(plan.carries); ++row) {
        copies.push_back(
            copy_of(address_of(plan.carries[row]), model_.workspace.value(head.hidden, row), row_bytes(head.hidden)));
    }
    const Pass pass = pass_of(copies, inputs);
    Address copy = pass.copies + sizeof(CopyInfo) * plan.page_copies.size();
    for (const Row& row : plan.drafts.front().rows) {
        const int sequence = plan.trunk.rows[row.trunk_row].sequence;
        corrections_.select(sequence, copy + offsetof(CopyInfo, from), inputs, [&](int rejected) {
            return address_of(carry_of(plan.trunk.sequences[sequence], rejected));
        });
        copy += sizeof(CopyInfo);
    }
    return pass;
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

void StepTables::add_pass(const StepPlan& plan, const PassPlan& pass, StepInputs& inputs) {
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
    corrections_.add_pass(pass, passes_[kTrunkPass + pass.depth], attention, model_.attention);
    add_logits(plan, pass, inputs);
}

std::vector<SequenceInfo> StepTables::describe_sequences(const PassPlan& pass, StepInputs& inputs) {
    std::vector<SequenceInfo> sequences;
    std::vector<SaveInfo> saves;
    int steps = 0;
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
                             .save_count = count(saves),
                             .first_step = steps});
        steps += replayed + sequence.rows;
    }
    return sequences;
}

// A tile's pass first gathers its rows' hidden vectors as the head's input. The trunk's tiles also keep the head's
// drafts for the next step, in the first places of the sampled tokens.
void StepTables::add_logits(const StepPlan& plan, const PassPlan& pass, StepInputs& inputs) {
    const Workspace& workspace = model_.workspace;
    const ValueId hidden = model_.program.hidden_of(pass.is_draft());
    const int tile_rows = model_.limits.tile_rows;
    const bool trimmed = pass.is_draft() && !extra_tokens_.empty();
    const auto sequence_of = [&](const Sample& sample) { return plan.trunk.rows[sample.first_latest].sequence; };
    int kept_drafts = 0;
    for (int first = 0; first < count(pass.samples); first += tile_rows) {
        const int rows = std::min(tile_rows, count(pass.samples) - first);
        const int first_result = result_of(half_, pass.first_sample + first);
        std::vector<CopyInfo> copies;
        std::vector<SampleJob> jobs;
        for (int i = 0; i < rows; ++i) {
            const Sample& sample = pass.samples[first + i];
            copies.push_back(copy_of(workspace.value(hidden, sample.row),
                                     workspace.head_input() + i * row_bytes(hidden), row_bytes(hidden)));
            const SequenceStep& step = plan.trunk.sequences[sequence_of(sample)];
            const int rows_after = sample.first_latest + step.rows - sample.end_latest;
            if (!pass.is_draft() && rows_after > 0 && rows_after <= step.head_drafts) {
                copies.push_back({token_of(sample.end_latest), workspace.sampled(result_of(half_, kept_drafts++))});
            }
            const int fed = plan.fed_drafts[sequence_of(sample)];
            jobs.push_back({sample.request, token_of(sample.first_latest) - sizeof(Token) * fed,
                            fed + sample.end_latest - sample.first_latest,
                            pass.is_draft() ? token_of(sample.end_latest) : workspace.sampled(first_result + i)});
        }
        tiles_[pass.depth].push_back({count(passes_), rows, trimmed});
        Pass& tile = passes_.emplace_back(pass_of(copies, inputs));
        tile.samples = sampler_.describe(jobs, first_result, inputs);
        if (trimmed) tile.rows = inputs.put(std::span(extra_tokens_).subspan(first, rows));
        tile.row_count = rows;
        for (int i = 0; i < rows; ++i) {
            correct_noise(sequence_of(pass.samples[first + i]), jobs[i], tile.samples + sizeof(SampleInfo) * i, inputs);
        }
    }
}

void StepTables::correct_noise(int sequence, const SampleJob& job, Address info, StepInputs& inputs) {
    static_assert(offsetof(SampleInfo, noise_high) == offsetof(SampleInfo, noise_low) + sizeof(uint));
    const int position = count(job.earlier) + job.latest_count;
    corrections_.select(sequence, info + offsetof(SampleInfo, noise_low), inputs,
                        [&](int rejected) { return Noise(*job.params, position - rejected).key(); });
}

void StepTables::read(const StepPlan& plan, StepOutput& output) const {
    output.samples.resize(plan.samples());
    for (int i = 0; i < plan.samples(); ++i) {
        // Even a draft that failed has put its token in its row, and the next step may have gone on from there.
        const bool sound = sampler_.read(result_of(half_, i), output.samples[i].choice);
        output.samples[i].failed = !sound && i >= plan.trunk.first_sample;
    }
    const auto* not_finite = reinterpret_cast<const int*>(not_finite_->host);
    output.not_finite.assign(not_finite, not_finite + plan.trunk.size());
    output.hidden.resize(hidden_bytes_ / sizeof(float));
    if (hidden_bytes_ > 0) std::memcpy(output.hidden.data(), hidden_->host, hidden_bytes_);
}

}  // namespace reprise::gpu
