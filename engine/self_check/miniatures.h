#pragma once

#include <vector>

#include "backends/program.h"
#include "models/families/model_config.h"

namespace reprise {

// Small models with random weights, each with every kind of op that `model` has. A layer's matrices have the types of
// one of the model's layers, and there are as many miniatures as it takes to meet each type, dense and routed.
// Feed-forward layers are as wide as the model's longest rows of weights, up to `most_columns`. If that is more than
// the least, the vocabulary is larger too.
std::vector<Program> make_miniatures(const ModelConfig& config, const Program& model, int most_columns);

}  // namespace reprise
