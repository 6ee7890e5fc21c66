#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "platform/bytes.h"
#include "sampling/guide.h"

namespace reprise::testing {

inline constexpr BufferSizes kQwen800M{193 * kMiB / 10, 440 * kKiB, 768 * kKiB};
inline constexpr BufferSizes kQwen27B{150 * kMiB, 19 * kMiB / 10, 4 * kMiB};
inline constexpr BufferSizes kSmallHybrid{16 * kKiB, kKiB / 2, kKiB};
inline constexpr BufferSizes kSmallTransformer{0, 0, kKiB};
inline constexpr BufferSizes kSmallRecurrent{16 * kKiB, kKiB / 2, 0};

inline constexpr Token kStopToken = 0;
inline constexpr Token kVocabulary = 1000;

// How the fake model writes. Requests carry it in SamplingParams::top_k.
enum Style : uint8_t {
    kProse,    // no draft is right, but by chance
    kCopying,  // repeats the text from kPeriod tokens back, and the head is always right
    kMixed,    // each token is one or the other
};
inline constexpr int kPeriod = 23;

// Its mask changes after about one token in `run`, and is null a third of the time. Any change shows in the
// log-probability of the fake model's token.
class FakeGuide final : public Guide {
public:
    // `hook` is called with the reply's length before each mask, and may throw or block.
    explicit FakeGuide(int run, std::function<void(size_t)> hook = nullptr) : run_(run), hook_(std::move(hook)) {}
    Mask mask_after(std::span<const Token> reply) override;

private:
    int run_;
    std::function<void(size_t)> hook_;
};

// A model whose state, records and keys are hashes of the tokens so far, and of SamplingParams::choice, which stands
// for the tenant. It checks every step against the contract in backend.h, and keeps a clock that its steps advance.
class FakeBackend final : public Backend {
public:
    explicit FakeBackend(BufferSizes sizes, int max_rows = 512, bool has_draft_head = false, bool is_gpu = false)
        : traits_{sizes, max_rows, has_draft_head, "fake", is_gpu, is_gpu} {}

    // The next `count` tokens after `tokens`, straight from the definition.
    static std::vector<TokenChoice> continuation(std::vector<Token> tokens, const SamplingParams& sampling, int count,
                                                 Guide* guide = nullptr);
    // Of every token but the first.
    static std::vector<TokenChoice> scores(std::span<const Token> tokens, const SamplingParams& sampling);

    [[nodiscard]] const BackendTraits& traits() const override { return traits_; }
    void reserve(Pool pool, int count) override;
    void prepare(Pool pool, BufferId id) override;
    void release(Pool pool, BufferId id) override;
    void run(const Step& step, std::span<SequenceResult> results) override;
    // A launched step runs as late as it may: when it is waited for.
    void launch(const Step& step) override;
    void finish(std::span<SequenceResult> results) override;
    void download(Pool pool, BufferId id, int tokens, std::span<std::byte> bytes) const override;
    void upload(Pool pool, BufferId id, std::span<const std::byte> bytes) override;

    [[nodiscard]] size_t resident_buffers(Pool pool) const { return memory_[static_cast<size_t>(pool)].size(); }
    [[nodiscard]] size_t queued_steps() const { return queue_.size(); }
    [[nodiscard]] size_t resident_bytes() const;
    void claim_streaming(double seconds) { traits_.streaming_seconds = seconds; }

    std::function<void(const Step&)> before_step;      // may throw or block
    std::function<bool(const SequenceStep&)> poisons;  // whether the entry's numbers go bad
    std::function<void()> before_launch;               // may throw
    std::function<void(bool upload)> before_transfer;  // may throw

    // In milliseconds, near those of Qwen3.5-0.8B on two cores.
    double step_cost = 10;
    double row_cost = 1;
    double head_cost = 2;
    double row_cost_doubles_at = 6000;

    mutable std::string violation;  // the first breach of the contract
    std::chrono::steady_clock::time_point now;
    int64_t steps = 0;
    int64_t steps_ahead = 0;       // launched behind another
    int64_t fed_after_drafts = 0;  // entries that were launched behind one with drafts
    int64_t moved_back = 0;        // those of them that followed a rejected draft
    int64_t rows = 0;
    int64_t state_writes = 0;
    size_t fresh_bytes = 0;  // written while they were neither resident nor prepared

private:
    using Cells = std::array<uint64_t, kPageTokens>;  // a state uses one, a record two

    // An entry, with copies of all that it refers to.
    struct QueuedEntry {
        SequenceStep step;
        std::vector<Token> tokens;
        std::vector<BufferId> replay, records, pages;
        std::vector<StateSave> saves;
        SamplingParams sampling;
        int fed_drafts = 0;
        std::vector<MaskBits> masks;  // empty where null
        std::vector<const uint32_t*> mask_pointers;
    };

    struct QueuedStep {
        std::vector<PageCopy> page_copies;
        std::vector<QueuedEntry> entries;
    };

    void check(bool holds, const char* rule) const;
    void check_transfer(Pool pool, BufferId id, int tokens, bool upload) const;
    void check_shape(const SequenceStep& entry);
    void check_sharing(const Step& step);
    const Cells& read(Pool pool, BufferId id);
    Cells& write(Pool pool, BufferId id);
    void compute(const Step& step, std::span<SequenceResult> results);
    void run_entry(const SequenceStep& entry, SequenceResult& result);
    void advance_state(const SequenceStep& entry, std::span<const uint64_t> hashes, uint64_t poison);

    BackendTraits traits_;
    mutable std::mutex mutex_;
    std::array<int, 3> reserved_{};
    std::array<std::map<BufferId, Cells>, 3> memory_;
    std::deque<QueuedStep> queue_;
    std::vector<SequenceResult> previous_;  // of the last step to finish
};

}  // namespace reprise::testing
