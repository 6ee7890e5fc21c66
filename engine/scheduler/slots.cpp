#include "engine/scheduler/slots.h"

#include <algorithm>
#include <tuple>

#include "engine/scheduler/masking.h"
#include "engine/scheduler/shared_prefix.h"
#include "engine/scheduler/step_entry.h"

namespace reprise {
namespace {

// The memory that the sequence has yet to take to finish its prefill and decode a few tokens.
size_t bytes_to_come(const Sequence& sequence, const BufferSizes& sizes) {
    const Progress& progress = sequence.slot.progress;
    const int pages = pages_for(sequence.length()) + 1 - static_cast<int>(progress.pages.size());
    return std::max(pages, 0) * sizes.page + (progress.checkpoint.state.unique() ? 0 : sizes.state) +
           kStateWriteInterval * sizes.record;
}

// The greatest gives way first. Among equals that is the last to start, so the first always makes progress.
auto dispensability(const Sequence& holder, bool turn_over) {
    return std::tuple(holder.owner->client().slots, holder.owner->slots, holder.standing == Standing::kFollowing,
                      turn_over ? holder.turn.work : 0, holder.turn.number);
}

void visit_buffers(const Progress& progress, const auto& action) {
    action(progress.checkpoint.state);
    std::ranges::for_each(progress.checkpoint.log, action);
    std::ranges::for_each(progress.pages, action);
}

void visit_buffers(const Slot& slot, const auto& action) {
    visit_buffers(slot.progress, action);
    if (!slot.load) return;
    visit_buffers(slot.load->progress, action);
    for (const TierJob::Transfer& transfer : slot.load->transfers) action(transfer.buffer);
}

}  // namespace

Slots::Slots(const Limits& limits, int turn_tokens, Cache& cache, SequenceCache& sequence_cache)
    : count_(limits.slots),
      cache_(cache),
      sequence_cache_(sequence_cache),
      parking_(cache, sequence_cache),
      queue_(limits.context, turn_tokens) {
    for (Sequences* list : {&running_, &following_, &paused_}) list->reserve(count_);
    victims_.reserve(count_);
}

bool Slots::is_ready(const Sequence& sequence) const {
    return sequence.standing == Standing::kRunning && !sequence.slot.load &&
           find_sequence(paused_, sequence.number) == nullptr;
}

std::vector<Sequence*> Slots::ready() const {
    std::vector<Sequence*> ready = running_;
    std::erase_if(ready, [&](const Sequence* sequence) { return !is_ready(*sequence); });
    return ready;
}

void Slots::remove(Sequence& sequence) {
    if (sequence.ending->keep_work && (sequence.standing == Standing::kRunning || sequence.parked())) {
        or_do_without([&] {
            if (sequence.parked()) sequence.unfold();
            sequence_cache_.keep_ended(sequence);
        });
    }
    parking_.unpark(sequence);
    if (sequence.standing == Standing::kRunning || sequence.standing == Standing::kFollowing) unseat(sequence);
    vacate(sequence);
    queue_.erase(sequence);
    cache_.count_request();
    for (const Sequence* other : running_) cache_.touch(other->key());
}

void Slots::note_reader(Sequence& sequence) {
    if (sequence.standing != Standing::kLagging || sequence.channel->backlogged()) return;
    sequence.standing = Standing::kWaiting;
    queue_.join(sequence, LineEnd::kBack);
}

void Slots::admit() {
    finish_loads();
    sequence_cache_.collect_jobs();
    paused_.clear();
    for (Sequence* sequence : running_) {
        if (sequence->channel->backlogged()) paused_.push_back(sequence);
    }
    start_followers();

    try {
        start_waiters();
    } catch (...) {
        queue_.restore_passed();
        throw;
    }
    queue_.restore_passed();
    parking_.trim();
}

// The most dispensable of the holders that `successor_of` finds a claim on.
Slots::Victim Slots::best_victim(bool loses_work, const auto& successor_of) const {
    const auto rank = [&](const Sequence* holder) {
        return dispensability(*holder, queue_.is_turn_over(*holder, loses_work));
    };
    Victim best;
    for (const Sequences* list : {&running_, &following_}) {
        for (Sequence* holder : *list) {
            const FairQueue::Successor found = successor_of(*holder);
            if (found.claim != Claim::kNone && (best.holder == nullptr || rank(holder) >= rank(best.holder)))
                best = {holder, found};
        }
    }
    return best;
}

// One that lacks memory displaces others only if that lets it start. Otherwise those behind it may go first.
void Slots::start_waiters() {
    for (bool tried_reserved = queue_.reserved() == nullptr;;) {
        const bool is_reserved = !tried_reserved && queue_.reserved() != nullptr;
        Sequence* next = is_reserved ? queue_.reserved() : queue_.next();
        if (next == nullptr) return;
        // One that goes first must not cost the reserved one its parked work.
        const Sequence* reserved = queue_.reserved();
        const bool may_try = reserved == nullptr || reserved == next || !reserved->parked() || !lacks_memory(*next);
        if (has_free_slot() && may_try && try_start(*next)) continue;
        if (!paused_.empty()) {
            set_aside(*paused_.back());
            continue;
        }
        tried_reserved = true;
        if (!has_free_slot() && !is_reserved) {
            // The slot may go to another than `next`: one that is only short of its own client's slots.
            const bool loses_work = bytes_with(*next) > parking_.room();
            const Victim victim =
                best_victim(loses_work, [&](const Sequence& holder) { return queue_.successor(holder, loses_work); });
            if (victim.holder == nullptr) return;
            next = victim.successor.sequence;
            if (!lacks_memory(*next)) {
                displace(victim);
                continue;
            }
        }

        // While writes are about to free memory, nothing starts that would make more of them.
        if ((has_free_slot() || lacks_memory(*next)) && sequence_cache_.await_required_writes()) return;
        queue_.reserve(*next);
        choose_victims(*next);
        const bool can_start = !victims_.empty() && fits_without_victims(*next);
        if (!(can_start ? start_in_place_of_victims(*next) : queue_.pass_over(*next->owner))) return;
    }
}

void Slots::finish_loads() {
    for (size_t i = running_.size(); i-- > 0;) {
        Sequence& sequence = *running_[i];
        if (!sequence.slot.load || !(sequence.slot.load->done || sequence.slot.load->overdue)) continue;
        starting_ = &sequence;
        if (sequence_cache_.finish_load(sequence)) {
            release_followers(sequence, following_);
        } else {
            vacate(sequence);
            requeue(sequence);
        }
        starting_ = nullptr;
    }
}

void Slots::start_followers() {
    for (auto next = following_.cbegin(); next != following_.cend();) {
        Sequence& sequence = **next;
        if (!still_follows(sequence, running_)) {
            requeue(sequence);
            if (sequence.standing == Standing::kWaiting) try_start(sequence);
        }
        next = place_of(following_, sequence.number + 1);
    }
}

bool Slots::try_start(Sequence& sequence) {
    starting_ = &sequence;
    sequence.unfold();
    const Standing standing = prepare(sequence);
    starting_ = nullptr;
    if (standing == Standing::kWaiting) {
        keep_waiting(sequence);
        return false;
    }
    sequence.standing = standing;
    Sequences& list = standing == Standing::kRunning ? running_ : following_;
    list.insert(place_of(list, sequence.number), &sequence);
    queue_.take_slot(sequence);
    return true;
}

// Returns the standing that the sequence is ready for.
Standing Slots::prepare(Sequence& sequence) {
    if (sequence.parked()) {
        if (!find_room(sequence)) return Standing::kWaiting;
        parking_.unpark(sequence);
        if (!sequence.prefilling()) sequence_cache_.offer_tail(sequence, running_);
    } else {
        PrefixMatch match = cache_.find(sequence.reusable());
        if (cache_.enabled() && find_leader(sequence, match.progress.checkpoint.end(), running_)) {
            return Standing::kFollowing;
        }
        sequence.slot.progress = std::move(match.progress);
        if (!find_room(sequence) || !sequence_cache_.start(sequence, match.matched)) return Standing::kWaiting;
        release_followers(sequence, following_);
    }
    sequence.take_sampling();
    return Standing::kRunning;
}

size_t Slots::bytes_with(const Sequence& newcomer) const {
    size_t bytes = cache_.allocator().running_bytes() + bytes_to_come(newcomer, cache_.sizes());
    for (const Sequence* sequence : running_) bytes += bytes_to_come(*sequence, cache_.sizes());
    return bytes;
}

bool Slots::lacks_memory(const Sequence& waiter) const {
    return bytes_with(waiter) > cache_.allocator().memory();
}

// Parked sequences are dropped only if that may be enough.
bool Slots::find_room(const Sequence& newcomer) {
    const size_t memory = cache_.allocator().memory();
    for (size_t bytes = bytes_with(newcomer); bytes > memory; bytes = bytes_with(newcomer)) {
        if (sequence_cache_.await_required_writes()) return false;  // they are about to free some memory
        if (!running_.empty() && bytes > memory + parking_.bytes(newcomer)) return false;
        if (!parking_.drop_one(&newcomer)) return running_.empty();  // a lone request starts in any case
    }
    return true;
}

void Slots::displace(const Victim& victim) {
    set_aside(*victim.holder);
    queue_.hand_over(*victim.holder, victim.successor);
}

// Each claim is judged as if the earlier victims had gone.
void Slots::choose_victims(Sequence& waiter) {
    const bool loses_work = bytes_with(waiter) > parking_.room();
    const auto successor_of = [&](const Sequence& holder) {
        return FairQueue::Successor{&waiter,
                                    is_victim(&holder) ? Claim::kNone : queue_.claim_on(holder, waiter, loses_work)};
    };
    victims_.clear();
    for (Victim victim; (victim = best_victim(loses_work, successor_of)).holder != nullptr;) {
        victims_.push_back(victim);
        queue_.count_slots(*victim.holder, -1);
    }
    for (const Victim& victim : victims_) queue_.count_slots(*victim.holder, 1);
}

bool Slots::is_victim(const Sequence* holder) const {
    return std::ranges::find(victims_, holder, &Victim::holder) != victims_.end();
}

// Sequences share buffers, so what they would free is counted by reference.
bool Slots::fits_without_victims(Sequence& waiter) {
    if (std::ranges::all_of(running_, [&](const Sequence* holder) { return is_victim(holder); })) return true;
    if (!waiter.parked()) {
        starting_ = &waiter;
        waiter.unfold();
        waiter.slot.progress = cache_.find(waiter.reusable()).progress;
        starting_ = nullptr;
    }
    size_t bytes = cache_.running_bytes_without([&](const auto& action) {
        for (const Victim& victim : victims_) visit_buffers(victim.holder->slot, action);
        for (const Sequence* other : parking_.sequences()) {
            if (other != &waiter) visit_buffers(other->slot, action);
        }
    });
    bytes += bytes_to_come(waiter, cache_.sizes());
    for (const Sequence* holder : running_) bytes += is_victim(holder) ? 0 : bytes_to_come(*holder, cache_.sizes());
    keep_waiting(waiter);
    return bytes <= cache_.allocator().memory();
}

// False if it must first wait for their work to be written.
bool Slots::start_in_place_of_victims(Sequence& waiter) {
    for (const Victim& victim : victims_) {
        displace(victim);
        if (try_start(waiter)) return true;
        if (sequence_cache_.await_required_writes()) break;
    }
    return false;
}

bool Slots::make_room(const Sequence& needy) {
    if (SequenceCache::drop_tails(running_)) return true;
    if (sequence_cache_.release_memory()) return false;
    if (parking_.drop_one()) return true;
    Sequence* victim = !paused_.empty() ? paused_.back() : std::ranges::max(running_, {}, [&](const Sequence* holder) {
        return dispensability(*holder, queue_.is_turn_over(*holder, true));
    });
    if (victim == &needy) return false;
    set_aside(*victim);
    parking_.drop_one();
    return true;
}

void Slots::unseat(Sequence& sequence) {
    release_followers(sequence, following_);
    for (Sequences* list : {&running_, &following_, &paused_}) std::erase(*list, &sequence);
    queue_.free_slot(sequence);
}

void Slots::vacate(Sequence& sequence) {
    if (sequence.slot.load) sequence.slot.load->abandoned = true;
    sequence.slot = {};
}

void Slots::keep_waiting(Sequence& sequence) {
    if (!sequence.parked()) vacate(sequence);
    sequence.fold();
}

void Slots::requeue(Sequence& sequence) {
    unseat(sequence);
    sequence.fold();
    Masking::rest(sequence);
    sequence.standing = sequence.channel->backlogged() ? Standing::kLagging : Standing::kWaiting;
    if (sequence.standing == Standing::kWaiting) queue_.join(sequence, LineEnd::kFront);
}

// Takes the sequence's slot, and leaves it its buffers.
void Slots::set_aside(Sequence& sequence) {
    if (sequence.standing == Standing::kFollowing) sequence.cached_before_wait = -1;
    if (sequence.standing == Standing::kRunning && sequence.report.started) {
        ++sequence.report.preemptions;
        ++preemptions_;
    }
    if (sequence.slot.load || sequence.position() == 0) {
        vacate(sequence);
    } else {
        parking_.park(sequence);
    }
    requeue(sequence);
}

}  // namespace reprise
