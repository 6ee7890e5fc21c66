#include "backends/gpu/step_plan.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "backends/step_rules.h"

namespace reprise::gpu {
namespace {

// The slots are: the first copies, the model, each depth of drafts, and then tiles of logits.
constexpr int kFirstDraftSlot = kModelSlot + 1;
constexpr int kFirstLogitsSlot = kFirstDraftSlot + kMaxDrafts;

int vectors_in(size_t bytes) {
    return static_cast<int>(bytes / 16);
}

template <class Range>
int count(const Range& items) {
    return static_cast<int>(items.size());
}

}  // namespace

size_t StepPlan::pass_bytes(StepLimits limits) {
    return aligned(sizeof(Pass) * (kFirstLogitsSlot + kMaxDrafts + 1 + limits.results() / limits.tile_rows));
}

void StepPlan::describe(const Step& step, const StepPlan& previous, StepInputs& inputs) {
    passes_.assign(kFirstLogitsSlot, {});
    order_.clear();
    results_.clear();
    requests_.clear();
    first_copies_.clear();
    for (const auto [from, to] : step.page_copies) {
        first_copies_.push_back({context_.pools.address(Pool::kPage, from), context_.pools.address(Pool::kPage, to),
                                 vectors_in(context_.model.program.sizes.page)});
    }
    lay_out_rows(step, previous, inputs);
    if (context_.model.program.draft) add_drafts(step, *context_.model.program.draft, inputs);
    add_model(step, inputs);
    add_outputs(step, inputs);
    if (!first_copies_.empty()) {
        passes_[0] = {.copies = inputs.put(first_copies_), .copy_count = count(first_copies_)};
        order_.insert(order_.begin(), {PassKind::kCopies, 0, 1});
    }
}

void StepPlan::add_pass(PassKind kind, int slot, const Pass& pass) {
    passes_.resize(std::max(count(passes_), slot + 1));
    passes_[slot] = pass;
    order_.push_back({kind, slot, static_cast<int>(std::bit_ceil(static_cast<unsigned>(pass.row_count)))});
}

void StepPlan::lay_out_rows(const Step& step, const StepPlan& previous, StepInputs& inputs) {
    entries_.clear();
    tokens_.clear();
    for (const SequenceStep& sequence : step.sequences) {
        Entry& entry = entries_.emplace_back();
        entry.first_row = count(tokens_);
        entry.rows = sequence.rows;
        entry.outputs = sequence.outputs;
        entry.has_drafts = sequence.outputs > 1 && !given_after(sequence, sequence.rows - 2);
        entry.pages = inputs.put(context_.pools.addresses(Pool::kPage, sequence.pages));
        for (int row = 0; row < sequence.rows; ++row) tokens_.push_back(token_at(sequence, sequence.position + row));
        if (sequence.feed_from >= 0) {
            tokens_[entry.first_row] = previous.entries_.at(sequence.feed_from).last.value_or(0);
        }
    }
    if (count(tokens_) > context_.limits.rows) throw std::logic_error("a step has more rows than the backend takes");
    std::fill_n(failures_.memory->host + failures_.offset, sizeof(int) * tokens_.size(), std::byte{0});
    device_tokens_ = inputs.put(tokens_);

    // What the step before has still to sample is passed on by the device.
    for (size_t i = 0; i < entries_.size(); ++i) {
        if (step.sequences[i].feed_from < 0) continue;
        const Entry& source = previous.entries_[step.sequences[i].feed_from];
        if (source.last || source.outputs == 0) continue;
        if (source.has_drafts) throw std::logic_error("an unfinished step with drafts cannot feed the next");
        const int result = previous.first_result_ + source.first_output + source.outputs - 1;
        first_copies_.push_back({context_.model.workspace.sampled(result), token_address(entries_[i].first_row)});
    }
}

SampleRequest& StepPlan::request(const SequenceStep& step, const Entry& entry, int row, Result result) {
    results_.push_back(result);
    return requests_.emplace_back(SampleRequest{.params = step.sampling,
                                                .earlier = step.tokens.first(step.position),
                                                .latest = token_address(entry.first_row),
                                                .latest_count = row + 1,
                                                .prompt_length = step.prompt_length});
}

// The input that a ShiftOp saw just before a sequence's rows.
Address StepPlan::carried(const SequenceStep& step, RecurrentSlice slice) const {
    if (!step.replay.empty()) {
        return context_.pools.address(Pool::kRecord, step.replay.back()) + sizeof(float) * slice.record;
    }
    return step.state == kNoBuffer ? 0 : context_.pools.address(Pool::kState, step.state) + sizeof(float) * slice.state;
}

// The deepest come first, so that each sequence keeps its row from depth to depth.
void StepPlan::add_drafts(const Step& step, const DraftHead& head, StepInputs& inputs) {
    const Workspace& workspace = context_.model.workspace;
    const auto depth_of = [&](int i) { return step.sequences[i].head_drafts; };
    std::vector<int> drafting;
    for (int i = 0; i < count(entries_); ++i) {
        if (depth_of(i) > 0) drafting.push_back(i);
    }
    std::ranges::sort(drafting, std::greater(), depth_of);
    for (int i = 0; i < count(drafting); ++i) {
        first_copies_.push_back({carried(step.sequences[drafting[i]], head.carry), workspace.value(head.hidden, i),
                                 vectors_in(sizeof(float) * workspace.width(head.hidden))});
    }
    for (int depth = 0; !drafting.empty(); ++depth) {
        const size_t first = results_.size();
        std::vector<RowInfo> rows;
        for (const int i : drafting) {
            const int row = entries_[i].first_row + depth;
            const Result result{row + 1, workspace.value(head.hidden, count(rows))};
            request(step.sequences[i], entries_[i], depth, result).token_out = token_address(row + 1);
            rows.push_back({token_address(row), entries_[i].pages, step.sequences[i].position + depth, count(rows)});
        }
        add_pass(PassKind::kDraft, kFirstDraftSlot + depth, {.rows = inputs.put(rows), .row_count = count(rows)});
        add_logits(first, inputs);
        std::erase_if(drafting, [&](int i) { return depth_of(i) == depth + 1; });
    }
}

void StepPlan::add_model(const Step& step, StepInputs& inputs) {
    BufferPools& pools = context_.pools;
    std::vector<RowInfo> rows;
    std::vector<SequenceInfo> sequences;
    std::vector<SaveInfo> saves;
    for (const SequenceStep& sequence : step.sequences) {
        const int index = count(sequences);
        const int replayed = count(sequence.replay);
        saves.clear();
        for (const auto [position, state] : sequence.saves) {
            saves.push_back({pools.address(Pool::kState, state), position - sequence.position + replayed});
        }
        sequences.push_back({.state = pools.address(Pool::kState, sequence.state),
                             .replay = inputs.put(pools.addresses(Pool::kRecord, sequence.replay)),
                             .records = inputs.put(pools.addresses(Pool::kRecord, sequence.records)),
                             .saves = inputs.put(saves),
                             .first_row = count(rows),
                             .rows = sequence.rows,
                             .replayed = replayed,
                             .logged = count(sequence.records),
                             .save_count = count(saves)});
        for (int row = 0; row < sequence.rows; ++row) {
            rows.push_back({token_address(count(rows)), entries_[index].pages, sequence.position + row, index});
        }
    }
    add_pass(PassKind::kModel, kModelSlot,
             {.rows = inputs.put(rows),
              .sequences = inputs.put(sequences),
              .failures = failures_.address(),
              .row_count = count(rows),
              .sequence_count = count(sequences)});
}

void StepPlan::add_outputs(const Step& step, StepInputs& inputs) {
    const Workspace& workspace = context_.model.workspace;
    const size_t first = results_.size();
    for (int i = 0; i < count(entries_); ++i) {
        const SequenceStep& sequence = step.sequences[i];
        Entry& entry = entries_[i];
        entry.first_output = count(results_);
        for (int output = 0; output < sequence.outputs; ++output) {
            const int row = sequence.rows - sequence.outputs + output;
            const Address token = workspace.sampled(first_result_ + count(results_));
            const Address hidden = workspace.value(context_.model.program.hidden, entry.first_row + row);
            SampleRequest& sampled = request(sequence, entry, row, {-1, hidden});
            sampled.token_out = token;
            sampled.given = given_after(sequence, row);
            sampled.logprobs = sequence.sampling->logprobs;
            if (!sequence.masks.empty()) sampled.mask = sequence.masks[output];
        }
    }
    add_logits(first, inputs);
}

void StepPlan::add_logits(size_t first, StepInputs& inputs) {
    const Resident& model = context_.model;
    const size_t row_bytes = sizeof(float) * model.workspace.width(model.program.hidden);
    const size_t tile_rows = context_.limits.tile_rows;
    for (; first < results_.size(); first += tile_rows) {
        const auto tile = std::span(requests_).subspan(first, std::min(tile_rows, results_.size() - first));
        std::vector<CopyInfo> copies(tile.size());
        for (size_t i = 0; i < tile.size(); ++i) {
            copies[i] = {results_[first + i].hidden, model.workspace.head_input() + i * row_bytes,
                         vectors_in(row_bytes)};
        }
        add_pass(PassKind::kLogits, count(passes_),
                 {.copies = inputs.put(copies),
                  .samples = context_.sampler.describe(tile, first_result_ + static_cast<int>(first), inputs),
                  .row_count = count(tile),
                  .copy_count = count(tile)});
    }
}

void StepPlan::collect(std::span<SequenceResult> results) {
    const auto read = [&](int index, TokenChoice& choice) {
        return context_.sampler.read(first_result_ + index, choice);
    };
    for (int i = 0; i < count(results_) && results_[i].drafted_row >= 0; ++i) {
        TokenChoice guess;
        // A failed guess left some valid token in its row, and nothing sampled may pass for that one.
        tokens_[results_[i].drafted_row] = read(i, guess) ? guess.token : -1;
    }
    const auto* failures = reinterpret_cast<const int*>(failures_.memory->host + failures_.offset);
    for (size_t i = 0; i < entries_.size(); ++i) {
        Entry& entry = entries_[i];
        std::vector<TokenChoice>& choices = results[i].choices;
        choices.resize(entry.outputs);
        int first_failure = entry.outputs;
        for (int output = entry.outputs - 1; output >= 0; --output) {
            if (!read(entry.first_output + output, choices[output])) first_failure = output;
        }
        const int kept =
            entry.rows - drop_after_wrong_draft(std::span(tokens_).first(entry.first_row + entry.rows), choices);
        results[i].failed = first_failure < count(choices) ||
                            std::ranges::any_of(std::span(failures + entry.first_row, kept), std::identity());
        entry.last = choices.empty() || results[i].failed ? 0 : choices.back().token;
    }
}

}  // namespace reprise::gpu
