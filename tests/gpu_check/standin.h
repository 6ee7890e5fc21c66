#pragma once

#include "backends/gpu/matrix_units.h"
#include "backends/program.h"
#include "models/files/model_file.h"

namespace reprise::test {

inline constexpr int kTinyVocab = 300;
inline constexpr int kQwenVocab = 248320;

struct Standin {
    std::string name;
    ModelConfig config;
    WeightType type = WeightType::kQ4_K;  // to time it with
    bool brief = false;                   // only its products differ from another one's, so few steps are timed
    bool int8 = false;                    // as in GpuOptions

    [[nodiscard]] std::string title() const {
        return name + ", " + std::string(info_of(type).name) + (int8 ? ", int8" : "");
    }
};

// One of each family, with the released head sizes.
std::vector<Standin> tiny_standins();
std::vector<Standin> released_standins();
// The 4B with every matrix of one type, for each that GPUs keep in a low-bit format; and the two large models, shrunk
// for a 12 GB card.
std::vector<Standin> lowbit_standins();
// The quantised ones again, with int8 products; or none, if `units` lack those.
std::vector<Standin> int8_twins(std::vector<Standin> standins, const gpu::MatrixUnits* units);
// One layer of a transformer, which is nearly all large products.
ModelConfig wide_layer(int width);

// A model with random weights, which times like a trained one. With Q4_K, it has Q6_K where a Q4_K_M file does.
// It has an MTP head if `config.has_draft_block` is set.
Program make_standin(const ModelConfig& config, WeightType type);

}  // namespace reprise::test
