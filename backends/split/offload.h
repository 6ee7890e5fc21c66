#pragma once

namespace reprise {

// What stays in host memory when a model runs on a GPU. The output head and the draft head are always on the GPU.
struct Offload {
    int expert_layers = 0;  // this many first layers run their routed experts on the CPU
    int whole_layers = 0;   // this many first layers run wholly on the CPU, and keep their state, keys and values there
    // The GPU looks tokens up in host memory, which changes no result. A table that is also the head stays on the GPU.
    bool embedding = false;
    // Long steps stream the CPU's matrices to the GPU, which multiplies with the CPU's bits.
    bool streams_weights = false;

    bool operator==(const Offload&) const = default;
};

}  // namespace reprise
