/* Stands in for the Vulkan loader, and makes a real driver look like the weakest phone: Vulkan 1.1 with no extensions,
 * the specification's least limits, no filtering of 32-bit floats, and memory that is really not coherent. */
void *dlopen(const char *, int), *dlsym(void *, const char *), *malloc(unsigned long), free(void *), abort(void);
void *memcpy(void *, const void *, unsigned long), *memset(void *, int, unsigned long);
int strcmp(const char *, const char *);
#include <stddef.h>
#include <stdint.h>
#include "vulkan.cdef.h"

#define VULKAN_1_1 (1u << 22 | 1u << 12)
#define LOSES_THE_DEVICE 4242 /* a dispatch of this many workgroups */
#define WRAPPED(X)                                                                                                  \
    X(EnumerateInstanceVersion) X(EnumerateDeviceExtensionProperties) X(GetPhysicalDeviceProperties)                \
    X(GetPhysicalDeviceFeatures) X(GetPhysicalDeviceFormatProperties) X(GetPhysicalDeviceMemoryProperties)          \
    X(GetDeviceProcAddr) X(AllocateMemory) X(MapMemory) X(FreeMemory) X(FlushMappedMemoryRanges)                    \
    X(InvalidateMappedMemoryRanges) X(CmdDispatch) X(WaitForFences)
#define DECLARE(name) static PFN_vk##name real##name;
WRAPPED(DECLARE)

/* So few that an allocation which is never freed soon aborts. */
static struct Allocation { VkDeviceMemory memory; VkDeviceSize size; void *real, *cache; } allocations[48];
static int lost;

static struct Allocation *find(VkDeviceMemory memory) {
    for (int i = 0; i < 48; i++)
        if (allocations[i].memory == memory) return &allocations[i];
    abort();
}

static VkResult EnumerateInstanceVersion(uint32_t *version) {
    *version = VULKAN_1_1;
    return VK_SUCCESS;
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer, uint32_t *count, void *list) {
    *count = 0;
    return VK_SUCCESS;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    realGetPhysicalDeviceProperties(device, properties);
    properties->apiVersion = VULKAN_1_1;
    VkPhysicalDeviceLimits *l = &properties->limits;
    l->maxTexelBufferElements = 65536;
    l->maxUniformBufferRange = l->maxComputeSharedMemorySize = 16384;
    l->maxStorageBufferRange = 1 << 27;
    l->maxPushConstantsSize = l->maxPerStageResources = l->maxComputeWorkGroupInvocations = 128;
    l->maxBoundDescriptorSets = l->maxColorAttachments = l->maxPerStageDescriptorInputAttachments = 4;
    l->maxPerStageDescriptorStorageBuffers = l->maxPerStageDescriptorStorageImages = 4;
    l->maxPerStageDescriptorSamplers = l->maxPerStageDescriptorSampledImages = l->maxVertexInputAttributes = 16;
    l->maxPerStageDescriptorUniformBuffers = 12;
    l->maxVertexOutputComponents = l->maxFragmentInputComponents = 64;
    l->maxFragmentOutputAttachments = l->maxFragmentCombinedOutputResources = 4;
    l->maxVertexInputBindingStride = 2048;
    l->maxFramebufferWidth = l->maxFramebufferHeight = 4096;
    l->minTexelBufferOffsetAlignment = l->minUniformBufferOffsetAlignment = l->minStorageBufferOffsetAlignment = 256;
    for (int axis = 0; axis < 3; axis++) {
        l->maxComputeWorkGroupCount[axis] = 65535;
        l->maxComputeWorkGroupSize[axis] = axis < 2 ? 128 : 64;
    }
}

static void GetPhysicalDeviceFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures *features) {
    *features = (VkPhysicalDeviceFeatures){.robustBufferAccess = 1, .fragmentStoresAndAtomics = 1};
}

static void GetPhysicalDeviceFormatProperties(VkPhysicalDevice device, VkFormat format, VkFormatProperties *properties) {
    realGetPhysicalDeviceFormatProperties(device, format, properties);
    if (format >= VK_FORMAT_R32_UINT && format <= VK_FORMAT_R32G32B32A32_SFLOAT)
        properties->optimalTilingFeatures &= ~VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *properties) {
    realGetPhysicalDeviceMemoryProperties(device, properties);
    for (uint32_t i = 0; i < properties->memoryTypeCount; i++)
        properties->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info, void *hooks, VkDeviceMemory *memory) {
    if (info->allocationSize > 64 << 20) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkResult result = realAllocateMemory(device, info, hooks, memory);
    *find(0) = (struct Allocation){*memory, info->allocationSize};
    return result;
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, uint64_t at, uint64_t size, VkFlags flags, void **data) {
    struct Allocation *a = find(memory);
    *data = a->cache = memset(malloc(a->size), 0xCD, a->size);
    return realMapMemory(device, memory, at, size, flags, &a->real);
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, void *hooks) {
    free(find(memory)->cache);
    find(memory)->memory = 0;
    realFreeMemory(device, memory, hooks);
}

static VkResult FlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges) {
    for (struct Allocation *a; count--; memcpy(a->real, a->cache, a->size)) a = find(ranges[count].memory);
    return VK_SUCCESS;
}

static VkResult InvalidateMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges) {
    for (struct Allocation *a; count--; memcpy(a->cache, a->real, a->size)) a = find(ranges[count].memory);
    return VK_SUCCESS;
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    lost |= x == LOSES_THE_DEVICE;
    realCmdDispatch(commands, x, y, z);
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
    return lost ? VK_ERROR_DEVICE_LOST : realWaitForFences(device, count, fences, all, timeout);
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

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr real = dlsym(dlopen(LOADER, 2), "vkGetInstanceProcAddr");
    return wrap(name, real(instance, name));
}
