#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "backends/gpu/recurrence_path.h"
#include "backends/gpu/submit_queue.h"

namespace reprise::gpu {

// Names a run of launches, which steps use again and again.
struct Section {
    enum Kind : uint8_t { kFetch, kFeeds, kCopies, kOps, kLogits, kTrimmedLogits } kind;
    int pass;  // its index in the step's inputs; for kFetch, 0 or 1 for even or odd steps
    int bucket = 1;
    size_t work = 0;  // for kOps, which stage's
    RecurrencePath path = RecurrencePath::kFused;

    auto operator<=>(const Section&) const = default;
};

// Records each section once, and runs lists of them. A GPU idles between two recordings, so a list that keeps coming
// is also recorded as a whole.
class Recordings {
public:
    // A list is recorded as a whole when it has been submitted this often in a short time.
    static constexpr int kUsesBeforeJoining = 8;
    static constexpr size_t kMostJoined = 48;

    using Lower = std::function<std::vector<Launch>(const Section&)>;

    Recordings(Device& device, SubmitQueue& queue, Lower lower)
        : device_(device), queue_(queue), lower_(std::move(lower)) {}

    void record_ahead(const Section& section) { record(section, 1); }
    // Forgets every recording. None may be running.
    void clear();

    // Drops what a step that failed has left unsubmitted.
    void begin();
    // `seconds` is its time by work_time.h.
    void add(const Section& section, double seconds = 0);
    SubmitQueue::Ticket submit();

private:
    using Sections = std::vector<Section>;

    // The launches of one section, as the longest step so far needed them cut.
    struct Pieces {
        size_t wanted = 0;  // there are fewer if the launches ran out
        std::vector<std::unique_ptr<Recording>> recordings;
    };

    struct Joined {
        std::unique_ptr<Recording> recording;
        size_t last_use = 0;  // by `lists_`
    };

    const Pieces& record(const Section& section, size_t pieces);
    void add_pieces(const Section& section, double seconds);
    void count_use(const Sections& sections);
    bool make_room();

    Device& device_;
    SubmitQueue& queue_;
    Lower lower_;
    std::map<Section, Pieces> pieces_;
    std::map<Sections, Joined> joined_;
    std::map<Sections, int> uses_;  // of lists that are not joined
    size_t lists_ = 0;              // submitted so far, of those that could be joined
    Sections added_;
    std::vector<double> seconds_;  // of each of those
};

}  // namespace reprise::gpu
