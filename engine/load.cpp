#include "engine/load.h"

#include <spdlog/fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "backends/cpu/copy_folder.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/extensions.h"
#include "backends/split/split_backend.h"
#include "backends/weights/quant_layout.h"
#include "engine/device_choice.h"
#include "engine/fit/advice.h"
#include "engine/fit/table.h"
#include "engine/self_check/self_check.h"
#include "models/families/equations.h"
#include "models/files/errors.h"
#include "models/files/experts_on_disk.h"
#include "platform/disk_file.h"
#include "platform/gpu_driver.h"
#include "platform/resources.h"
#include "platform/text.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Tries the devices in turn, and remembers why each was passed over.
class Loader {
public:
    Loader(const ModelFile& file, const LoadOptions& options)
        : file_(file),
          options_(options),
          program_(record(options.kv_type.value_or(KvType::kF16))),
          host_{.memory = available_memory(),
                .threads = options.threads > 0 ? options.threads : usable_cores(),
                .exact = options.exact,
                .addresses = available_addresses()} {
        if (options.only_avx2) limit_cpu_to_avx2();
        if (options.exact) cpu::extensions().bf16_dot = false;
        check_sizes(program_);
    }

    Plan plan() {
        Plan plan = options_.backend == "cpu" ? plan_on_cpu() : is_forced() ? plan_as_asked() : plan_on_best_device();
        if (plan.on_disk > 0) {
            const fs::path folder = weights_folder(options_.weights_dir);
            cpu::check_copy_root(folder);
            plan.weights_dir = folder;
        }
        return plan;
    }

    LoadedModel load() {
        while (true) {
            const Plan chosen = plan();
            if (!chosen.gpu)
                return {load_on_cpu(chosen), chosen.memory, chosen.device, chosen.cache_host, chosen.server};
            try {
                std::unique_ptr<Backend> backend = load_on_gpu(chosen);
                if (!backend) continue;
                return {std::move(backend), chosen.memory, chosen.device + ", " + placement_text(chosen),
                        chosen.cache_host, chosen.server};
            } catch (const std::runtime_error& error) {
                // A fault of the matrix units may also be why the device no longer opens.
                std::string reason = error.what();
                for (const auto* faults : {&unit_faults_, &int8_faults_}) {
                    const auto earlier = faults->find(device_label(*chosen.gpu));
                    if (earlier != faults->end()) reason += "; before that, " + earlier->second;
                }
                if (is_forced()) throw std::runtime_error(reason);
                pass_over(*chosen.gpu, reason);
            }
        }
    }

private:
    [[nodiscard]] Program record(KvType kv_type) const {
        return record_model(file_.config, *file_.weights, options_.draft_head, kv_type);
    }

    [[nodiscard]] bool is_forced() const { return options_.backend != "auto" || options_.device; }

    // The devices that can run the kernels, and have not been passed over. A backend is listed once, before any of its
    // devices is opened.
    const std::vector<DeviceOffer>& offers_of(const std::string& backend) {
        const auto [entry, is_new] = offers_.try_emplace(backend);
        std::vector<DeviceOffer>& offers = entry->second;
        if (!is_new) return offers;
        try {
            for (const gpu::DeviceInfo& info : options_.drivers.list(backend)) {
                found_gpu_ |= info.type != gpu::DeviceType::kSoftware;
                if (info.unusable.empty()) {
                    offers.push_back(
                        {info, gpu_backend_bytes(program_, info) + program_.sizes.state + program_.sizes.page});
                } else {
                    lacking_.push_back(device_label(info) + " lacks " + info.unusable);
                }
            }
        } catch (const std::runtime_error& error) {
            if (is_forced()) throw;
            reasons_.emplace_back(error.what());
        }
        return offers;
    }

    void pass_over(const gpu::DeviceInfo& device, const std::string& reason) {
        std::erase_if(offers_[device.api], [&](const DeviceOffer& offer) { return offer.info.index == device.index; });
        if (std::ranges::count(reasons_, reason) == 0) reasons_.push_back(reason);
    }

    // Why `auto` took no other device. Beside a GPU that holds the whole model, idle ones are not worth a word.
    [[nodiscard]] std::vector<std::string> passed_over(const Plan& plan) const {
        if (is_forced()) return {};
        if (!plan.gpu && !found_gpu_ && !has_gpu_driver()) return {"no GPU was found"};
        std::vector<std::string> reasons = reasons_;
        reasons.insert(reasons.end(), lacking_.begin(), lacking_.end());
        if (!plan.uses_cpu()) return reasons;
        for (const auto& [backend, offers] : offers_) {
            for (const auto& [info, needed] : offers) {
                if (info.type == gpu::DeviceType::kSoftware && !found_gpu_) {
                    reasons.push_back(device_label(info) + " is software");
                }
                if (info.type != gpu::DeviceType::kIntegrated || (plan.gpu && plan.gpu->name == info.name)) continue;
                reasons.push_back(fmt::format("{} is integrated{}, and is used only with {}", device_label(info),
                                              beats_the_cpu(info) ? "" : " without matrix units", flags_for(info)));
            }
        }
        return reasons;
    }

    [[nodiscard]] bool uses_matrix_units(const gpu::DeviceInfo& device) const {
        return device.has_matrix_units && !is_exact(device);
    }

    // GeForce cards are to default to int8, once its kernels have passed on a real GPU.
    [[nodiscard]] bool wants_int8() const { return options_.int8.value_or(false); }

    [[nodiscard]] bool uses_int8(const gpu::DeviceInfo& device) const {
        return wants_int8() && device.api == "cuda" && uses_matrix_units(device) &&
               !int8_faults_.contains(device_label(device));
    }

    [[nodiscard]] std::string why_not_int8(const gpu::DeviceInfo& device) const {
        return device.api == "cuda" ? int8_faults_.at(device_label(device)) : "only CUDA has int8 products";
    }

    [[nodiscard]] std::string why_portable(const gpu::DeviceInfo& device) const {
        if (!device.has_matrix_units) return "it has no matrix units";
        return options_.exact ? "--exact leaves its matrix units unused" : unit_faults_.at(device_label(device));
    }

    // Fills in the plan's line for the log. `reason` is why it has its device.
    [[nodiscard]] Plan described(Plan plan, const std::string& reason) const {
        std::vector<std::string> parts;
        std::vector<std::string> reasons = passed_over(plan);
        if (!reason.empty()) reasons.push_back(reason);
        if (plan.gpu) {
            const bool units = uses_matrix_units(*plan.gpu);
            const bool int8 = uses_int8(*plan.gpu);
            const char* const kernels = int8 ? "int8 matrix units" : units ? "matrix units" : "portable kernels";
            parts.push_back(device_label(*plan.gpu) + " with " + kernels);
            if (!units) reasons.push_back(why_portable(*plan.gpu));
            if (units && !int8 && wants_int8()) reasons.push_back(why_not_int8(*plan.gpu));
        }
        if (plan.uses_cpu()) {
            parts.push_back(fmt::format("CPU ({}), {} thread{}", cpu_instruction_set(), host_.threads,
                                        host_.threads == 1 ? "" : "s"));
        }
        plan.device = fmt::format("{} ({})", fmt::join(parts, ", and the "), fmt::join(reasons, "; "));
        return plan;
    }

    Plan plan_as_asked() {
        const std::string backend = backends_to_try(options_.backend, options_.device).front();
        const std::vector<DeviceOffer>& offers = offers_of(backend);
        if (offers.empty()) {
            fail("there is no usable {} device{}{}", backend, lacking_.empty() ? "" : "; ", fmt::join(lacking_, "; "));
        }
        return described(plan_on_gpu(choose_as_asked(options_.backend, options_.device, offers).info), "as asked");
    }

    Plan plan_on_best_device() {
        if (const std::optional<Plan> plan = plan_on_best_of(gpu::DeviceType::kDiscrete)) {
            return described(*plan, "the discrete GPU with the most free memory");
        }
        if (const std::optional<Plan> plan = plan_on_best_of(gpu::DeviceType::kIntegrated)) {
            // It has the same memory as the CPU, less a reserve for the system.
            Planner planner(program_, file_.config.context, host_, options_.fit);
            const std::optional<Plan> on_cpu = planner.plan(planner.budget());
            if (!on_cpu || !leaves_less_room(*plan, *on_cpu)) {
                return described(*plan, "an integrated GPU, for want of a discrete one");
            }
            reasons_.emplace_back("the CPU has more room for this model");
        }
        return plan_on_cpu();
    }

    std::optional<Plan> plan_on_best_of(gpu::DeviceType type) {
        std::optional<Plan> split;
        for (const std::string& backend : backends_to_try(options_.backend, options_.device)) {
            std::optional<Plan> plan;
            for (const DeviceOffer& offer : ranked_for_auto(offers_of(backend), type)) {
                try {
                    plan = plan_on_gpu(offer.info);
                    break;
                } catch (const std::runtime_error& error) {
                    pass_over(offer.info, error.what());
                }
            }
            // Another card may hold all of it. The same card through another API is no better.
            if (plan && !plan->uses_cpu() && !(split && split->gpu->name == plan->gpu->name)) return plan;
            if (!split) split = plan;
        }
        return split;
    }

    Plan plan_on_gpu(const gpu::DeviceInfo& device) {
        check_sizes_for_gpu(program_);
        Machine machine = host_;
        machine.gpu = device;
        machine.exact = is_exact(device);
        Planner planner(program_, file_.config.context, machine, options_.fit);
        std::optional<Plan> plan = plan_with_advice(planner, options_.alternatives);
        if (!plan) {
            const bool too_small = gpu_is_too_small(planner);
            if (is_forced() || (!too_small && misfit_.empty()))
                misfit_ = explain_misfit(planner, options_.alternatives);
            if (is_forced()) throw std::runtime_error(misfit_);
            fail("{} of {} is too little", size_text(planner.budget().vram), device_label(device));
        }
        return *plan;
    }

    // No other plan is made after this one, so the program may change to suit it.
    Plan plan_on_cpu() {
        if (!options_.kv_type && program_.sizes.page > 0 &&
            std::ranges::any_of(program_.matrices, is_quantized, &Matrix::type))
            program_ = record(KvType::kQ16);
        Planner planner(program_, file_.config.context, host_, options_.fit);
        std::optional<Plan> plan = plan_with_advice(planner, options_.alternatives);
        if (!plan) throw std::runtime_error(misfit_.empty() ? explain_misfit(planner, options_.alternatives) : misfit_);
        return described(*plan, is_forced() ? "as asked" : "");
    }

    [[nodiscard]] bool is_exact(const gpu::DeviceInfo& device) const {
        return options_.exact || unit_faults_.contains(device_label(device));
    }

    // The last step before weights are read.
    WeightsOnDisk announce(const Plan& plan) {
        if (options_.on_plan) options_.on_plan(plan);
        return plan.on_disk > 0 ? experts_on_disk(file_, program_, plan.weights_dir) : WeightsOnDisk{};
    }

    std::unique_ptr<Backend> load_on_cpu(const Plan& plan) {
        const WeightsOnDisk disk = announce(plan);
        return make_cpu_backend(std::move(program_), host_.threads, disk);
    }

    // Null if the matrix units fail the self-check. The device is then planned and opened again, as it may be lost.
    std::unique_ptr<Backend> load_on_gpu(const Plan& plan) {
        const gpu::DeviceInfo& info = *plan.gpu;
        const GpuOptions options{.exact = is_exact(info), .threads = host_.threads, .int8 = uses_int8(info)};
        const std::shared_ptr device = options_.drivers.open(info);
        try {
            const bool software = device->info().type == gpu::DeviceType::kSoftware;
            self_check(file_.config, program_, device, options, plan.offload,
                       software ? CheckDepth::kBrief : CheckDepth::kFull);
        } catch (const std::runtime_error& error) {
            if (!uses_matrix_units(info)) fail("{} failed its self-check: {}", device_label(info), error.what());
            (options.int8 ? int8_faults_ : unit_faults_)[device_label(info)] =
                fmt::format("its {}matrix units failed the self-check: {}", options.int8 ? "int8 " : "", error.what());
            return nullptr;
        }
        return make_split_backend(program_, plan.offload, device, options, announce(plan),
                                  [](const std::string& line) { spdlog::info("{}", line); });
    }

    const ModelFile& file_;
    const LoadOptions& options_;
    Program program_;
    Machine host_;
    std::map<std::string, std::vector<DeviceOffer>> offers_;  // by backend
    std::map<std::string, std::string> unit_faults_;          // by device: why its matrix units stay unused
    std::map<std::string, std::string> int8_faults_;          // and why they keep to f16
    std::vector<std::string> lacking_;                        // why devices cannot run the kernels
    std::vector<std::string> reasons_;                        // why backends and other devices were passed over
    bool found_gpu_ = false;
    std::string misfit_;  // advice that counts on a GPU
};

}  // namespace

Plan plan_model(const ModelFile& file, const LoadOptions& options) {
    return Loader(file, options).plan();
}

void check_room_for_copy(const Plan& plan, const fs::path& path, uint64_t bytes) {
    if (plan.on_disk == 0) return;
    const fs::path folder = nearest_that_exists(plan.weights_dir);
    const bool together = are_on_one_disk(folder, nearest_that_exists(path));
    const uint64_t needed = plan.on_disk + (together ? bytes : 0);
    if (const uint64_t room = std::max<int64_t>(disk_room(folder), 0); needed > room) {
        cpu::refuse_copy_root(plan.weights_dir,
                              fmt::format("it takes {}{}, and the disk has room for {}", size_text(needed),
                                          together ? " with the download" : "", size_text(room)));
    }
}

LoadedModel load_model(const ModelFile& file, const LoadOptions& options) {
    if (options.draft_head && !file.config.has_draft_block && !file.mtp_note.empty()) {
        spdlog::warn("Running without an MTP head: {}", file.mtp_note);
    }
    return Loader(file, options).load();
}

}  // namespace reprise
