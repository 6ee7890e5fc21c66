#include "engine/fit/advice.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "engine/fit/table.h"
#include "platform/bytes.h"
#include "platform/text.h"

namespace reprise {
namespace {

constexpr size_t kEndlessMemory = size_t{1} << 50;
// A shorter context is no advice.
constexpr int kShortContext = 1024;
// Available memory differs from one start to the next, and advice has to hold at the next.
constexpr size_t kWobble = 256 * kMiB;
// An estimate that is closer than this to the model's own size may be of the very same type.
constexpr double kLargestEstimate = 0.95;
// No type that loads has so few bits for each weight. A smaller file is something else, whatever its name.
constexpr double kFewestBits = 1.5;

struct Quantization {
    const char* name;
    double bits;  // for each weight of a whole file, as llama.cpp's documentation gives them for Llama 3.1 8B
    bool at_load = false;
};

constexpr Quantization kQuantizations[] = {
    {"Q8_0", 8.5, true}, {"Q6_K", 6.6, true}, {"Q5_K_M", 5.7, true}, {"Q4_K_M", 4.9, true}, {"IQ4_XS", 4.5},
    {"Q3_K_M", 4.0},     {"IQ3_XXS", 3.3},    {"Q2_K", 3.2},         {"IQ2_S", 2.7},        {"IQ2_XXS", 2.4},
};

double weight_bytes(const Program& program) {
    size_t bytes = 0;
    for (const Matrix& matrix : program.matrices) bytes += matrix.bytes();
    return static_cast<double>(bytes);
}

// The largest first, each named as advice.
std::vector<Variant> smaller_files(const Program& program, const Alternatives& alternatives) {
    double values = 0;
    for (const Matrix& matrix : program.matrices) values += 1.0 * matrix.rows * matrix.cols;
    std::vector<Variant> files;
    files.reserve(alternatives.variants.size() + std::size(kQuantizations));
    for (const auto& [name, bytes] : alternatives.variants) {
        if (static_cast<double>(bytes) < values * kFewestBits / 8) continue;
        files.push_back({fmt::format("-m {} ({})", name, size_text(bytes)), bytes});
    }
    std::ranges::sort(files, std::greater(), &Variant::bytes);
    for (const auto& [name, bits, at_load] : kQuantizations) {
        if (values * bits / 8 > kLargestEstimate * weight_bytes(program)) continue;
        const auto bytes = static_cast<size_t>(values * bits / 8);
        files.push_back({at_load && alternatives.can_quantize
                             ? fmt::format("--quantize {}", name)
                             : fmt::format("a GGUF file at {} (about {})", name, size_text(bytes)),
                         bytes});
    }
    return files;
}

std::optional<std::string> smaller_file(Planner& planner, const Alternatives& alternatives, bool may_shorten) {
    const double bytes = weight_bytes(planner.program());
    const std::vector<Variant> files = smaller_files(planner.program(), alternatives);
    // First with a useful context, and then with a short one.
    for (Budget budget = planner.budget();; budget.context = kShortContext) {
        for (const Variant& file : files) {
            budget.weight_scale = static_cast<double>(file.bytes) / bytes;
            if (budget.weight_scale >= 1 || !planner.fits_useful_context(budget)) continue;
            if (budget.context == planner.budget().context) return file.name;
            budget.context.reset();
            return fmt::format("{} with a context of about {}", file.name,
                               planner.plan(budget).value_or(Plan{}).context);
        }
        if (!may_shorten || planner.useful_context(budget) <= kShortContext) return std::nullopt;
    }
}

std::optional<std::string> shorter_context(Planner& planner) {
    Budget budget = planner.budget();
    budget.ram = std::min(budget.ram, std::max(planner.machine().memory, kWobble) - kWobble);
    const int asked = budget.context.value_or(0);
    const int too_long = first_where(1, asked / kPageTokens + 1, [&](int pages) {
        budget.context = pages * kPageTokens;
        return !planner.fits_useful_context(budget);
    });
    return too_long > 1 ? std::optional(fmt::format("--context {}", (too_long - 1) * kPageTokens)) : std::nullopt;
}

bool fits_with_q8(Planner& planner) {
    size_t bytes = 0;
    for (AttentionShape shape : page_layout(planner.program())) {
        shape.kv_type = KvType::kQ8;
        bytes += shape.slice_bytes();
    }
    const size_t now = planner.program().sizes.page;
    if (bytes == now) return false;
    Budget budget = planner.budget();
    budget.page_scale = static_cast<double>(bytes) / static_cast<double>(now);
    return planner.fits_useful_context(budget);
}

// The least of one kind of memory, up to `most`, that would do. In whole MiB.
std::optional<size_t> least_memory(Planner& planner, size_t Budget::* kind, size_t most) {
    Budget budget = planner.budget();
    const auto enough = [&](size_t mebibytes) {
        budget.*kind = mebibytes * kMiB;
        return planner.fits_useful_context(budget);
    };
    if (!enough(most / kMiB)) return std::nullopt;
    return first_where(planner.budget().*kind / kMiB, most / kMiB, enough) * kMiB;
}

// Each change that would be enough by itself.
std::string list_remedies(Planner& planner, const Alternatives& alternatives) {
    const Budget budget = planner.budget();
    const Machine& machine = planner.machine();
    std::vector<std::string> remedies;
    const std::optional<std::string> context = shorter_context(planner);
    for (const auto& remedy : {smaller_file(planner, alternatives, !context), context}) {
        if (remedy) remedies.push_back(*remedy);
    }
    if (fits_with_q8(planner)) remedies.emplace_back("--kv-type q8");
    if (const auto ram = least_memory(planner, &Budget::ram, kEndlessMemory)) {
        remedies.push_back(*ram <= machine.memory ? "--ram " + size_option(*ram)
                                                  : fmt::format("{} of free memory", size_text(*ram)));
    }
    if (machine.addresses != SIZE_MAX) {
        const auto fits_on = [&](const Machine& other) {
            return Planner(planner.program(), planner.useful_context(budget), other, {}).fits_useful_context(budget);
        };
        Machine unlimited = machine;
        unlimited.addresses = SIZE_MAX;
        if (fits_on(unlimited)) remedies.emplace_back("a higher ulimit");
        Machine alone = machine;
        alone.threads = 1;
        if (machine.threads > 1 && fits_on(alone)) remedies.emplace_back("fewer --threads");
    }
    if (machine.gpu) {
        const size_t free = most_vram(*machine.gpu, machine.memory);
        if (const auto vram = least_memory(planner, &Budget::vram, free)) {
            remedies.push_back("--vram " + size_option(*vram));
        }
        Planner cpu(planner.program(), planner.useful_context(budget),
                    {machine.memory, machine.threads, false, machine.addresses}, {});
        if (cpu.fits_useful_context({.ram = budget.ram})) remedies.emplace_back("--backend cpu");
    }
    return fmt::format("{}", fmt::join(remedies, "; "));
}

}  // namespace

std::optional<Plan> plan_with_advice(Planner& planner, const Alternatives& alternatives) {
    std::optional<Plan> plan = planner.plan(planner.budget());
    if (plan && plan->context < planner.useful_context(planner.budget())) {
        plan->advice = list_remedies(planner, alternatives);
    }
    return plan;
}

std::string explain_misfit(Planner& planner, const Alternatives& alternatives) {
    const Budget budget = planner.budget();
    const Machine& machine = planner.machine();
    const std::string remedies = list_remedies(planner, alternatives);
    std::string line = fmt::format("the model ({} of weights, plus workspace and context) does not fit in {} of memory",
                                   size_text(static_cast<size_t>(weight_bytes(planner.program()))),
                                   size_text(planner.ram_beside_gpu(budget)));
    if (machine.gpu) line += fmt::format(" and {} of {}", size_text(budget.vram), machine.gpu->name);
    if (machine.addresses != SIZE_MAX) {
        line += fmt::format(", of which ulimit -v or -d lets it map {}", size_text(machine.addresses));
    }
    if (budget.context) line += fmt::format(" with --context {}", *budget.context);
    if (!remedies.empty())
        line += (remedies.find(';') == std::string::npos ? ". This would do: " : ". Any one of these would do: ") +
                remedies;
    return line;
}

bool gpu_is_too_small(Planner& planner) {
    Budget budget = planner.budget();
    budget.ram = kEndlessMemory;
    return !planner.fits_useful_context(budget);
}

}  // namespace reprise
