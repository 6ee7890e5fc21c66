#include "engine/self_check/self_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "backends/cpu/cpu_backend.h"
#include "backends/split/split_backend.h"
#include "engine/self_check/miniatures.h"
#include "engine/self_check/trial.h"
#include "models/families/equations.h"
#include "models/files/errors.h"

namespace reprise {
namespace {

// For the median difference in log-probability over a stretch of the text, which a tie between two experts does not
// move. The two devices round the inputs of quantised weights differently, which on lavapipe costs up to 0.04.
constexpr float kTolerance = 0.1F;
constexpr int kStretch = 64;
// Between hidden vectors. A row that had another token is far below this.
constexpr double kLeastCosine = 0.9;

struct CheckScript {
    int columns;       // of the longest products
    int tokens;        // of the text, which is first read in the widest steps
    int most_streams;  // that read it side by side, to fill those steps
    std::vector<std::vector<StepRun>> rereadings;
    int crowd;
};

// Kernels are chosen by a step's rows, rounded up to a power of two. Attention splits its context at 256.
CheckScript script_for(CheckDepth depth) {
    if (depth == CheckDepth::kBrief) return {kMiniatureSize, 36, 1, {{{2, 1}, {3, 3}, {1, 1}}}, 8};
    return {4096,
            Trial::kMostTokens,
            16,
            {{{1, 200}, {1, 100}, {1, 48}, {1, 24}, {1, 12}},
             {{8, 1}, {2, 2}, {1, 16}, {1, 32}, {1, 64}, {1, 128}, {2, 7}, {3, 4}, {4, 2}, {32, 1}}},
            32};
}

// What a miniature should give.
struct CpuReading {
    std::vector<TokenReading> text;
    CrowdReading crowd;
};

std::vector<StepRun> in_steps_of(int most_rows, int tokens) {
    return {{tokens / most_rows, most_rows}, {tokens % most_rows > 0 ? 1 : 0, tokens % most_rows}};
}

CpuReading read_on_cpu(const Program& miniature, const CheckScript& script) {
    Trial trial(make_cpu_backend(miniature, 1));
    return {trial.read(in_steps_of(kStretch, script.tokens)), trial.read_crowd(script.crowd)};
}

void check_near(std::span<const TokenReading> text, std::span<const TokenReading> expected) {
    for (size_t first = 0; first < text.size(); first += kStretch) {
        std::vector<float> errors;
        for (size_t i = first; i < std::min(first + kStretch, text.size()); ++i) {
            const float error = std::abs(text[i].next.logprob - expected[i].next.logprob);
            errors.push_back(std::isnan(error) ? INFINITY : error);
        }
        std::ranges::sort(errors);
        if (const float median = errors[errors.size() / 2]; median > kTolerance) {
            fail("log-probabilities from position {} on are {:.2f} from the CPU's", first, median);
        }
    }
}

void check_bits(std::span<const TokenReading> text, std::span<const TokenReading> expected) {
    for (size_t i = 0; i < text.size(); ++i) {
        const std::vector<float>& hidden = text[i].hidden;
        if (text[i].next != expected[i].next ||
            std::memcmp(hidden.data(), expected[i].hidden.data(), sizeof(float) * hidden.size()) != 0) {
            fail("position {} has other bits in a step of {} rows than in one of {}", i, expected[i].step_rows,
                 text[i].step_rows);
        }
    }
}

bool point_alike(const std::vector<float>& a, const std::vector<float>& b) {
    const auto dot = [](const auto& x, const auto& y) {
        return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
    };
    return dot(a, b) > kLeastCosine * std::sqrt(dot(a, a) * dot(b, b));
}

// Rounding tips a choice now and then, but a broken kernel agrees only by chance.
template <class Item>
void check_choices(const std::vector<Item>& items, const std::vector<Item>& expected, auto agree, const char* what) {
    const size_t same = std::inner_product(items.begin(), items.end(), expected.begin(), size_t{0}, std::plus(), agree);
    if (3 * same < items.size()) fail("only {} of {} {} tokens are the CPU's", same, items.size(), what);
}

void check_backend(std::unique_ptr<Backend> backend, const CheckScript& script, const CpuReading& expected) {
    Trial trial(std::move(backend));
    const int rows = std::min(trial.traits().max_rows, script.tokens);
    const int streams = std::min(trial.traits().max_rows / rows, script.most_streams);
    const std::vector<TokenReading> widest = trial.read(in_steps_of(rows, script.tokens), streams);
    check_near(widest, expected.text);
    for (const std::vector<StepRun>& runs : script.rereadings) check_bits(trial.read(runs), widest);
    const CrowdReading crowd = trial.read_crowd(script.crowd);
    check_choices(crowd.sampled, expected.crowd.sampled, std::equal_to(), "sampled");
    check_choices(crowd.drafted, expected.crowd.drafted, point_alike, "drafted");
    if (!trial.runs_ahead_rightly()) fail("a step that runs ahead has other bits than one that waits");
}

}  // namespace

void self_check(const ModelConfig& config, const Program& model, const std::shared_ptr<gpu::Device>& device,
                const GpuOptions& options, const Offload& offload, CheckDepth depth) {
    const CheckScript script = script_for(depth);
    GpuOptions one_thread = options;  // with which a short prompt streams
    one_thread.threads = 1;
    Offload small = offload;
    small.whole_layers = std::min(small.whole_layers, 1);
    for (const Program& miniature : make_miniatures(config, model, script.columns)) {
        const CpuReading expected = read_on_cpu(miniature, script);
        check_backend(make_split_backend(miniature, {.embedding = offload.embedding}, device, one_thread), script,
                      expected);
        if (offload.expert_layers == 0 && offload.whole_layers == 0) continue;
        try {
            check_backend(make_split_backend(miniature, small, device, one_thread), script, expected);
        } catch (const std::runtime_error& error) {
            fail("with the CPU beside it, {}", error.what());
        }
    }
}

}  // namespace reprise
