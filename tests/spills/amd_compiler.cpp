// Has the first Vulkan device compile every kernel that it could be given, and names each on stderr as it does so.
#include <cstdio>

#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/spirv.h"

int main() {
    using namespace reprise::vulkan;
    const Api vk;
    const Adapter adapter = find_adapters(vk).front();
    VkDevice device = create_device(vk, adapter);
    {
        Pipelines pipelines(vk, adapter, device);
        for (const Shader& shader : embedded_shaders()) {
            if (shader.name.starts_with("cooperative_") && !adapter.info.has_matrix_units) continue;
            std::fprintf(stderr, "Kernel: %s\n", std::string(shader.name).c_str());
            pipelines.of(shader.name);
        }
    }
    vk.DestroyDevice(device, nullptr);
}
