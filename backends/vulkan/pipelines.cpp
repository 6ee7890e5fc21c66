#include "backends/vulkan/pipelines.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "backends/vulkan/spirv.h"

namespace reprise::vulkan {

Pipelines::Pipelines(const Api& vk, const Adapter& adapter, VkDevice device)
    : vk_(vk), adapter_(adapter), device_(device) {
    const VkPushConstantRange params{VK_SHADER_STAGE_COMPUTE_BIT, 0, gpu::Launch::kMaxParamBytes};
    const VkPipelineLayoutCreateInfo create{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &params};
    check(vk_.CreatePipelineLayout(device_, &create, nullptr, &layout_), "create a pipeline layout");
}

Pipelines::~Pipelines() {
    for (const auto& [name, pipeline] : pipelines_) vk_.DestroyPipeline(device_, pipeline, nullptr);
    vk_.DestroyPipelineLayout(device_, layout_, nullptr);
}

VkPipeline Pipelines::of(std::string_view kernel) {
    const std::span<const Shader> shaders = embedded_shaders();
    const auto shader = std::ranges::find(shaders, kernel, &Shader::name);
    if (shader == shaders.end()) throw std::logic_error("no kernel is named " + std::string(kernel));
    VkPipeline& pipeline = pipelines_[shader->name];
    if (pipeline == VK_NULL_HANDLE) pipeline = compile(with_fixed_arithmetic(shader->words));
    return pipeline;
}

VkPipeline Pipelines::compile(std::vector<uint32_t> words) const {
    if (adapter_.keeps_small_halves) words = with_small_halves(std::move(words));
    const VkShaderModuleCreateInfo code{
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = 4 * words.size(), .pCode = words.data()};
    VkShaderModule module = VK_NULL_HANDLE;
    check(vk_.CreateShaderModule(device_, &code, nullptr, &module), "load a kernel");
    const auto [m, n, k] = adapter_.matrix_shape;
    const std::array<int, 5> values{adapter_.info.lanes, m, adapter_.info.type == gpu::DeviceType::kSoftware, n, k};
    const std::array<VkSpecializationMapEntry, 5> entries{{{0, 0, 4}, {1, 4, 4}, {2, 8, 4}, {3, 12, 4}, {4, 16, 4}}};
    const VkSpecializationInfo constants{entries.size(), entries.data(), sizeof values, values.data()};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo lanes{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
        static_cast<uint32_t>(adapter_.info.lanes)};
    const VkComputePipelineCreateInfo create{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, adapter_.sets_lanes ? &lanes : nullptr,
                  VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, VK_SHADER_STAGE_COMPUTE_BIT, module,
                  "main", &constants},
        .layout = layout_};
    VkPipeline pipeline = VK_NULL_HANDLE;
    const VkResult result = vk_.CreateComputePipelines(device_, VK_NULL_HANDLE, 1, &create, nullptr, &pipeline);
    vk_.DestroyShaderModule(device_, module, nullptr);
    check(result, "compile a kernel");
    return pipeline;
}

}  // namespace reprise::vulkan
