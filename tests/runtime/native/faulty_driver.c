/* Stands in for the Vulkan loader, and gives a real driver the one fault that $FAULT names. If DRIVER is defined, it
 * stands in for that driver's library, for a client that opens the loader itself.
 *
 *   incomplete, null, garbage   compiling a pipeline gives a code of success, and no usable handle
 *   module                      so does making a shader module
 *   skipped                     a submission does nothing, and its fence succeeds
 *   lost                        a dispatch does nothing and its fence succeeds, but the next submission fails
 *   discrete                    mapped memory is not device-local, and a timestamp aborts if a shader's buffer is in it
 *   bare                        the features and properties in `strip` are missing
 *   partial                     a compute pipeline is refused unless it asks for full subgroups
 *   subset                      it is a portability driver, with none of that extension's features
 *   an extension's name         enabling that extension aborts
 */
void *dlopen(const char *, int), *dlsym(void *, const char *), abort(void);
char *getenv(const char *), *strcpy(char *, const char *);
int strcmp(const char *, const char *);
#include <stddef.h>
#include <stdint.h>
#include "vulkan.cdef.h"

#define WRAPPED(X)                                                                                                  \
    X(GetDeviceProcAddr) X(CreateComputePipelines) X(CreateGraphicsPipelines) X(CreateShaderModule) X(QueueSubmit)  \
    X(CmdDispatch) X(GetPhysicalDeviceMemoryProperties) X(GetBufferMemoryRequirements) X(AllocateMemory)            \
    X(MapMemory) X(BindBufferMemory) X(UpdateDescriptorSets) X(CmdWriteTimestamp) X(GetPhysicalDeviceFeatures)      \
    X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFormatProperties2)           \
    X(EnumerateDeviceExtensionProperties) X(CreateDevice) X(GetPhysicalDeviceFormatProperties)
#define DECLARE(name) static PFN_vk##name real##name;
WRAPPED(DECLARE)

enum { DEVICE_LOCAL_TYPE, HOST_TYPE };
static int doomed, lost, shader_uses_host_memory;
static VkDeviceMemory host_memory;
static VkBuffer host_buffers[256];
static int host_buffer_count;

static int has(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static int refuses(VkPipeline *pipeline, VkResult *result) {
    *pipeline = has("garbage") ? (VkPipeline)8 : 0;
    *result = has("null") ? VK_SUCCESS : VK_INCOMPLETE;
    return has("incomplete") || has("null") || has("garbage");
}

static VkResult CreateComputePipelines(VkDevice device, void *cache, uint32_t count, VkComputePipelineCreateInfo *info, void *hooks, VkPipeline *out) {
    VkResult result;
    if (has("partial") && !(info->stage.flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT)) return VK_ERROR_UNKNOWN;
    return refuses(out, &result) ? result : realCreateComputePipelines(device, cache, count, info, hooks, out);
}

static VkResult CreateGraphicsPipelines(VkDevice device, void *cache, uint32_t count, void *info, void *hooks, VkPipeline *out) {
    VkResult result;
    return refuses(out, &result) ? result : realCreateGraphicsPipelines(device, cache, count, info, hooks, out);
}

static VkResult CreateShaderModule(VkDevice device, void *info, void *hooks, VkShaderModule *out) {
    return has("module") ? VK_INCOMPLETE : realCreateShaderModule(device, info, hooks, out);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    if (has("lost")) doomed = 1;
    else realCmdDispatch(commands, x, y, z);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    if (lost) return realQueueSubmit(queue, 0, submissions, fence), VK_ERROR_DEVICE_LOST; /* a wait still ends */
    lost = doomed;
    return realQueueSubmit(queue, has("skipped") ? 0 : count, submissions, fence);
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *memory) {
    realGetPhysicalDeviceMemoryProperties(device, memory);
    if (!has("discrete")) return;
    memory->memoryTypeCount = 2;
    memory->memoryTypes[HOST_TYPE] = memory->memoryTypes[0];
    memory->memoryTypes[HOST_TYPE].propertyFlags &= ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    memory->memoryTypes[DEVICE_LOCAL_TYPE].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
    realGetBufferMemoryRequirements(device, buffer, needs);
    if (has("discrete")) needs->memoryTypeBits = 3;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info, void *hooks, VkDeviceMemory *memory) {
    VkMemoryAllocateInfo real = *info;
    real.memoryTypeIndex = 0;
    VkResult result = realAllocateMemory(device, &real, hooks, memory);
    if (info->memoryTypeIndex == HOST_TYPE) host_memory = *memory;
    return result;
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, uint64_t at, uint64_t size, VkFlags flags, void **data) {
    if (has("discrete") && memory != host_memory) return VK_ERROR_MEMORY_MAP_FAILED;
    return realMapMemory(device, memory, at, size, flags, data);
}

static VkResult BindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    if (memory == host_memory) host_buffers[host_buffer_count++ % 256] = buffer;
    return realBindBufferMemory(device, buffer, memory, offset);
}

static void UpdateDescriptorSets(VkDevice device, uint32_t count, const VkWriteDescriptorSet *writes, uint32_t copies, void *list) {
    shader_uses_host_memory = 0;
    for (uint32_t write = 0; write < count; write++)
        for (int i = 0; i < 256 && writes[write].pBufferInfo; i++)
            shader_uses_host_memory |= host_buffers[i] == writes[write].pBufferInfo->buffer;
    realUpdateDescriptorSets(device, count, writes, copies, list);
}

static void CmdWriteTimestamp(VkCommandBuffer commands, VkPipelineStageFlagBits stage, VkQueryPool pool, uint32_t query) {
    if (shader_uses_host_memory) abort();
    realCmdWriteTimestamp(commands, stage, pool, query);
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer, uint32_t *count, VkExtensionProperties *list) {
    if (!has("subset")) return realEnumerateDeviceExtensionProperties(device, layer, count, list);
    *count = 1;
    if (list) strcpy(list->extensionName, "VK_KHR_portability_subset");
    return VK_SUCCESS;
}

static VkResult CreateDevice(VkPhysicalDevice physical, VkDeviceCreateInfo *info, void *hooks, VkDevice *device) {
    if (has("subset")) info->enabledExtensionCount = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (has(info->ppEnabledExtensionNames[i])) abort();
    return realCreateDevice(physical, info, hooks, device);
}

static void strip(VkBaseOutStructure *link) {
#define CLEAR(type, name, field) if (link->sType == VK_STRUCTURE_TYPE_##type) ((Vk##name *)link)->field = 0;
    for (; link && has("bare"); link = link->pNext) {
        CLEAR(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, PhysicalDeviceVulkan12Features, shaderSubgroupExtendedTypes)
        CLEAR(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, PhysicalDeviceVulkan12Features, shaderSharedInt64Atomics)
        CLEAR(PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT, PhysicalDeviceShaderAtomicFloatFeaturesEXT, shaderSharedFloat32AtomicAdd)
        CLEAR(PHYSICAL_DEVICE_SHADER_CLOCK_FEATURES_KHR, PhysicalDeviceShaderClockFeaturesKHR, shaderDeviceClock)
        CLEAR(PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, PhysicalDeviceSubgroupProperties, quadOperationsInAllStages)
        CLEAR(PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES, PhysicalDeviceFloatControlsProperties, shaderSignedZeroInfNanPreserveFloat16)
        CLEAR(PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES, PhysicalDeviceFloatControlsProperties, roundingModeIndependence) /* 32-bit only */
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES)
            ((VkPhysicalDeviceFloatControlsProperties *)link)->shaderRoundingModeRTZFloat16 = 1;
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
            ((VkPhysicalDeviceSubgroupProperties *)link)->supportedStages |= VK_SHADER_STAGE_VERTEX_BIT;
    }
}

static void GetPhysicalDeviceFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures *features) {
    realGetPhysicalDeviceFeatures(device, features);
    if (has("bare")) features->vertexPipelineStoresAndAtomics = features->fragmentStoresAndAtomics = 0;
    if (has("bare")) features->shaderStorageImageReadWithoutFormat = 0;
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
    realGetPhysicalDeviceFeatures2(device, features);
    strip(features->pNext);
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    realGetPhysicalDeviceProperties2(device, properties);
    strip(properties->pNext);
}

static void GetPhysicalDeviceFormatProperties(VkPhysicalDevice device, VkFormat format, VkFormatProperties *properties) {
    realGetPhysicalDeviceFormatProperties(device, format, properties);
    if (has("bare") && format == VK_FORMAT_R32_SINT) properties->optimalTilingFeatures &= ~VK_FORMAT_FEATURE_STORAGE_IMAGE_ATOMIC_BIT;
}

static void GetPhysicalDeviceFormatProperties2(VkPhysicalDevice device, VkFormat format, VkFormatProperties2 *properties) {
    realGetPhysicalDeviceFormatProperties2(device, format, properties);
    VkFormatProperties3 *more = properties->pNext;
    if (has("bare") && more && format != VK_FORMAT_R32_SFLOAT)
        more->optimalTilingFeatures &= ~(1ull << 31); /* VK_FORMAT_FEATURE_2_STORAGE_READ_WITHOUT_FORMAT_BIT */
}

static PFN_vkVoidFunction wrap(const char *wanted, PFN_vkVoidFunction real);

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return wrap(name, realGetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction wrap(const char *wanted, PFN_vkVoidFunction real) {
#define SWAP(name) if (!strcmp(wanted, "vk" #name)) return real##name = (PFN_vk##name)real, (PFN_vkVoidFunction)name;
    WRAPPED(SWAP)
    return real;
}

#ifdef DRIVER
VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((VkResult (*)(uint32_t *))dlsym(dlopen(DRIVER, 2), __func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkVoidFunction real = ((PFN_vkGetInstanceProcAddr)dlsym(dlopen(DRIVER, 2), __func__))(instance, name);
    return real ? wrap(name, real) : real;
}
#else
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr real = dlsym(dlopen(LOADER, 2), "vkGetInstanceProcAddr");
    return wrap(name, real(instance, name));
}
#endif
