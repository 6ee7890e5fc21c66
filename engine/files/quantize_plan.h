#pragma once

#include <string>

#include "engine/files/stored_weights.h"

namespace reprise {

// Marks each matrix for conversion as `--quantize <name>` asks. Throws for an unknown name, listing the known ones.
void plan_quantization(const std::string& name, const ModelConfig& config, TensorMap& tensors);

}  // namespace reprise
