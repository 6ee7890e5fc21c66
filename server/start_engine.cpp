#include "server/start_engine.h"

#include <spdlog/spdlog.h>

#include <tuple>
#include <utility>

#include "engine/drafting/draft_policy.h"
#include "server/monitoring/log.h"

namespace reprise {
namespace {

DraftMode draft_mode(const std::string& name) {
    if (name == "off") return DraftMode::kOff;
    if (name == "ngram") return DraftMode::kNgram;
    return name == "mtp" ? DraftMode::kMtp : DraftMode::kAuto;
}

LoadOptions load_options(const Config& config, const FoundModel& model) {
    const DraftMode draft = draft_mode(config.draft);
    std::ignore = DraftPolicy(draft, model.file.config.has_draft_block);  // refuses what the engine would
    return {.threads = config.threads,
            .draft_head = draft == DraftMode::kAuto || draft == DraftMode::kMtp,
            .backend = config.backend,
            .device = config.device,
            .exact = config.exact,
            .int8 = config.matmul == "auto" ? std::nullopt : std::optional(config.matmul == "int8"),
            .only_avx2 = config.cpu_isa == "avx2",
            .kv_type = kv_type_named(config.kv_type),
            .weights_dir = config.weights_dir,
            .fit = {config.vram, config.ram, config.context, config.slots, config.cache_ram, config.cache_host,
                    config.cache_dir, config.cache_dir_size},
            .alternatives = {model.variants, std::filesystem::is_directory(model.path)},
            .on_plan = config.command == Command::kServe ? log_plan : nullptr};
}

}  // namespace

Plan plan_engine(const Config& config, const FoundModel& model) {
    return plan_model(model.file, load_options(config, model));
}

void download_if_it_fits(const Config& config, FoundModel& model) {
    if (!model.download) return;
    check_room_for_copy(plan_engine(config, model), model.path, model.download_bytes);
    model.file = {};  // on a disk without sparse files, the headers' files take their full size while they are mapped
    model.file = std::exchange(model.download, {})();
}

std::unique_ptr<Engine> start_engine(const Config& config, const FoundModel& found, const EngineHooks& hooks) {
    const ModelFile& file = found.file;
    LoadedModel model = hooks.load(file, load_options(config, found));
    if (hooks.on_loaded) hooks.on_loaded(model.server);
    const EngineOptions options{.slots = config.slots,
                                .queue = config.queue,
                                .model_context = file.config.context,
                                .context = config.context,
                                .memory = model.free_memory,
                                .cache_ram = config.cache_ram,
                                .cache_dir = config.cache_dir,
                                .cache_dir_size = config.cache_dir_size,
                                .cache_dir_rate = config.cache_dir_rate,
                                .cache_host = model.cache_host,
                                .model_identity = config.cache_dir.empty() ? "" : weights_identity(file),
                                .draft = draft_mode(config.draft),
                                .stop_tokens = file.chat.stop_tokens,
                                .on_request_end = hooks.on_request_end};
    auto engine = std::make_unique<Engine>(std::move(model.backend), options);
    // A server has named its device in its plan.
    const std::string device = config.command == Command::kServe ? "" : " on " + model.description;
    spdlog::info("Loaded {}{}: {} slots, a context of {} tokens", file.config.architecture, device,
                 engine->status().slots, engine->context());
    return engine;
}

}  // namespace reprise
