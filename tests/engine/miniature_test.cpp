#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <set>

#include "backends/split/split_backend.h"
#include "engine/self_check/miniatures.h"
#include "models/families/architecture.h"
#include "models/families/equations.h"
#include "platform/bytes.h"
#include "tests/engine/shaped_model.h"

namespace reprise::test {
namespace {

// The kinds of op in a model, and the names of its matrices without their layers' numbers.
std::set<std::string> parts_of(const Program& program) {
    std::set<std::string> parts;
    for (const Op& op : program.ops) parts.insert("op " + std::to_string(op.index()));
    if (program.draft) {
        for (const Op& op : program.draft->ops) parts.insert("draft op " + std::to_string(op.index()));
    }
    for (const AttendOp* op : ops_of<AttendOp>(program)) {
        const AttentionShape& shape = op->shape;
        parts.insert(fmt::format("heads of {}, {} to a key, of type {}", shape.head_size, shape.heads / shape.kv_heads,
                                 static_cast<int>(shape.kv_type)));
    }
    for (const Matrix& matrix : program.matrices) {
        parts.insert(matrix.name.substr(matrix.name.starts_with("blk.") ? matrix.name.find('.', 4) : 0));
    }
    return parts;
}

// The types of the trunk's matrices, each with the kind of op that uses it.
std::set<std::pair<WeightType, size_t>> types_of(std::span<const Program> programs) {
    std::set<std::pair<WeightType, size_t>> types;
    for (const Program& program : programs) {
        for (const Op& op : program.ops) {
            for (const MatrixId id : describe(op, program).matrices)
                types.emplace(program.matrices[id].type, op.index());
        }
    }
    return types;
}

std::vector<Program> full_miniatures(const ModelConfig& config, const Program& model) {
    return make_miniatures(config, model, 4096);
}

}  // namespace

TEST_CASE("every family has a tiny stand-in") {
    for (const Architecture& architecture : all_architectures()) {
        CAPTURE(architecture.name);
        CHECK(std::ranges::any_of(tiny_standins(), [&](const Standin& standin) {
            return standin.config.equations == architecture.equations;
        }));
    }
}

TEST_CASE("a miniature has every kind of op and matrix that its model has") {
    for (const std::vector<Standin>& standins : {tiny_standins(), released_standins()}) {
        for (const Standin& standin : standins) {
            CAPTURE(standin.name);
            const ModelConfig config = config_named(standin.name);
            const Program model = shaped_model(config, all_of_type(WeightType::kQ8_0), KvType::kQ8);
            const std::vector<Program> miniatures = make_miniatures(config, model, kMiniatureSize);
            REQUIRE(miniatures.size() == 1);
            CHECK(parts_of(miniatures[0]) == parts_of(model));
        }
    }
}

TEST_CASE("a miniature keeps a kind of layer that comes only once, and late") {
    ModelConfig config = config_named("Qwen3.5 35B-A3B");
    const std::set<std::string> usual = parts_of(shaped_model(config, all_of_type(WeightType::kF16)));
    config.layer_kinds.back().feed_forward = FeedForward::kDense;
    const Program model = shaped_model(config, all_of_type(WeightType::kF16));
    REQUIRE(parts_of(model) != usual);
    CHECK(parts_of(make_miniatures(config, model, kMiniatureSize).at(0)) == parts_of(model));
    CHECK(miniature_of(config).layers == 3);
}

TEST_CASE("miniatures meet every type of a model that has more of them than one can hold") {
    ModelConfig config = config_named("Qwen3.5 35B-A3B");
    config.has_draft_block = false;
    const Program model = shaped_model(config, [](const std::string& name) {
        if (!name.starts_with("blk.")) return name == "output.weight" ? WeightType::kQ6_K : WeightType::kQ4_K;
        return kWeightTypes[(std::stoul(name.substr(4)) + name.size()) % std::size(kWeightTypes)].type;
    });
    const std::vector<Program> miniatures = make_miniatures(config, model, kMiniatureSize);
    CHECK(miniatures.size() > 1);
    CHECK(types_of(miniatures) == types_of({&model, 1}));
    CHECK(miniatures[0].matrices[miniatures[0].head].type == WeightType::kQ6_K);
}

TEST_CASE("a miniature has a long product with few rows, and fits wherever its model does") {
    for (const Standin& standin : released_standins()) {
        CAPTURE(standin.name);
        const ModelConfig config = config_named(standin.name);
        const Program model = shaped_model(config, all_of_type(WeightType::kQ8_0));
        const Program miniature = full_miniatures(config, model).at(0);
        const auto longest = [](const Program& one) { return std::ranges::max(one.matrices, {}, &Matrix::cols); };
        CHECK(longest(miniature).cols == std::min(4096, longest(model).cols));
        CHECK(longest(miniature).rows == kMiniatureSize);
        CHECK(miniature.matrices[miniature.head].rows > 132 * 128);  // a block for each of an H100's multiprocessors
        for (const size_t memory : {kGiB, 80 * kGiB}) {
            const gpu::DeviceInfo device{.free_memory = memory, .total_memory = memory, .max_allocation = memory};
            const Offload most{.expert_layers = config.layers, .whole_layers = config.layers, .embedding = true};
            const Offload offload = memory == kGiB ? most : Offload{};
            CHECK(gpu_backend_bytes(miniature, device) <= split_backend_bytes(model, offload, device, {}).device);
        }
    }
}

TEST_CASE("a miniature of large weights is narrower") {
    const ModelConfig config = config_named("Qwen3.5 35B-A3B");
    const Program miniature = full_miniatures(config, shaped_model(config, all_of_type(WeightType::kF32))).at(0);
    size_t bytes = 0;
    for (const Matrix& matrix : miniature.matrices) bytes += matrix.bytes();
    CHECK(bytes <= 52 * kMiB);
}

}  // namespace reprise::test
