#include "engine/scheduler/step_description.h"

#include <algorithm>

namespace reprise {
namespace {

// One for each output. Those of prompt tokens are null, and those past the known masks take the last as a guess.
std::vector<const uint32_t*> masks_of(const StepEntry& entry, int outputs) {
    const std::vector<Mask>& known = entry.sequence().known.masks;
    std::vector<const uint32_t*> masks;
    for (int next = entry.end() - outputs + 1; next <= entry.end() && !known.empty(); ++next) {
        const Mask mask =
            next < entry.length ? nullptr : known[std::min<size_t>(next - entry.length, known.size() - 1)];
        masks.push_back(mask ? mask->data() : nullptr);
    }
    return masks;
}

}  // namespace

StepDescription::StepDescription(std::span<const StepEntry> entries) : parts_(entries.size()) {
    sequences_.reserve(entries.size());
    for (size_t i = 0; i < entries.size(); ++i) sequences_.push_back(describe(entries[i], parts_[i]));
}

SequenceStep StepDescription::describe(const StepEntry& entry, Part& part) {
    Sequence& sequence = entry.sequence();
    const Draft& draft = entry.share.draft;
    part.tokens = &sequence.tokens;
    part.undrafted_length = sequence.tokens.size();
    for (const Token token : ngram_tokens(draft, sequence.tokens)) sequence.tokens.push_back(token);

    const int outputs = std::clamp(entry.end() - entry.length + 1 + sequence.unscored, 0, entry.share.rows);
    part.masks = masks_of(entry, outputs);

    for (const auto& [checkpoint, kind] : entry.checkpoints) {
        part.saves.push_back({checkpoint.position, checkpoint.state.id()});
    }
    if (entry.next_state) part.saves.push_back({entry.next_state->position, entry.next_state->state.id()});

    const auto& [current, pages] = sequence.slot.progress;
    part.ids.reserve(current.log.size() + entry.fed_records.size() + entry.records.size() +
                     pages.size());  // so that the spans stay valid
    const auto ids = [&](std::span<const Buffer> buffers) {
        for (const Buffer& buffer : buffers) part.ids.push_back(buffer.id());
        return std::span(part.ids).last(buffers.size());
    };
    const std::span page_ids = ids(std::span(pages).first(std::min<size_t>(pages.size(), pages_for(entry.end()))));
    if (entry.page_copy) {
        BufferId& borrowed = page_ids[entry.position / kPageTokens];
        page_copies_.push_back({borrowed, entry.page_copy.id()});
        borrowed = entry.page_copy.id();
    }
    ids(current.log);
    ids(entry.fed_records);
    const std::span replay = std::span(part.ids).subspan(page_ids.size());
    return {
        .tokens = sequence.tokens,
        .prompt_length = sequence.prompt_length,
        .position = entry.position,
        .rows = entry.share.rows,
        .head_drafts = draft.from_head ? draft.depth : 0,
        .feed_from = entry.feed_from,
        .state = current.state.id(),
        .replay = replay,
        .records = ids(entry.records),
        .saves = part.saves,
        .pages = page_ids,
        .outputs = outputs,
        .sampling = &sequence.sampling,
        .masks = part.masks,
    };
}

}  // namespace reprise
