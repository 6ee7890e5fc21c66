#include "engine/scheduler/row_shares.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "engine/scheduler/open_request.h"

namespace reprise {
namespace {

// The time between two tokens that a decoding sequence should see while others prefill.
constexpr double kStepSeconds = 0.1;
// On a slow machine that would leave prefill crawling. So it gets at least this multiple of the time that decoding
// takes, and at least this many rows.
constexpr double kLeastPrefillTime = 2.5;
constexpr int kLeastPrefillRows = 16;
// A prefill with no more rows left than this does not wait for a full step of a longer one.
constexpr int kShortPrefill = 64;
// A GPU cuts a step into pieces for its driver's watchdog, but cannot cut one launch, which grows with rows and depth.
constexpr double kGpuStepSeconds = 1;
// A split backend streams weights to the GPU only for a step that would take the CPU longer than the streaming does.
// So a step may last this many times the streaming, or on a slow CPU it would never grow long enough.
constexpr double kStreamingMargin = 4;

int rows_left(const RowShare* share) {
    return share->sequence->length() - share->sequence->position() - share->rows;
}

// The rows until the sequence's followers can start, or else until it can decode.
int rows_to_unblock(const RowShare* share) {
    const int awaited = share->sequence->slot.awaited - share->sequence->position();
    return awaited > 0 ? awaited : rows_left(share);
}

// A request's other choices count too, or a long list of short prompts would always go first.
int64_t prefill_order(const RowShare* share) {
    const Sequence& sequence = *share->sequence;
    return rows_to_unblock(share) + sequence.owner->work - sequence.turn.all_work;
}

// One client's prefills.
struct ClientPrefills {
    const OpenClient* client = nullptr;
    std::vector<RowShare*> shares;  // the oldest first
    int64_t rows_left = 0;
};

// Those that need the fewest rows come first.
std::vector<ClientPrefills> by_client(std::span<RowShare* const> prefills) {
    std::vector<ClientPrefills> clients;
    for (RowShare* share : prefills) {
        const OpenClient* client = &share->sequence->owner->client();
        auto found = std::ranges::find(clients, client, &ClientPrefills::client);
        if (found == clients.end()) found = clients.insert(found, {client});
        found->shares.push_back(share);
        found->rows_left += rows_left(share);
    }
    std::ranges::stable_sort(clients, {}, &ClientPrefills::rows_left);
    return clients;
}

StepShape share_decodes(std::span<RowShare* const> decodes, int spare_rows, const StepCosts& costs,
                        const DraftPolicy& policy) {
    const DraftPrices prices = costs.draft_prices(static_cast<int>(decodes.size()));
    StepShape shape;
    for (RowShare* share : decodes) {
        Sequence& sequence = *share->sequence;
        const int limit = std::min({kMaxDrafts, spare_rows, sequence.max_length - sequence.length() - 1});
        or_do_without([&] {
            share->draft =
                policy.choose(sequence.slot.drafts, sequence.tokens, limit, prices, sequence.has_steady_mask(1));
        });
        share->rows = 1 + share->draft.depth;
        spare_rows -= share->draft.depth;
        add_to_shape(shape, *share);
    }
    return shape;
}

void share_prefills(std::span<RowShare* const> prefills, const StepShape& decoding, const BackendTraits& backend,
                    const StepCosts& costs) {
    const auto [shortest, longest] = std::ranges::minmax(prefills, {}, rows_left);
    const auto row_seconds = [&](const RowShare* share) {
        return costs.prefill_row_seconds(share->sequence->position());
    };

    int rows = backend.max_rows - decoding.decodes - decoding.ngram_drafts - decoding.head_drafts;
    const double least_seconds = (kLeastPrefillRows + 0.5) * row_seconds(prefills.front());
    const double gpu_seconds = kGpuStepSeconds + kStreamingMargin * backend.streaming_seconds;
    double seconds = backend.is_gpu ? std::max(gpu_seconds, least_seconds) : std::numeric_limits<double>::infinity();
    if (decoding.decodes > 0 || (rows_left(shortest) <= kShortPrefill && rows_left(longest) > rows)) {
        const double decode_seconds = costs.decode_seconds(decoding);
        seconds = std::max({kStepSeconds - decode_seconds, kLeastPrefillTime * decode_seconds, least_seconds});
    }

    // Each client may have an equal part of what those before it have left.
    std::vector<ClientPrefills> clients = by_client(prefills);
    for (int left = static_cast<int>(clients.size()); left > 0 && rows > 0; --left) {
        std::vector<RowShare*>& shares = clients[clients.size() - left].shares;
        int own_rows = std::max(1, rows / left);
        double own_seconds = seconds / left;
        const auto affordable = [&](const RowShare* share) {
            return static_cast<int>(std::clamp<double>(own_seconds / row_seconds(share), 0, own_rows));
        };
        const auto give = [&](RowShare* share, int most) {
            const int given = std::min(rows_left(share), most);
            share->rows += given;
            rows -= given;
            own_rows -= given;
            seconds -= given * row_seconds(share);
            own_seconds -= given * row_seconds(share);
        };

        // The shortest go first, but the oldest is sure of a quarter, so that it cannot starve.
        RowShare* oldest = shares.front();
        std::ranges::stable_sort(shares, {}, prefill_order);
        give(oldest, std::max(1, affordable(oldest) / 4));
        for (RowShare* share : shares) give(share, affordable(share));
    }
}

}  // namespace

std::vector<RowShare> share_rows(std::span<Sequence* const> ready, const BackendTraits& backend, const StepCosts& costs,
                                 const DraftPolicy& policy) {
    std::vector<RowShare> shares(ready.size());
    std::vector<RowShare*> decodes;
    std::vector<RowShare*> prefills;
    for (size_t i = 0; i < ready.size(); ++i) {
        shares[i] = {ready[i], ready[i]->prefilling()};
        (shares[i].prefill ? prefills : decodes).push_back(&shares[i]);
    }

    const int count = static_cast<int>(decodes.size());
    int spare_rows = (prefills.empty() ? backend.max_rows : backend.max_rows / 2) - count;
    if (prefills.empty() && costs.needs_plain_step(count)) spare_rows = 0;
    const StepShape decoding = share_decodes(decodes, spare_rows, costs, policy);
    if (!prefills.empty()) share_prefills(prefills, decoding, backend, costs);
    return shares;
}

void add_to_shape(StepShape& shape, const RowShare& share) {
    if (share.prefill) {
        shape.prefill_rows += share.rows;
        shape.prefill_depths += share.rows * (share.sequence->position() + share.rows / 2.0);
    } else {
        ++shape.decodes;
        (share.draft.from_head ? shape.head_drafts : shape.ngram_drafts) += share.draft.depth;
    }
}

}  // namespace reprise
