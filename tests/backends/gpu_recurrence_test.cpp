// The paths that a GPU's recurrences take, by the length of a step.
#include <map>
#include <set>
#include <utility>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/workspace.h"
#include "tests/backends/reader.h"
#include "tests/backends/wrapped_device.h"

namespace reprise::test {
namespace {

using KernelNames = std::set<std::string_view>;

// Notes the kernels of recurrences that run.
class ScanWatcher final : public WrappedDevice {
public:
    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        auto recording = WrappedDevice::record(launches);
        KernelNames& names = recorded_[recording.get()] = {};
        for (const gpu::Launch& launch : launches) {
            if (launch.kernel.starts_with("delta") || launch.kernel.starts_with("wkv7")) names.insert(launch.kernel);
        }
        return recording;
    }

    void replay(std::span<const gpu::Recording* const> recordings) override {
        for (const gpu::Recording* recording : recordings) ran.merge(KernelNames(recorded_.at(recording)));
        WrappedDevice::replay(recordings);
    }

    KernelNames ran;

private:
    std::map<const gpu::Recording*, KernelNames> recorded_;
};

struct ScanCase {
    Layers layers;
    unsigned seed;
    bool quantized;
    KernelNames few;  // what runs for a few steps of a sequence
    KernelNames some;
    KernelNames many;
};

std::vector<ScanCase> scan_cases() {
    const KernelNames whole{"delta_rule_whole"};
    const KernelNames fused{"delta_rule", "delta_output"};
    const KernelNames prepared{"delta_prepare", "delta_scan", "delta_output"};
    return {{Layers::kHybrid, 0, false, whole, fused, prepared},
            {Layers::kHybrid, 2, false, whole, fused, prepared},
            {Layers::kRwkv, 2, false, {"wkv7_64"}, {"wkv7_64"}, {"wkv7_prepare", "wkv7_scan_64", "wkv7_output"}},
            {Layers::kRwkv, 1, true, {"wkv7_128"}, {"wkv7_128"}, {"wkv7_prepare", "wkv7_scan_128", "wkv7_output"}}};
}

}  // namespace

TEST_CASE("every path of a recurrence gives the same results, records and saves", "[.gpu]") {
    constexpr int kLogged = 48;
    constexpr int kMark = 32;  // a save between two chunks
    for (const ScanCase& one : scan_cases()) {
        CAPTURE(static_cast<int>(one.layers), one.seed);
        Random random(one.seed);
        const auto device = std::make_shared<ScanWatcher>();
        const Program program = RandomProgram(one.seed, one.quantized, one.layers).program;
        const auto backend = with_pools(make_gpu_backend(program, device, {.exact = true}));
        const auto advance = [&](Reader& reader, int rows, bool save) {
            if (save && reader.position - static_cast<int>(reader.pending) < kMark && reader.position + rows >= kMark)
                reader.saves.push_back({kMark, 8 + reader.id});
            reader.advance(*backend, rows, save);
            return std::exchange(device->ran, {});
        };
        const auto state = [&](BufferId id) { return bytes_of(*backend, Pool::kState, id); };

        Reader decoding{0, random_tokens(random)};
        while (decoding.position < kLogged) CHECK(advance(decoding, 4, true) == one.few);
        const auto last_state = state(0);

        Reader drafting{1, decoding.tokens};
        CHECK(advance(drafting, 1 + kMaxDrafts, false) == one.some);
        CHECK(advance(drafting, 1 + kMaxDrafts, true) == one.some);
        advance(drafting, kLogged - drafting.position, true);
        CHECK((drafting.choices == decoding.choices && state(1) == last_state && state(9) == state(8)));

        // A long step that logs its rows, and then one row after their replay.
        Reader prompt{2, decoding.tokens};
        CHECK(advance(prompt, kLogged - 1, false) == one.many);
        CHECK(advance(prompt, 1, true) == one.many);
        CHECK((prompt.choices == decoding.choices && state(2) == last_state && state(10) == state(8)));
        for (const BufferId row : {0, kMaxDrafts}) {
            CHECK((bytes_of(*backend, Pool::kRecord, 2 * kRecords + row) ==
                   bytes_of(*backend, Pool::kRecord, kRecords + row)));
        }
    }
}

TEST_CASE("a step may replay as many records as the workspace can prepare, or more", "[.gpu]") {
    for (const ScanCase& one : {scan_cases()[1], scan_cases()[2]}) {
        CAPTURE(static_cast<int>(one.layers));
        Random random(one.seed);
        const auto device = std::make_shared<ScanWatcher>();
        const Program program = RandomProgram(one.seed, one.quantized, one.layers).program;
        const auto backend = with_pools(make_gpu_backend(program, device, {.exact = true}));
        Reader reader{0, random_tokens(random)};
        Reader other{1, reader.tokens};
        reader.advance(*backend, 1, false);

        // Two sequences replay the same record again and again. The second has the same steps each time.
        const int room = gpu::StepLimits(device->info()).prepared_steps();
        const std::vector<BufferId> log(room, 0);
        const auto state_beside = [&](int other_steps, const KernelNames& expected) {
            const StateSave save{2, 1};
            std::array steps{other.plan(1, false), reader.plan(1, false)};
            steps[0].replay = std::span(log).first(other_steps - 1);
            steps[1].replay = std::span(log).first(room / 2 - 1);
            steps[0].records = steps[1].records = {};
            steps[1].saves = {&save, 1};
            std::array<SequenceResult, 2> results;
            device->ran.clear();
            backend->run({{}, steps}, results);
            CHECK((device->ran == expected && !results[1].failed));
            return bytes_of(*backend, Pool::kState, 1);
        };
        const auto prepared = state_beside(room / 2, one.many);
        CHECK((state_beside(room / 2 + 1, one.some) == prepared));
    }
}

}  // namespace reprise::test
