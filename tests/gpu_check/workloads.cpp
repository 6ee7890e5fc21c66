#include "tests/gpu_check/workloads.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

#include "backends/gpu/kernels/trimmed_head.h"

namespace reprise::test {
namespace {

constexpr int kRoundDrafts = 3;
constexpr int kPromptRows = 2048;
constexpr int kBesideRows = 512;
constexpr int kStateWriteInterval = 4;  // as in the scheduler
constexpr Pool kAllPools[] = {Pool::kState, Pool::kRecord, Pool::kPage};

std::string name_of(const Workload& workload) {
    using std::to_string;
    std::string name;
    if (workload.streams > 0) name = to_string(workload.streams) + (workload.streams == 1 ? " stream" : " streams");
    if (workload.drafts > 0)
        name += " with " + to_string(workload.drafts) + (workload.from_head ? " MTP" : " given") + " drafts";
    if (workload.prompt_rows > 0)
        name += (name.empty() ? "a prompt of " : " beside a prompt of ") + to_string(workload.prompt_rows);
    if (workload.depth == kPageTokens) return name + ", shallow";
    return name + " at " + (workload.depth < 1024 ? to_string(workload.depth) : to_string(workload.depth / 1024) + "k");
}

}  // namespace

bool has_words(std::string_view name, std::string_view words) {
    const size_t comma = words.find(',');
    return name.find(words.substr(0, comma)) != std::string_view::npos &&
           (comma == std::string_view::npos || has_words(name, words.substr(comma + 1)));
}

std::vector<Workload> workloads_of(const Standin& standin, std::string_view words, int max_rows, int scale) {
    const int prompt = std::min(kPromptRows / scale, max_rows);
    const int beside = std::min(kBesideRows / scale, max_rows) - 1;
    std::vector<Workload> all{{.prompt_rows = prompt}};
    for (const int streams : {1, 2, 4, 8, 16, 64, 128}) {
        if (streams <= 128 / scale && (!standin.brief || streams == 1 || streams == 8 || streams == 64))
            all.push_back({.streams = streams});
    }
    if (!standin.brief) {
        const bool head = standin.config.architecture.starts_with("qwen35");
        all.push_back({.streams = 1, .drafts = kRoundDrafts});
        for (const int streams : {1, 8}) {
            if (head && streams <= 128 / scale)
                all.push_back({.streams = streams, .drafts = kRoundDrafts, .from_head = true});
        }
        all.push_back({.streams = 1, .prompt_rows = beside});
        for (const int depth : {8192 / scale, 32768 / scale, 131072 / scale}) {
            if (std::ranges::none_of(standin.config.layer_kinds, &LayerKind::attention)) break;
            all.push_back({.streams = 1, .depth = depth});
            all.push_back({.streams = 1, .drafts = kRoundDrafts, .from_head = head, .depth = depth});
            all.push_back({.streams = 1, .prompt_rows = beside, .depth = depth});
            all.push_back({.prompt_rows = prompt, .depth = depth});
        }
    }
    for (Workload& workload : all) workload.name = name_of(workload);
    std::erase_if(all, [&](const Workload& one) { return !has_words(standin.title() + ": " + one.name, words); });
    return all;
}

Program make_standin(const Standin& standin, bool draft_head) {
    ModelConfig config = standin.config;
    config.has_draft_block = draft_head;
    return make_standin(config, standin.type);
}

int WorkloadSteps::buffers_each(const Workload& workload, Pool pool, const BufferSizes& sizes) {
    if (sizes.of(pool) == 0) return 0;
    if (pool == Pool::kState) return 1;
    if (pool == Pool::kRecord) return kStateWriteInterval + 2 * workload.drafts;
    return (workload.depth + std::max(workload.prompt_rows, 1 + workload.drafts) - 1) / kPageTokens + 1;
}

void WorkloadSteps::reserve(Backend& backend, const std::vector<Workload>& workloads) {
    for (const Pool pool : kAllPools) {
        int most = 0;
        for (const Workload& workload : workloads)
            most = std::max(most, workload.sequences() * buffers_each(workload, pool, backend.traits().sizes));
        backend.reserve(pool, most);
    }
}

size_t WorkloadSteps::bytes_for(const Workload& workload, const BufferSizes& sizes) {
    size_t bytes = 0;
    for (const Pool pool : kAllPools) bytes += sizes.of(pool) * buffers_each(workload, pool, sizes);
    return bytes * workload.sequences();
}

WorkloadSteps::WorkloadSteps(Backend& backend, Workload workload, int vocab)
    : backend_(backend),
      workload_(std::move(workload)),
      tokens_(workload_.depth + workload_.rows() + workload_.sequences() + 1),
      logged_(workload_.streams) {
    std::mt19937 random;  // NOLINT(bugprone-random-generator-seed)
    // Common tokens, as in English or code, so that drafts take the trimmed head.
    for (Token& token : tokens_) token = static_cast<Token>(random() % std::min(vocab, gpu::kCommonTokens));
    for (const Pool pool : kAllPools) {
        const size_t count = buffers_each(workload_, pool, backend.traits().sizes);
        ids_.resize(std::max(ids_.size(), count * workload_.sequences()));
    }
    std::iota(ids_.begin(), ids_.end(), 0);
    fill_contexts();
}

void WorkloadSteps::release() {
    for (const Pool pool : kAllPools) {
        const int count = workload_.sequences() * buffers_each(workload_, pool, backend_.traits().sizes);
        for (BufferId id = count; id-- > 0;) backend_.release(pool, id);
    }
}

std::span<const BufferId> WorkloadSteps::ids(Pool pool, int sequence) const {
    const size_t count = buffers_each(workload_, pool, backend_.traits().sizes);
    return std::span(ids_).subspan(sequence * count, count);
}

// Sequences start at different places in the text, or all would choose the same experts.
SequenceStep WorkloadSteps::sequence_at(int sequence, int position, int rows) const {
    const size_t start = std::min(sequence, workload_.streams) * size_t(1 + workload_.drafts);
    return {.tokens = std::span(tokens_).subspan(start, position + rows),
            .position = position,
            .rows = rows,
            .state = position > 0 && backend_.traits().sizes.state > 0 ? sequence : kNoBuffer,
            .pages = ids(Pool::kPage, sequence),
            .sampling = &sampling_};
}

void WorkloadSteps::fill_contexts() {
    const int at_once = backend_.traits().max_rows / kPageTokens;
    for (int first = 0; first < workload_.sequences(); first += at_once) {
        std::vector<StateSave> saves(at_once);
        std::vector<SequenceStep> steps;
        for (int i = first; i < std::min(first + at_once, workload_.sequences()); ++i) {
            saves[i - first] = {kPageTokens, i};
            steps.emplace_back(sequence_at(i, 0, kPageTokens)).saves = {&saves[i - first], ids(Pool::kState, i).size()};
        }
        backend_.launch({{}, steps});
        finish(steps.size());
    }
    std::vector<PageCopy> copies;
    for (int i = 0; i < workload_.sequences(); ++i) {
        const std::span pages = ids(Pool::kPage, i);
        for (size_t page = 1; page < pages.size(); ++page) copies.push_back({pages[0], pages[page]});
    }
    const SequenceStep carrier = sequence_at(0, kPageTokens, 1);
    backend_.launch({copies, {&carrier, 1}});
    finish(1);
}

void WorkloadSteps::run(int steps) {
    const int ahead = workload_.drafts == 0 || workload_.from_head ? 1 : 0;
    for (int i = 0; i < steps + ahead; ++i) {
        if (i < steps) launch();
        if (i >= ahead) finish(workload_.sequences());
    }
}

void WorkloadSteps::launch() {
    const BufferSizes& sizes = backend_.traits().sizes;
    const int depth = workload_.depth;
    const int kept = workload_.drafts > 0 ? kForcedTokens[steps_ % std::size(kForcedTokens)] : 1;
    std::vector<StateSave> saves(workload_.sequences());
    std::vector<SequenceStep> steps;
    for (int i = 0; i < workload_.sequences(); ++i) {
        const bool generates = i < workload_.streams;
        SequenceStep& step =
            steps.emplace_back(sequence_at(i, depth, generates ? 1 + workload_.drafts : workload_.prompt_rows));
        step.outputs = generates ? step.rows : 1;
        step.head_drafts = generates && workload_.from_head ? workload_.drafts : 0;
        step.tokens = step.tokens.first(step.tokens.size() - step.head_drafts);
        if (sizes.state == 0) continue;

        // A state takes in only a row that is sure to count. The rest are logged.
        const int logged = generates ? logged_[i] : 0;
        const int sure = generates ? 1 : step.rows;
        const bool saved = !generates || logged + step.rows >= kStateWriteInterval;
        saves[i] = {depth + sure, i};
        step.saves = {&saves[i], saved ? 1U : 0U};
        step.replay = ids(Pool::kRecord, i).first(logged);
        step.records = ids(Pool::kRecord, i).subspan(logged, saved ? step.rows - sure : step.rows);
        if (generates) logged_[i] = saved ? kept - 1 : logged + kept;
        recurrent_bytes_ += static_cast<double>(sizes.state * (1 + step.saves.size()) +
                                                sizes.record * (step.replay.size() + step.records.size()));
    }
    backend_.launch({{}, steps});
    ++steps_;
}

void WorkloadSteps::finish(size_t sequences) {
    std::vector<SequenceResult> results(sequences);
    backend_.finish(results);
    if (std::ranges::any_of(results, &SequenceResult::failed))
        throw std::runtime_error("a step gave numbers that are not finite");
}

}  // namespace reprise::test
