#pragma once

#include <optional>
#include <vector>

#include "engine/fit/footprint.h"
#include "engine/fit/gpu_budget.h"
#include "engine/fit/server_share.h"
#include "engine/scheduler/limits.h"

namespace reprise {

// What a model is fitted into. Advice varies these to find what would fit.
struct Budget {
    size_t vram = 0;
    size_t ram = 0;
    std::optional<int> context;
    double weight_scale = 1;
    double page_scale = 1;
};

// The least of [low, high) for which `holds`, which must stay true from there on; or else `high`.
template <class Number, class Predicate>
Number first_where(Number low, Number high, Predicate holds) {
    while (low < high) {
        const Number middle = low + (high - low) / 2;
        if (holds(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

// Fits one model to one machine. It reads no weights and asks the system nothing. The program must outlive it.
class Planner {
public:
    // Throws if the context that is asked for is longer than the model's.
    Planner(const Program& program, int model_context, Machine machine, FitOptions options);
    Planner(const Planner&) = delete;
    Planner& operator=(const Planner&) = delete;

    [[nodiscard]] const Program& program() const { return program_; }
    [[nodiscard]] const Machine& machine() const { return machine_; }
    // What the machine and the options give.
    [[nodiscard]] Budget budget() const;
    // The budget's `ram`, less what an integrated GPU takes of it.
    [[nodiscard]] size_t ram_beside_gpu(const Budget& budget) const;
    // The context that is asked for, or else the least for which weights are moved out of the way.
    [[nodiscard]] int useful_context(const Budget& budget) const;

    // Settles for less than a useful context if it must, unless one is asked for.
    std::optional<Plan> plan(const Budget& budget);
    bool fits_useful_context(const Budget& budget) {
        return find(budget, useful_context(budget), Headroom::kNone).has_value();
    }

private:
    // kSome also asks for a few spare states, and for a longer context where that costs little speed.
    enum class Headroom : uint8_t { kNone, kSome };
    struct Room {
        int context = 0;
        int spare_states = 0;
    };
    // A way to place the model, and the room that it must leave.
    struct Candidate {
        Offload offload;
        Room room;
        bool mapped = false;              // the CPU's experts are read from a copy on disk
        int Offload::* layers = nullptr;  // if set, as many of these leave the GPU as it takes
    };
    struct Fit {
        Footprint footprint;
        size_t needed = 0;   // for buffers
        ServerShare server;  // within the host's workspace
    };

    Fit measure(const Budget& budget, const Candidate& candidate);
    [[nodiscard]] std::optional<size_t> host_room(const Budget& budget, const Footprint& footprint) const;
    [[nodiscard]] AddressShares addresses_for(const Footprint& footprint) const;
    std::optional<Fit> try_as_it_is(const Budget& budget, const Candidate& candidate);
    std::optional<Fit> try_fewest_layers(const Budget& budget, Candidate candidate);
    std::optional<Fit> try_split(const Budget& budget, Candidate candidate);
    std::vector<Candidate> candidates(const Budget& budget, int context, Headroom headroom);
    std::optional<Fit> find(const Budget& budget, int context, Headroom headroom);
    [[nodiscard]] Limits limits_for(const Budget& budget, const Footprint& footprint, size_t memory) const;
    [[nodiscard]] Plan complete(const Budget& budget, const Fit& fit) const;
    void share_what_is_left(Plan& plan, const Footprint& footprint, size_t left, size_t set_aside) const;

    const Program& program_;
    int model_context_;
    Machine machine_;
    FitOptions options_;
    Footprints footprints_;
};

}  // namespace reprise
