#include "backends/gpu/corrections.h"

#include <algorithm>
#include <cstddef>

namespace reprise::gpu {

// So a tile that is moved back loses at most its last segment.
static_assert(kMaxDrafts < kPageTokens);

void Corrections::begin(const StepPlan& plan) {
    plan_ = &plan;
    deductions_.assign(plan.fed_drafts.size(), {});
    selections_.assign(plan.fed_drafts.size(), {});
}

void Corrections::deduct(int sequence, Address target, int spared, int most) {
    if (spared < plan_->fed_drafts[sequence]) deductions_[sequence].push_back({target, spared, most});
}

void Corrections::add_pass(const PassPlan& pass, const Pass& tables, const AttentionPlan& attention,
                           const AttentionPlanner& planner) {
    if (std::ranges::all_of(plan_->feeds, [](const StepPlan::Feed& feed) { return feed.drafts == 0; })) return;
    const auto sequence_of = [&](int row) { return plan_->trunk.rows[pass.rows[row].trunk_row].sequence; };
    for (int row = 0; row < pass.size(); ++row) {
        const Address info = tables.rows + sizeof(RowInfo) * row;
        deduct(sequence_of(row), info + offsetof(RowInfo, position));
        deduct(sequence_of(row), info + offsetof(RowInfo, rope_position));
    }
    for (size_t i = 0; i < pass.sequences.size(); ++i) {
        if (pass.sequences[i].replay.empty()) continue;
        deduct(sequence_of(pass.first_rows[i]),
               tables.sequences + sizeof(SequenceInfo) * i + offsetof(SequenceInfo, replayed));
    }

    // A span that loses its only segment stays where it has one, and its sums are left out of the merge.
    std::vector<int> spared_by_merge(pass.size(), kMaxDrafts);
    for (size_t i = 0; i < attention.spans.size(); ++i) {
        const Span& span = attention.spans[i];
        const Address info = tables.spans + sizeof(Span) * i;
        const int sequence = sequence_of(span.first_row);
        const int last = span.position + span.rows - 1;
        const int spared = last - planner.first_position_of(span.end_segment - 1);
        deduct(sequence, info + offsetof(Span, position), 0, last - planner.first_position_of(span.first_segment));
        if (span.end_segment - span.first_segment > 1) {
            deduct(sequence, info + offsetof(Span, end_segment), spared, 1);
        } else if (spared < kMaxDrafts) {
            std::fill_n(spared_by_merge.begin() + span.first_row, span.rows, spared);
        }
    }
    for (size_t i = 0; i < attention.merges.size(); ++i) {
        const int row = attention.merges[i].row;
        const Address info = tables.merges + sizeof(Merge) * i;
        deduct(sequence_of(row), info + offsetof(Merge, position));
        deduct(sequence_of(row), info + offsetof(Merge, parts), spared_by_merge[row], 1);
    }
}

void Corrections::describe(int sequence, FeedInfo& feed, StepInputs& inputs) const {
    feed.deductions = inputs.put(deductions_[sequence]);
    feed.selections = inputs.put(selections_[sequence]);
    feed.deduction_count = static_cast<int>(deductions_[sequence].size());
    feed.selection_count = static_cast<int>(selections_[sequence].size());
}

}  // namespace reprise::gpu
