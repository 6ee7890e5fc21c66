#pragma once

#include "backends/ops.h"
#include "engine/files/model_file.h"

namespace reprise::test {

struct Qwen35Shape {
    const char* name;
    int width;
    int layers;
    int ffn_width;
    int heads;
    int kv_heads;
    int delta_key_heads;
    int delta_value_heads;
    int vocab;
};

inline constexpr Qwen35Shape kTinyShape{"tiny", 256, 4, 512, 4, 1, 1, 2, 300};
inline constexpr Qwen35Shape kReleasedShapes[] = {{"0.8B", 1024, 24, 3584, 8, 2, 16, 16, 248320},
                                                  {"4B", 2560, 32, 9216, 16, 4, 16, 32, 248320},
                                                  {"27B", 5120, 64, 17408, 24, 4, 16, 48, 248320}};

ModelConfig qwen35_config(const Qwen35Shape& shape);

// A model with random weights, which times like a trained one. With Q4_K, it has Q6_K where a Q4_K_M file does.
Program make_standin(const ModelConfig& config, WeightType type);

}  // namespace reprise::test
