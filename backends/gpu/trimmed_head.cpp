#include "backends/gpu/trimmed_head.h"

#include <algorithm>

#include "backends/weights/dequantize.h"
#include "backends/weights/quantize.h"

namespace reprise::gpu {
namespace {

constexpr int kTrimmedRows = kCommonTokens + kAddedTokens;
constexpr WeightType kTrimmedType = WeightType::kQ4_0;

constexpr size_t kRememberedTokens = 8192;
constexpr size_t kMostExtraTokens = 1024;
// A token that is neither in the head nor was used before cannot be drafted. Trimming saves a tenth to a fifth of a
// round, and is given up when such tokens would cost about half of that.
constexpr size_t kJudgedTokens = 128;
constexpr size_t kMostMisses = kJudgedTokens / 16;

bool is_worth_trimming(const Program& program) {
    const Matrix& head = program.matrices[program.head];
    return program.draft && head.rows >= 2 * kTrimmedRows && head.cols % info_of(kTrimmedType).block_values == 0;
}

void read_trimmed_rows(const Matrix& head, WeightType type, int first, std::span<std::byte> out) {
    const size_t size = row_bytes(type, head.cols);
    while (!out.empty()) {
        const int end = first < kCommonTokens ? kCommonTokens : kTrimmedRows;
        const size_t rows = std::min<size_t>(out.size() / size, end - first);
        std::vector<std::byte> stored(rows * row_bytes(head.type, head.cols));
        head.read_rows(first < kCommonTokens ? first : first + head.rows - kTrimmedRows, stored);
        if (type == head.type) {
            std::ranges::copy(stored, out.begin());
        } else {
            std::vector<float> values(rows * head.cols);
            dequantize(head.type, stored, values);
            quantize(type, values, out);
        }
        first = end;
        out = out.subspan(rows * size);
    }
}

// Its one matrix reads from `head`, which must outlive it.
Program trimmed_program(const Matrix& head) {
    const bool is_small = row_bytes(head.type, head.cols) <= row_bytes(kTrimmedType, head.cols);
    Matrix trimmed{head.name, is_small ? head.type : kTrimmedType, kTrimmedRows, head.cols};
    if (head.read_rows) {
        trimmed.read_rows = [&head, type = trimmed.type](int first, std::span<std::byte> out) {
            read_trimmed_rows(head, type, first, out);
        };
    }
    return {.matrices = {std::move(trimmed)}};
}

size_t trimmed_logits_bytes(StepLimits limits) {
    return sizeof(float) * kTrimmedRows * limits.tile_rows;
}

}  // namespace

std::unique_ptr<TrimmedHead> TrimmedHead::make(const Program& program, Device& device, int threads, StepLimits limits) {
    if (!is_worth_trimming(program)) return nullptr;
    return std::make_unique<TrimmedHead>(program.matrices[program.head], device, threads, limits);
}

size_t TrimmedHead::bytes_for(const Program& program, StepLimits limits) {
    if (!is_worth_trimming(program)) return 0;
    return Weights::bytes_for(trimmed_program(program.matrices[program.head])) + trimmed_logits_bytes(limits);
}

TrimmedHead::TrimmedHead(const Matrix& head, Device& device, int threads, StepLimits limits)
    : vocab_(head.rows),
      weights_(trimmed_program(head), device, threads),
      logits_(device.allocate(trimmed_logits_bytes(limits), Place::kDevice)),
      listed_(head.rows) {}

std::optional<std::vector<Token>> TrimmedHead::extra_tokens(std::span<const Token> tokens) {
    tokens = tokens.last(std::min(tokens.size(), kRememberedTokens));
    std::vector<Token> extra;
    extra.reserve(kMostExtraTokens + 1);
    size_t misses = 0;
    for (size_t i = 0; i < tokens.size() && extra.size() <= kMostExtraTokens; ++i) {
        const Token token = tokens[i];
        if (token < kCommonTokens || token >= vocab_ - kAddedTokens || listed_[token]) continue;
        listed_[token] = true;
        extra.push_back(token);
        if (i + kJudgedTokens >= tokens.size()) ++misses;
    }
    for (const Token token : extra) listed_[token] = false;
    if (misses > kMostMisses || extra.size() > kMostExtraTokens) return std::nullopt;
    return extra;
}

void TrimmedHead::lower(const LoadedProgram& model, Address pass, int bucket, std::vector<Launch>& launches) const {
    Lowering(model, pass, bucket, launches).add_logits(weights_[0], logits_->address);
    const DeviceMatrix& head = model.weights[model.program.head];
    launches.emplace_back("spread_logits", Grid{groups_for(vocab_, kSpreadTokens), bucket},
                          SpreadParams{pass, model.workspace.head_input(), logits_->address, model.workspace.logits(),
                                       head.address, head.format, vocab_, head.cols, stride_of(vocab_)});
}

}  // namespace reprise::gpu
