#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "sampling/params.h"

namespace reprise {

inline constexpr int kPageTokens = 64;
inline constexpr int kMaxDrafts = 16;

// A backend holds three pools of equal-sized buffers. The caller numbers them from 0 and decides who owns which.
enum class Pool : uint8_t {
    kState,   // the recurrent state of every layer at one position: a running state or a checkpoint
    kRecord,  // one token's entry in the replay log: all that is needed to advance a state without the weights
    kPage,    // keys and values of kPageTokens positions, for every attention layer
};

using BufferId = int32_t;
inline constexpr BufferId kNoBuffer = -1;

// Sizes of one buffer in each pool. A plain transformer has no state or record; a pure recurrent model has no page.
struct BufferSizes {
    size_t state = 0;
    size_t record = 0;
    size_t page = 0;

    [[nodiscard]] size_t of(Pool pool) const {
        return pool == Pool::kState ? state : pool == Pool::kRecord ? record : page;
    }
};

// Writes the state as it stands after the tokens before `position`.
struct StateSave {
    int position = 0;
    BufferId state = kNoBuffer;
};

// One sequence's part in a step. The recurrence starts from `state`, which stands at `position - replay.size()`,
// replays the records, and runs one row for each of the positions [position, position + rows).
// Nothing persists but what `records` and `saves` ask for, and the rows' keys and values.
struct SequenceStep {
    // The sequence from position 0, drafts included. It may run past the rows, and ends before the head's drafts.
    std::span<const Token> tokens;
    int prompt_length = 0;
    int position = 0;
    int rows = 0;         // at least 1
    int head_drafts = 0;  // the model's draft head proposes the tokens of this many last rows; one row precedes them
    // If set, an unfinished step's sequence that this one follows, unseen: the first row takes its last token. Its head
    // drafts count as accepted in `position` and `replay`, which the backend corrects. Saves must lie before them all.
    int feed_from = -1;

    // None, or one for each row: a vector that takes the place of its token's embedding, or an empty one.
    std::span<const std::span<const float>> vectors;
    // A row's RoPE position is its entry here, or else its position + rope_offset. That sum must not be negative.
    std::span<const int> rope_positions;
    int rope_offset = 0;

    BufferId state = kNoBuffer;         // kNoBuffer is the state at position 0
    std::span<const BufferId> replay;   // oldest first
    std::span<const BufferId> records;  // where the last records.size() rows are logged; none of them is in `replay`
    std::span<const StateSave> saves;   // ascending; the last may overwrite `state` if no other entry reads that
    std::span<const BufferId> pages;    // covers [0, position + rows)

    // The last `outputs` rows each yield the token of the next position: the given one while that is part of the
    // prompt, and otherwise a sampled one. Results end with the first sampled token that differs from its draft.
    int outputs = 0;
    const SamplingParams* sampling = nullptr;
    std::span<const uint32_t* const> masks;  // none, or for each output null or a bit per token, set where allowed

    int hidden_rows = 0;  // this many last rows return their final hidden vector, from which logits would be made
};

struct PageCopy {
    BufferId from = kNoBuffer;
    BufferId to = kNoBuffer;
};

struct Step {
    std::span<const PageCopy> page_copies;  // made before any row runs
    std::span<const SequenceStep> sequences;
};

struct SequenceResult {
    std::vector<TokenChoice> choices;
    bool failed = false;  // its numbers were not finite, or no token was allowed: discard all that this step wrote
    std::vector<float> hidden;  // the vectors that `hidden_rows` asked for, one after another
};

struct BackendTraits {
    BufferSizes sizes;
    int max_rows = 0;  // in one step, over all sequences
    bool has_draft_head = false;
    std::string arithmetic;        // equal on two backends only if their buffers hold the same bits for the same tokens
    bool is_gpu = false;           // prefill is cheap, and the buffers are not in the host's memory
    bool queues_steps = false;     // it has `launch` and `finish`
    double streaming_seconds = 0;  // that a long step spends on streaming weights to the GPU, whatever its rows
};

// The memory behind the ids of states, records and pages.
class BufferStore {
public:
    virtual ~BufferStore() = default;

    // Called once, before anything else: ids below `count` become valid. Memory is taken as buffers are first written.
    virtual void reserve(Pool pool, int count) = 0;
    // A hint that a buffer will soon be written, so that its memory may be taken while there is time.
    virtual void prepare(Pool /*pool*/, BufferId /*id*/) {}
    // Gives a buffer's memory back to the system. Its id stays valid, and its contents are lost.
    virtual void release(Pool pool, BufferId id) = 0;

    // Any thread may move a whole buffer in or out, while no step writes what is moved. Of a page, only the first
    // `tokens` positions are read and the rest come out as zeros: they may be in use, or left by an earlier owner.
    virtual void download(Pool pool, BufferId id, int tokens, std::span<std::byte> bytes) const = 0;
    virtual void upload(Pool pool, BufferId id, std::span<const std::byte> bytes) = 0;
};

// A model, loaded on its devices. Results never depend on how tokens are split over steps, or on their neighbours.
class Backend : public BufferStore {
public:
    [[nodiscard]] virtual const BackendTraits& traits() const = 0;

    // Fills one result for each of the step's sequences.
    virtual void run(const Step& step, std::span<SequenceResult> results) = 0;

    // `run` in two halves, so that a step can be prepared while the one before runs. At most two are unfinished, and
    // they run and finish in order. What `step` refers to is read only during `launch`.
    virtual void launch(const Step& /*step*/) { throw std::logic_error("this backend does not queue steps"); }
    virtual void finish(std::span<SequenceResult> /*results*/) { throw std::logic_error("no step was launched"); }
};

}  // namespace reprise
