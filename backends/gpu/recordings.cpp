#include "backends/gpu/recordings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/device_lost.h"

namespace reprise::gpu {
namespace {

// Uses are counted afresh after this many lists, so that rare ones take no room.
constexpr size_t kCountedLists = 256;
// A joined list makes way only after this many others, which bounds the time spent on recording.
constexpr size_t kStaleAfter = 4096;

}  // namespace

void Recordings::clear() {
    pieces_.clear();
    joined_.clear();
}

void Recordings::begin() {
    added_.clear();
    seconds_.clear();
    queue_.clear();
}

void Recordings::add(const Section& section, double seconds) {
    added_.push_back(section);
    seconds_.push_back(seconds);
}

SubmitQueue::Ticket Recordings::submit() {
    const Sections sections = std::exchange(added_, {});
    const std::vector<double> seconds = std::exchange(seconds_, {});
    const double total = std::reduce(seconds.begin(), seconds.end());
    const bool may_join = sections.size() > 1 && total <= queue_.most_seconds();
    if (may_join && ++lists_ % kCountedLists == 0) uses_.clear();
    if (const auto found = joined_.find(sections); may_join && found != joined_.end()) {
        found->second.last_use = lists_;
        queue_.add(*found->second.recording, total);
        return queue_.submit();
    }
    for (size_t i = 0; i < sections.size(); ++i) add_pieces(sections[i], seconds[i]);
    const SubmitQueue::Ticket ticket = queue_.submit();
    // Joining comes last, so that the device works meanwhile. The step is under way, and does not depend on it.
    try {
        if (may_join) count_use(sections);
    } catch (const DeviceLost&) {
        throw;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pieces go on serving
    }
    return ticket;
}

void Recordings::add_pieces(const Section& section, double seconds) {
    const size_t wanted = seconds > 0 ? static_cast<size_t>(std::ceil(seconds / queue_.most_seconds())) : 1;
    const auto& pieces = record(section, std::bit_ceil(wanted)).recordings;
    for (const auto& piece : pieces) queue_.add(*piece, seconds / static_cast<double>(pieces.size()));
}

// Layers repeat, so equal numbers of launches take about equal times. A cut changes no launch, and so no bit.
const Recordings::Pieces& Recordings::record(const Section& section, size_t pieces) {
    Pieces& recorded = pieces_[section];
    if (recorded.wanted >= pieces) return recorded;
    const std::vector<Launch> launches = lower_(section);
    Pieces cut{pieces};
    for (size_t first = 0, end = 0; first < launches.size(); first = end) {
        end = std::max(first + 1, launches.size() * (cut.recordings.size() + 1) / pieces);
        while (end < launches.size() && launches[end].overlaps) ++end;
        cut.recordings.push_back(device_.record(std::span(launches).subspan(first, end - first)));
    }
    if (!recorded.recordings.empty()) queue_.drain();
    return recorded = std::move(cut);
}

void Recordings::count_use(const Sections& sections) {
    if (++uses_[sections] != kUsesBeforeJoining) return;
    if (make_room()) {
        std::vector<Launch> launches;
        for (const Section& section : sections) std::ranges::copy(lower_(section), std::back_inserter(launches));
        joined_.emplace(sections, Joined{device_.record(launches), lists_});
    }
    uses_.erase(sections);  // but not if recording failed, so that it is not tried again at once
}

bool Recordings::make_room() {
    if (joined_.size() < kMostJoined) return true;
    const auto oldest = std::ranges::min_element(joined_, {}, [](const auto& entry) { return entry.second.last_use; });
    if (lists_ - oldest->second.last_use < kStaleAfter) return false;
    joined_.erase(oldest);
    return true;
}

}  // namespace reprise::gpu
