#include "engine/models/models.h"

#include <stdexcept>

namespace reprise {

Program record_model(const ModelConfig& config, const WeightTable& weights, bool draft_head) {
    Recorder recorder(config, weights);
    if (config.architecture == "qwen35") {
        record_qwen35(recorder, draft_head && config.has_draft_block);
    } else if (config.architecture == "llama" || config.architecture == "qwen3") {
        record_transformer(recorder);
    } else {
        throw std::runtime_error("unsupported model architecture " + config.architecture);
    }
    return recorder.finish();
}

}  // namespace reprise
