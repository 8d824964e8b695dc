/* Stands in for a Vulkan driver that compiles unpackSnorm4x8 as unpackUnorm4x8. It wraps the library DRIVER, and calls
 * its device "Miscompiling GPU". RenderDoc and gpuval both load it through a manifest, as they would any driver.
 */
void *dlopen(const char *, int), *dlsym(void *, const char *), *malloc(unsigned long), free(void *);
void *memcpy(void *, const void *, unsigned long);
char *strcpy(char *, const char *);
int strcmp(const char *, const char *);
#include <stddef.h>
#include <stdint.h>
#include "vulkan.cdef.h"

#define WRAPPED(X)                                                                              \
    X(GetDeviceProcAddr) X(CreateShaderModule) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
    X(GetPhysicalDeviceProperties2KHR)
#define DECLARE(name) static PFN_vk##name real##name;
WRAPPED(DECLARE)

enum { HEADER_WORDS = 5, OP_EXT_INST_IMPORT = 11, OP_EXT_INST = 12, UNPACK_SNORM_4X8 = 63, UNPACK_UNORM_4X8 = 64 };
static const char NAME[] = "Miscompiling GPU";

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info, void *hooks, VkShaderModule *out) {
    uint32_t *words = memcpy(malloc(info->codeSize), info->pCode, info->codeSize), glsl = 0;
    for (uint32_t *at = words + HEADER_WORDS; at < words + info->codeSize / 4; at += *at >> 16) {
        uint16_t opcode = *at;
        if (opcode == OP_EXT_INST_IMPORT && !strcmp((char *)(at + 2), "GLSL.std.450")) glsl = at[1];
        if (opcode == OP_EXT_INST && at[3] == glsl && at[4] == UNPACK_SNORM_4X8) at[4] = UNPACK_UNORM_4X8;
    }
    VkShaderModuleCreateInfo altered = *info;
    altered.pCode = words;
    VkResult result = realCreateShaderModule(device, &altered, hooks, out);
    free(words);
    return result;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    realGetPhysicalDeviceProperties(device, properties);
    strcpy(properties->deviceName, NAME);
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    realGetPhysicalDeviceProperties2(device, properties);
    strcpy(properties->properties.deviceName, NAME);
}

static void GetPhysicalDeviceProperties2KHR(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    realGetPhysicalDeviceProperties2KHR(device, properties);
    strcpy(properties->properties.deviceName, NAME);
}

static PFN_vkVoidFunction wrap(const char *wanted, PFN_vkVoidFunction real) {
    PFN_vkVoidFunction GetDeviceProcAddr(VkDevice, const char *);
#define SWAP(name) if (real && !strcmp(wanted, "vk" #name)) return real##name = (PFN_vk##name)real, (PFN_vkVoidFunction)name;
    WRAPPED(SWAP)
    return real;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return wrap(name, realGetDeviceProcAddr(device, name));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((VkResult (*)(uint32_t *))dlsym(dlopen(DRIVER, 2), __func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    return wrap(name, ((PFN_vkGetInstanceProcAddr)dlsym(dlopen(DRIVER, 2), __func__))(instance, name));
}
