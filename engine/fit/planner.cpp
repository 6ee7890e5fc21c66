#include "engine/fit/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/cache/heap_bytes.h"
#include "platform/bytes.h"

namespace reprise {
namespace {

// Large requests are given a sixteenth of what is spare, and then whatever nothing else can use.
constexpr size_t kMostSetAside = kGiB;
constexpr size_t kMostForLargeRequests = 2 * kGiB;
constexpr size_t kMostDefaultHostCache = 16 * kGiB;

size_t minus(size_t from, size_t bytes) {
    return from - std::min(from, bytes);
}

size_t part_of(size_t bytes, double fraction) {
    return static_cast<size_t>(std::ceil(static_cast<double>(bytes) * fraction));
}

// The most buffers of which `fraction` fits in `room`.
size_t whole_of(size_t room, double fraction) {
    return fraction == 0 ? SIZE_MAX : static_cast<size_t>(std::min(static_cast<double>(room) / fraction, 0x1p62));
}

size_t fixed_bytes(const Share& share) {
    return share.weights + share.workspace;
}

size_t card_bytes(const Footprint& footprint, size_t buffers) {
    return fixed_bytes(footprint.card) + part_of(buffers, footprint.fraction_on(footprint.card));
}

}  // namespace

Planner::Planner(const Program& program, int model_context, Machine machine, FitOptions options)
    : program_(program),
      model_context_(model_context),
      machine_(std::move(machine)),
      options_(std::move(options)),
      footprints_(program, machine_) {
    if (options_.context) check_context(*options_.context, model_context);
}

Budget Planner::budget() const {
    return {.vram = machine_.gpu ? vram_budget(*machine_.gpu, machine_.memory, options_.vram) : 0,
            .ram = std::min(machine_.memory, options_.ram.value_or(SIZE_MAX)),
            .context = options_.context};
}

int Planner::useful_context(const Budget& budget) const {
    return budget.context.value_or(std::min(model_context_, kUsefulContext));
}

std::optional<Plan> Planner::plan(const Budget& budget) {
    const int useful = useful_context(budget);
    std::optional<Fit> fit = find(budget, useful, Headroom::kSome);
    if (!fit) fit = find(budget, useful, Headroom::kNone);
    if (!fit && !budget.context) {
        const int too_long = first_where(1, useful / kPageTokens + 1, [&](int pages) {
            return !find(budget, pages * kPageTokens, Headroom::kNone);
        });
        if (too_long > 1) fit = find(budget, (too_long - 1) * kPageTokens, Headroom::kNone);
    }
    return fit ? std::optional(complete(budget, *fit)) : std::nullopt;
}

Planner::Fit Planner::measure(const Budget& budget, const Candidate& candidate) {
    Footprint footprint = footprints_.of(candidate.offload, candidate.mapped, budget.vram);
    for (Share* share : {&footprint.card, &footprint.host}) {
        share->weights = part_of(share->weights, budget.weight_scale);
        share->buffers.page = part_of(share->buffers.page, budget.page_scale);
    }
    footprint.disk.least_cache = part_of(footprint.disk.least_cache, budget.weight_scale);
    const BufferSizes sizes = footprint.buffers();
    const size_t needed = sequence_bytes(sizes, candidate.room.context) + candidate.room.spare_states * sizes.state;
    const ServerShare server = server_share(program_, options_, sizes, needed);
    footprint.host.workspace += server.total();
    return {footprint, needed, server};
}

size_t Planner::ram_beside_gpu(const Budget& budget) const {
    return machine_.gpu ? std::min(budget.ram, most_ram_beside(*machine_.gpu, machine_.memory, budget.vram))
                        : budget.ram;
}

// What is left for buffers, if the rest fits.
std::optional<size_t> Planner::host_room(const Budget& budget, const Footprint& footprint) const {
    const size_t ram = ram_beside_gpu(budget);
    const size_t fixed = fixed_bytes(footprint.host) + footprint.disk.least_cache;
    const size_t addresses = addresses_for(footprint).buffers;
    return fixed <= ram && addresses > 0 ? std::optional(std::min(ram - fixed, addresses)) : std::nullopt;
}

AddressShares Planner::addresses_for(const Footprint& footprint) const {
    return divide_addresses(machine_, footprint.host.buffers, fixed_bytes(footprint.host) + footprint.disk.copy);
}

std::optional<Planner::Fit> Planner::try_as_it_is(const Budget& budget, const Candidate& candidate) {
    const Fit fit = measure(budget, candidate);
    const Footprint& footprint = fit.footprint;
    const std::optional<size_t> left = host_room(budget, footprint);
    if (!left || part_of(fit.needed, footprint.fraction_on(footprint.host)) > *left) return std::nullopt;
    return card_bytes(footprint, fit.needed) <= budget.vram ? std::optional(fit) : std::nullopt;
}

// Moves the fewest `layers` that make room on the card, which is also the least that the host could be asked to hold.
std::optional<Planner::Fit> Planner::try_fewest_layers(const Budget& budget, Candidate candidate) {
    candidate.offload.*candidate.layers = first_where(1, program_.layers(), [&](int count) {
        Candidate trial{candidate.offload, candidate.room};  // mapping changes nothing on the card
        trial.offload.*candidate.layers = count;
        const Fit fit = measure(budget, trial);
        return card_bytes(fit.footprint, fit.needed) <= budget.vram;
    });
    return try_as_it_is(budget, candidate);
}

// Streaming weights takes room on the card, which is not worth it while the CPU has little to do.
std::optional<Planner::Fit> Planner::try_split(const Budget& budget, Candidate candidate) {
    const std::optional<Fit> plain = try_fewest_layers(budget, candidate);
    if (!plain) return plain;
    if (plain->footprint.offload.expert_layers <= 2 && plain->footprint.offload.whole_layers <= 1) return plain;
    candidate.offload.streams_weights = true;
    const std::optional<Fit> streamed = try_fewest_layers(budget, candidate);
    return streamed && streamed->footprint.offload.streams_weights ? streamed : plain;
}

// The fastest first. Each has room for at least `context`.
std::vector<Planner::Candidate> Planner::candidates(const Budget& budget, int context, Headroom headroom) {
    const bool has_experts = footprints_.has_experts();
    const Room least{context};
    if (!machine_.gpu) {
        if (!has_experts) return {{.room = least}};
        return {{.room = least}, {.room = least, .mapped = true}};
    }
    Room spare = least;
    Room longer = least;
    if (headroom == Headroom::kSome) {
        // Two for checkpoints, and two for a second request.
        spare.spare_states = (options_.cache_ram != 0 ? 2 : 0) + (options_.slots > 1 ? 2 : 0);
        longer = {budget.context.value_or(std::min(model_context_, kLongConversation)), spare.spare_states};
    }
    // Moving the embedding to the host costs no speed, but not every model's can move.
    const bool embedding = fixed_bytes(footprints_.of({.embedding = true}, false, budget.vram).host) > 0;
    const Offload table_only{.embedding = embedding};
    std::vector<Candidate> all{{{}, embedding ? longer : Room{longer.context}}, {table_only, least}, {{}, least}};
    for (const bool mapped : {false, true}) {
        if (has_experts) {
            all.push_back({table_only, longer, mapped, &Offload::expert_layers});
            all.push_back({table_only, spare, mapped, &Offload::expert_layers});
            const Offload all_experts{.expert_layers = program_.layers(), .embedding = embedding};
            all.push_back({all_experts, spare, mapped, &Offload::whole_layers});
        } else if (!mapped) {
            all.push_back({table_only, spare, mapped, &Offload::whole_layers});
        }
    }
    return all;
}

std::optional<Planner::Fit> Planner::find(const Budget& budget, int context, Headroom headroom) {
    for (const Candidate& candidate : candidates(budget, context, headroom)) {
        auto fit = candidate.layers != nullptr ? try_split(budget, candidate) : try_as_it_is(budget, candidate);
        if (fit) return fit;
    }
    return std::nullopt;
}

Limits Planner::limits_for(const Budget& budget, const Footprint& footprint, size_t memory) const {
    const int slots = std::min(options_.slots, footprint.max_rows);  // the engine warns of that
    return resolve_limits({.sizes = footprint.buffers(), .max_rows = slots}, {.slots = slots,
                                                                              .model_context = model_context_,
                                                                              .context = budget.context,
                                                                              .memory = memory,
                                                                              .cache_ram = options_.cache_ram,
                                                                              .cache_dir = options_.cache_dir});
}

Plan Planner::complete(const Budget& budget, const Fit& fit) const {
    const Footprint& footprint = fit.footprint;
    const double on_card = footprint.fraction_on(footprint.card);
    const double on_host = footprint.fraction_on(footprint.host);
    const size_t left = host_room(budget, footprint).value_or(0);
    const size_t set_aside = std::min(minus(left, part_of(fit.needed, on_host)) / 16, kMostSetAside);
    // Whatever is not taken keeps mapped experts in memory.
    const size_t host_share = footprint.disk.copy > 0 ? left / 4 : left - set_aside;
    // The cache's bookkeeping grows with the buffers.
    const auto server_for = [&](size_t bytes) {
        return server_share(program_, options_, footprint.buffers(), limits_for(budget, footprint, bytes).memory);
    };
    const size_t most =
        std::min(whole_of(budget.vram - fixed_bytes(footprint.card), on_card), whole_of(host_share, on_host));
    const size_t memory =
        first_where(fit.needed + 1, most + 1,
                    [&](size_t bytes) {
                        return part_of(bytes, on_host) + minus(server_for(bytes).total(), fit.server.total()) >
                               host_share;
                    }) -
        1;
    const ServerShare server = server_for(memory);
    const size_t growth = minus(server.total(), fit.server.total());

    const Limits limits = limits_for(budget, footprint, memory);
    const std::vector<AttentionShape> pages = page_layout(program_);
    Plan plan{.gpu = machine_.gpu,
              .offload = footprint.offload,
              .layers = program_.layers(),
              .on_disk = footprint.disk.copy,
              .card = {footprint.card.weights, footprint.card.workspace, part_of(limits.memory, on_card), budget.vram},
              .host = {footprint.host.weights, footprint.host.workspace, part_of(limits.memory, on_host),
                       ram_beside_gpu(budget)},
              .least_vram = card_bytes(footprint, fit.needed),
              .memory = memory,
              .context = limits.context,
              .slots = limits.slots,
              .kv_type = pages.empty() ? KvType::kF16 : pages.front().kv_type,
              .cache_ram = limits.cache_budget,
              .server = {server.requests, addresses_for(footprint).stacks}};
    if (plan.gpu) plan.gpu->free_memory = budget.vram;
    plan.host.bookkeeping = growth;
    share_what_is_left(plan, footprint, minus(left, set_aside + growth + plan.host.buffers), set_aside);
    return plan;
}

// Between the cache in host memory and large requests, which already have `set_aside`.
void Planner::share_what_is_left(Plan& plan, const Footprint& footprint, size_t left, size_t set_aside) const {
    const size_t traffic = most_traffic_bytes(footprint.buffers());
    const bool discrete = plan.gpu && plan.gpu->type == gpu::DeviceType::kDiscrete;
    plan.cache_host =
        options_.cache_host.value_or(discrete ? std::min(minus(left, traffic) / 4, kMostDefaultHostCache) : 0);
    if (options_.ram) plan.cache_host = std::min(plan.cache_host, minus(left, traffic));
    if (plan.cache_ram == 0 || !options_.cache_dir.empty()) plan.cache_host = 0;
    if (plan.cache_host > 0) {
        plan.host.bookkeeping += traffic;
        left = minus(left, traffic + plan.cache_host);
    }
    plan.host.large_requests = std::min(set_aside + (footprint.disk.copy > 0 ? 0 : left), kMostForLargeRequests);
    plan.server.bytes += plan.host.large_requests;
}

}  // namespace reprise
