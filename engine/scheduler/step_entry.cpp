#include "engine/scheduler/step_entry.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

static_assert(kFoldInterval >= 1 && kFoldInterval <= kTailTokens);

// A reply's states are written at uneven distances, so its grid aims short.
constexpr int kReplyGridSlack = kFoldInterval + kMaxDrafts;

bool take_until(std::vector<Buffer>& buffers, int count, Pool pool, Cache& cache) {
    while (std::ssize(buffers) < count) {
        Buffer buffer = cache.take(pool);
        if (!buffer) return false;
        buffers.push_back(std::move(buffer));
    }
    return true;
}

}  // namespace

std::optional<StepEntry> StepEntry::plan(const RowShare& share, Cache& cache) {
    for (const bool generous : {true, false}) {
        StepEntry entry(generous ? share : RowShare{share.sequence, share.rows - share.draft.depth});
        if (entry.take_buffers(cache, generous)) return entry;
    }
    return std::nullopt;
}

std::optional<StepEntry> StepEntry::plan_next(int index, Cache& cache) {
    const Checkpoint& current = sequence().slot.progress.checkpoint;
    if (fold_) {
        still_read_ = current.log;
        if (current.state.id() != fold_->state.id()) still_read_.push_back(current.state);
    }
    advance(1, cache);
    StepEntry next(share_);
    next.feed_from_ = index;
    next.tentative_ = sequence().mask_worker != nullptr;
    ++next.length_;
    if (!next.take_buffers(cache, true)) return std::nullopt;
    return next;
}

bool StepEntry::take_buffers(Cache& cache, bool generous) {
    if (!take_pages(cache) || !take_recurrence(cache, generous)) return false;
    take_checkpoints(cache);
    return true;
}

bool StepEntry::take_pages(Cache& cache) {
    if (cache.sizes().page == 0) return true;
    Slot& slot = sequence().slot;
    if (slot.borrows_page) {
        copied_page_ = cache.take(Pool::kPage);
        if (!copied_page_) return false;
    }
    return take_until(slot.progress.pages, pages_for(end()), Pool::kPage, cache);
}

// Where the state is best written, if at all. The rows after that are logged.
std::optional<int> StepEntry::best_fold() const {
    const Slot& slot = sequence().slot;
    const Checkpoint& current = slot.progress.checkpoint;
    if (sequence().reading()) {
        if (current.position >= slot.placement.anchor()) return std::nullopt;
        return std::clamp(slot.placement.anchor(), position_, end());
    }
    // The state holds only rows that are certain, so there is never anything to roll back.
    if (end() - current.position >= kFoldInterval) return position_ + (tentative_ ? 0 : 1);
    return std::nullopt;
}

bool StepEntry::take_recurrence(Cache& cache, bool logged) {
    if (cache.sizes().state == 0) return true;
    const Slot& slot = sequence().slot;
    const std::optional<int> fold = logged ? best_fold() : end();
    if (fold) {
        const Buffer& state = slot.progress.checkpoint.state;
        fold_ = {*fold, state.unique() ? state : cache.take(Pool::kState)};
        if (!fold_->state) return false;
    }
    const int first_logged = !fold || (logged && slot.tail) ? position_ : *fold;
    return take_until(records_, end() - first_logged, Pool::kRecord, cache);
}

void StepEntry::take_checkpoints(Cache& cache) {
    if (!fold_) return;
    const Slot& slot = sequence().slot;
    int last = slot.last_checkpoint;
    for (const auto [position, kind] : slot.placement.between(position_, std::max(position_, fold_->position - 1))) {
        if (Buffer state = cache.take_checkpoint(kind, position - last)) {
            checkpoints_.push_back({{position, std::move(state)}, kind});
            last = position;
        }
    }
}

SequenceStep StepEntry::describe(std::vector<PageCopy>& page_copies) {
    Sequence& owner = sequence();
    auto& [current, pages] = owner.slot.progress;
    if (copied_page_) {
        Buffer& page = pages[position_ / kPageTokens];
        page_copies.push_back({page.id(), copied_page_.id()});
        std::swap(page, copied_page_);
        owner.slot.borrows_page = false;
    }
    const Draft& draft = share_.draft;
    const int outputs = std::clamp(end() - length_ + 1 + owner.unscored, 0, share_.rows);
    describe_masks(outputs);
    for (const Token token : copied_tokens(draft, owner.tokens)) owner.tokens.push_back(token);

    for (const Saved& saved : checkpoints_) saves_.push_back({saved.checkpoint.position, saved.checkpoint.state.id()});
    if (fold_) saves_.push_back({fold_->position, fold_->state.id()});
    ids_.reserve(current.log.size() + records_.size() + pages.size());  // so that the spans stay valid
    const auto ids = [&](std::span<const Buffer> buffers) {
        for (const Buffer& buffer : buffers) ids_.push_back(buffer.id());
        return std::span<const BufferId>(ids_).last(buffers.size());
    };
    return {
        .tokens = owner.tokens,
        .prompt_length = owner.prompt_length,
        .position = position_,
        .rows = share_.rows,
        .head_drafts = draft.from_head ? draft.depth : 0,
        .feed_from = feed_from_,
        .state = current.state.id(),
        .replay = ids(current.log),
        .records = ids(records_),
        .saves = saves_,
        .pages = ids(std::span(pages).first(std::min<size_t>(pages.size(), pages_for(end())))),
        .outputs = outputs,
        .sampling = &owner.request.sampling,
        .masks = masks_,
    };
}

// Rows past the known masks take the last of them as a guess.
void StepEntry::describe_masks(int outputs) {
    const std::vector<Mask>& known = sequence().known.masks;
    for (int next = end() - outputs + 1; next <= end() && !known.empty(); ++next) {
        const Mask mask = next < length_ ? nullptr : known[std::min<size_t>(next - length_, known.size() - 1)];
        masks_.push_back(mask ? mask->data() : nullptr);
    }
}

void StepEntry::commit(int rows, Cache& cache) {
    // Once the next step is planned, the sequence's state may be being overwritten, and must not be stored.
    if (advanced_) return;
    const bool was_reading = sequence().reading();
    advance(rows, cache);
    store_checkpoints(cache, was_reading);
}

void StepEntry::advance(int rows, const Cache& cache) {
    advanced_ = true;
    if (cache.sizes().state > 0) {
        advance_recurrence(rows);
    } else {
        sequence().slot.progress.checkpoint.position += rows;
    }
}

void StepEntry::advance_recurrence(int rows) {
    Slot& slot = sequence().slot;
    Checkpoint& current = slot.progress.checkpoint;
    const int first_logged = end() - static_cast<int>(records_.size());
    records_.resize(position_ + rows - first_logged);
    if (fold_) current = std::move(*fold_);
    current.log.insert(current.log.end(), records_.begin() + (current.end() - first_logged), records_.end());

    if (first_logged > position_) slot.tail.reset();
    if (slot.tail) slot.tail->extend(records_, current);
}

void StepEntry::store_checkpoints(Cache& cache, bool was_reading) {
    Slot& slot = sequence().slot;
    const Checkpoint& current = slot.progress.checkpoint;
    const auto store = [&](const Checkpoint& checkpoint, CheckpointKind kind) {
        cache.store(sequence().key(), slot.progress.pages, checkpoint, kind);
        slot.last_checkpoint = checkpoint.position;
    };

    for (const Saved& saved : checkpoints_) store(saved.checkpoint, saved.kind);
    if (!was_reading) {
        if (current.state && current.position - slot.last_checkpoint >= cache.grid_tokens() - kReplyGridSlack) {
            store({current.position, current.state}, CheckpointKind::kGrid);
        }
    } else if (!sequence().reading() || cache.sizes().state == 0) {
        store(current, CheckpointKind::kPromptEnd);
    } else if (fold_) {
        // A checkpoint at the end of the chunk is the sequence's own state.
        for (const auto planned : slot.placement.between(current.position - 1, current.position)) {
            store(current, planned.kind);
        }
    }
}

}  // namespace reprise
