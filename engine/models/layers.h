#pragma once

#include <string>

#include "engine/models/recorder.h"

// The sub-layers that families share. Each adds its output to the residual stream x.
namespace reprise {

struct AttentionKind {
    bool normed = false;  // queries and keys have a norm for each head
    bool gated = false;
    int first_position = 0;
};

void attention(Recorder& r, const Value& x, AttentionKind kind, PageSlice slice);

// Only the part of attention() that later positions need.
void attention_keys(Recorder& r, const Value& x, AttentionKind kind, PageSlice slice);

void feed_forward(Recorder& r, const Value& x, const std::string& norm);

// Records the final norm and the output head, and returns what stands between them.
Value output_head(Recorder& r, const Value& x);

}  // namespace reprise
