#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>
#endif

#ifndef TIME_LIMIT
#define TIME_LIMIT $time_limit /* seconds for each run, compiling included */
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
enum { EXIT_RIGHT = 0, EXIT_FAULT = 1, EXIT_CANNOT_RUN = 2 };

/* ---- 1. The part of Vulkan that this file uses, so that it needs no SDK. ---- */

_Static_assert(sizeof(void *) == 8, "handles are declared as pointers, which needs a 64-bit target");

$vulkan

#define DEFINE(name) static PFN_##name name;
DEFINE(vkGetInstanceProcAddr)
EACH_GLOBAL_FUNCTION(DEFINE)
EACH_INSTANCE_FUNCTION(DEFINE)
EACH_DEVICE_FUNCTION(DEFINE)

/* ---- 2. Opening a device. Features, the queue and memory types are chosen from what it reports. ---- */

struct FeatureStruct {
    VkStructureType type;
    const char *providers; /* the versions and extensions that bring it */
    uint32_t before_minor; /* from this version of Vulkan on, another struct has its features */
    size_t count;
    const char **names; /* NULL for a feature that stays off */
    const char *provider; /* the one that this device has, if any */
    struct { VkStructureType sType; void *pNext; uint32_t flags[64]; } features;
};

$tables

static VkInstance instance;
static VkPhysicalDevice physical;
static VkDevice device;
static VkQueue queue;
static uint32_t minor_version, queue_family, queue_flags;
static VkPhysicalDeviceProperties properties;
static VkPhysicalDeviceSubgroupProperties subgroups;
static VkPhysicalDeviceFeatures enabled_core_features;
static const char *running = "setup"; /* for messages */

/* Each version, extension, feature and property that the device has, with the extension that brings it, if any. */
static struct Offer { const char *name, *extension; } offers[4096];
static size_t offer_count;
static const char *enabled_extensions[256];
static uint32_t enabled_extension_count;
static VkDeviceMemory *memories;
static size_t memory_count;

/* End at once, since a driver that hangs would also hang in its exit handlers. */
static void stop(int status) {
    fflush(stdout);
    _Exit(status);
}

static void require(int holds, const char *what) {
    if (holds) return;
    printf("CANNOT RUN: this system lacks %s\n", what);
    stop(EXIT_CANNOT_RUN);
}

void require_limit(const char *name, uint64_t limit, uint64_t needed) {
    if (needed <= limit) return;
    printf("CANNOT RUN: %s is %llu, and %llu is needed\n", name, (unsigned long long)limit, (unsigned long long)needed);
    stop(EXIT_CANNOT_RUN);
}

#define CHECK(...) check_result(__VA_ARGS__, #__VA_ARGS__)
static void check_result(VkResult result, const char *call) {
    if (result == VK_SUCCESS) return;
    if (result == VK_TIMEOUT) {
        printf("FAULT: the %s did not end within %d s\n", running, TIME_LIMIT);
        stop(EXIT_FAULT);
    }
    int is_fault = device && result != VK_ERROR_OUT_OF_HOST_MEMORY && result != VK_ERROR_OUT_OF_DEVICE_MEMORY;
    printf("%s: in the %s, %.*s gave VkResult %d%s\n", is_fault ? "FAULT" : "CANNOT RUN", running,
           (int)strcspn(call, "("), call, result, result == VK_ERROR_DEVICE_LOST ? " (the device was lost)" : "");
    stop(is_fault ? EXIT_FAULT : EXIT_CANNOT_RUN);
}

static void *allocate(size_t size) {
    void *memory = calloc(size + 1, 1);
    require(memory != NULL, "memory");
    return memory;
}

static void add_offer(const char *name, const char *extension) {
    if (offer_count < COUNT(offers)) offers[offer_count++] = (struct Offer){name, extension};
}

/* Return the first of these names, which spaces separate, that the device has. Prefer one that needs no extension. */
static const struct Offer *find_offer(const char *names) {
    const struct Offer *found = NULL;
    while (*names) {
        size_t length = strcspn(names, " ");
        for (const struct Offer *offer = offers; offer < offers + offer_count; offer++) {
            if (strlen(offer->name) != length || strncmp(offer->name, names, length)) continue;
            if (!offer->extension) return offer;
            if (!found) found = offer;
        }
        names += length + (names[length] == ' ');
    }
    return found;
}

static int is_enabled(const char *extension) {
    for (uint32_t i = 0; i < enabled_extension_count; i++)
        if (!strcmp(enabled_extensions[i], extension)) return 1;
    return 0;
}

/* Enable an extension, if the device has it, and those that it depends on. */
static void enable_extension(const char *name) {
    const struct Offer *offer = find_offer(name);
    if (!offer || !offer->extension || is_enabled(name)) return;
    enabled_extensions[enabled_extension_count++] = name;
    for (size_t i = 0; dependencies[i][0]; i++)
        if (!strcmp(dependencies[i][0], name)) enable_extension(dependencies[i][1]);
}

int enable_any_of(const char *names) {
    const struct Offer *offer = find_offer(names);
    if (offer && offer->extension) enable_extension(offer->extension);
    return offer != NULL;
}

VkFormatProperties get_format(VkFormat format) {
    VkFormatProperties answer;
    vkGetPhysicalDeviceFormatProperties(physical, format, &answer);
    return answer;
}

int allows_access_without_format(VkFormat format, int is_image, uint64_t bit, const char *feature) {
    if (minor_version < 3 && !find_offer("VK_KHR_format_feature_flags2")) return enable_any_of(feature);
    VkFormatProperties3 wide = {.sType = VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_3};
    VkFormatProperties2 answer = {.sType = VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_2, .pNext = &wide};
    vkGetPhysicalDeviceFormatProperties2(physical, format, &answer);
    return ((is_image ? wide.optimalTilingFeatures : wide.bufferFeatures) & bit) != 0;
}

int can_make_image(const VkImageCreateInfo *info) {
    VkImageFormatProperties most;
    VkResult result = vkGetPhysicalDeviceImageFormatProperties(
        physical, info->format, info->imageType, info->tiling, info->usage, info->flags, &most);
    return result == VK_SUCCESS && info->extent.width <= most.maxExtent.width
        && info->extent.height <= most.maxExtent.height && info->extent.depth <= most.maxExtent.depth
        && info->arrayLayers <= most.maxArrayLayers && info->mipLevels <= most.maxMipLevels
        && (info->samples & most.sampleCounts);
}

/* Stop unless the device has all that the runs below use, and choose the extensions that they need. */
static void check_device(void) {
$checks
}

static void open_instance(void) {
#ifdef _WIN32
    HMODULE loader = LoadLibraryA("vulkan-1.dll");
    require(loader != NULL, "the Vulkan loader");
    vkGetInstanceProcAddr = (PFN_vkGetInstanceProcAddr)(PFN_vkVoidFunction)GetProcAddress(loader, "vkGetInstanceProcAddr");
#else
    const char *libraries[] = {getenv("VULKAN_LOADER"), "libvulkan.so.1", "libvulkan.so", "libvulkan.1.dylib"};
    void *loader = NULL;
    for (size_t i = 0; i < COUNT(libraries) && !loader; i++)
        if (libraries[i]) loader = dlopen(libraries[i], RTLD_NOW);
    require(loader != NULL, "the Vulkan loader (VULKAN_LOADER can give its path)");
    void *entry = dlsym(loader, "vkGetInstanceProcAddr");
    memcpy(&vkGetInstanceProcAddr, &entry, sizeof(entry));
#endif
    require(vkGetInstanceProcAddr != NULL, "the Vulkan loader");
#define LOAD_FROM_INSTANCE(name) name = (PFN_##name)vkGetInstanceProcAddr(instance, #name);
    EACH_GLOBAL_FUNCTION(LOAD_FROM_INSTANCE)
    require(vkEnumerateInstanceVersion != NULL, "Vulkan 1.1");
    uint32_t version, count;
    CHECK(vkEnumerateInstanceVersion(&version));
    minor_version = version >> 12 & 0x3ff;
    if (minor_version > $newest_minor) minor_version = $newest_minor;

    /* Without this extension the loader hides such drivers as MoltenVK. */
    const char *portability = "VK_KHR_portability_enumeration";
    uint32_t is_portable = 0;
    CHECK(vkEnumerateInstanceExtensionProperties(NULL, &count, NULL));
    VkExtensionProperties *extensions = allocate(count * sizeof(*extensions));
    CHECK(vkEnumerateInstanceExtensionProperties(NULL, &count, extensions));
    for (uint32_t i = 0; i < count; i++) is_portable |= !strcmp(extensions[i].extensionName, portability);
    free(extensions);

    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = is_portable, /* VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR */
        .pApplicationInfo = &(VkApplicationInfo){
            .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
            .pApplicationName = "gpuval",
            .apiVersion = 1 << 22 | minor_version << 12,
        },
        .enabledExtensionCount = is_portable,
        .ppEnabledExtensionNames = &portability,
    }, NULL, &instance));
    EACH_INSTANCE_FUNCTION(LOAD_FROM_INSTANCE)
}

/* Take the device whose number is `asked`, or whose name holds it. If it is NULL, take `usual` or else the first. */
static void choose_device(const char *asked, const char *usual) {
    uint32_t count;
    CHECK(vkEnumeratePhysicalDevices(instance, &count, NULL));
    VkPhysicalDevice *all = allocate(count * sizeof(*all));
    CHECK(vkEnumeratePhysicalDevices(instance, &count, all));
    int is_number = asked && strlen(asked) <= 2 && strspn(asked, "0123456789") == strlen(asked);
    for (uint32_t i = 0; i < count; i++) {
        vkGetPhysicalDeviceProperties(all[i], &properties);
        if (count > 1 || asked) printf("device %u: %s\n", i, properties.deviceName);
        int matches = is_number ? (uint32_t)atoi(asked) == i : !!strstr(properties.deviceName, asked ? asked : usual);
        if (matches && !physical) physical = all[i];
    }
    if (!physical && !asked && count) physical = all[0];
    free(all);
    require(physical != NULL, asked ? "a Vulkan device of that name or number" : "a Vulkan device");
    vkGetPhysicalDeviceProperties(physical, &properties);
    if ((properties.apiVersion >> 12 & 0x3ff) < minor_version) minor_version = properties.apiVersion >> 12 & 0x3ff;
    require(minor_version >= 1, "Vulkan 1.1");
}

static void get_properties(void *extension) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = extension};
    vkGetPhysicalDeviceProperties2(physical, &all);
}

/* Note the features that the device has among these, and turn off those that have no name. */
static void offer_features(const char **names, uint32_t *flags, size_t count, const char *extension) {
    for (size_t i = 0; i < count; i++) {
        if (!names[i]) flags[i] = 0;
        if (flags[i]) add_offer(names[i], extension);
    }
}

static void list_offers(void) {
    static const char *versions[] = {"VK_VERSION_1_0", "VK_VERSION_1_1", "VK_VERSION_1_2", "VK_VERSION_1_3"};
    static VkExtensionProperties *extensions;
    uint32_t count;
    for (uint32_t i = 0; i <= minor_version && i < COUNT(versions); i++) add_offer(versions[i], NULL);
    CHECK(vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL));
    extensions = allocate(count * sizeof(*extensions));
    CHECK(vkEnumerateDeviceExtensionProperties(physical, NULL, &count, extensions));
    for (uint32_t i = 0; i < count; i++) add_offer(extensions[i].extensionName, extensions[i].extensionName);

    vkGetPhysicalDeviceFeatures(physical, &enabled_core_features);
    offer_features(core_features, (uint32_t *)&enabled_core_features, COUNT(core_features), NULL);
    for (struct FeatureStruct *each = feature_structs; each < feature_structs + COUNT(feature_structs); each++) {
        const struct Offer *provider = find_offer(each->providers);
        if (!provider || minor_version >= each->before_minor) continue;
        each->provider = provider->name;
        each->features.sType = each->type;
        VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &each->features};
        vkGetPhysicalDeviceFeatures2(physical, &all);
        offer_features(each->names, each->features.flags, each->count, provider->extension);
    }

    subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES;
    get_properties(&subgroups);
    if (subgroups.quadOperationsInAllStages) add_offer("quadOperationsInAllStages", NULL);
#define OFFER_SUBGROUPS(bit) if (subgroups.supportedOperations & bit) add_offer(#bit, NULL);
    OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_BASIC_BIT) OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_VOTE_BIT)
    OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_BALLOT_BIT)
    OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_SHUFFLE_BIT) OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT)
    OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_CLUSTERED_BIT) OFFER_SUBGROUPS(VK_SUBGROUP_FEATURE_QUAD_BIT)

    const struct Offer *has_controls = find_offer("VK_VERSION_1_2 VK_KHR_shader_float_controls");
    VkPhysicalDeviceFloatControlsProperties controls = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
    if (has_controls) get_properties(&controls);
#define OFFER_CONTROL(name) if (controls.name) add_offer(#name, has_controls->extension);
#define OFFER_CONTROLS(name) OFFER_CONTROL(name##16) OFFER_CONTROL(name##32) OFFER_CONTROL(name##64)
    OFFER_CONTROLS(shaderSignedZeroInfNanPreserveFloat) OFFER_CONTROLS(shaderDenormPreserveFloat)
    OFFER_CONTROLS(shaderDenormFlushToZeroFloat) OFFER_CONTROLS(shaderRoundingModeRTEFloat)
    OFFER_CONTROLS(shaderRoundingModeRTZFloat)
}

static void print_device(void) {
    VkPhysicalDeviceDriverProperties driver = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    if (find_offer("VK_VERSION_1_2 VK_KHR_driver_properties")) get_properties(&driver);
    printf("running on %s, driver %s %s (0x%x), Vulkan %u.%u.%u\n", properties.deviceName, driver.driverName,
           driver.driverInfo, properties.driverVersion, properties.apiVersion >> 22,
           properties.apiVersion >> 12 & 0x3ff, properties.apiVersion & 0xfff);
}

/* Take a family that computes, and that also draws if there is one. */
static void choose_queue_family(void) {
    uint32_t count;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, NULL);
    VkQueueFamilyProperties *families = allocate(count * sizeof(*families));
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < count && !(queue_flags & VK_QUEUE_GRAPHICS_BIT); i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        queue_family = i;
        queue_flags = families[i].queueFlags;
    }
    free(families);
    require(queue_flags != 0, "a queue for compute");
}

/* Look a function up. Before it became part of Vulkan, its name ended in KHR. */
static PFN_vkVoidFunction find_device_function(const char *name, const char *older_name) {
    PFN_vkVoidFunction function = vkGetDeviceProcAddr(device, name);
    return function ? function : vkGetDeviceProcAddr(device, older_name);
}

/* Open a device, with every feature that it has in its version of Vulkan and in the extensions that are needed. */
static void open_device(const char *asked, const char *usual) {
    open_instance();
    choose_device(asked, usual);
    list_offers();
    print_device();
    choose_queue_family();
    check_device();
    void *chain = NULL;
    for (struct FeatureStruct *each = feature_structs; each < feature_structs + COUNT(feature_structs); each++) {
        if (!each->provider || (find_offer(each->provider)->extension && !is_enabled(each->provider))) continue;
        each->features.pNext = chain;
        chain = &each->features;
    }
    CHECK(vkCreateDevice(physical, &(VkDeviceCreateInfo){
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = chain,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &(VkDeviceQueueCreateInfo){
            .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
            .queueFamilyIndex = queue_family,
            .queueCount = 1,
            .pQueuePriorities = (float[]){1.0f},
        },
        .enabledExtensionCount = enabled_extension_count,
        .ppEnabledExtensionNames = enabled_extensions,
        .pEnabledFeatures = &enabled_core_features,
    }, NULL, &device));
#define LOAD_FROM_DEVICE(name) name = (PFN_##name)find_device_function(#name, #name "KHR");
    EACH_DEVICE_FUNCTION(LOAD_FROM_DEVICE)
    vkGetDeviceQueue(device, queue_family, 0, &queue);
}

static void close_device(void) {
    vkDestroyDevice(device, NULL);
    vkDestroyInstance(instance, NULL);
}

/* Allocate memory of the first type that has the required properties, and the preferred ones too if any has. */
static VkDeviceMemory allocate_memory(VkMemoryRequirements needs, uint32_t required, uint32_t preferred, uint32_t flags) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    uint32_t exotic = VK_MEMORY_PROPERTY_PROTECTED_BIT | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
    uint32_t chosen = UINT32_MAX;
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        uint32_t has = memory.memoryTypes[i].propertyFlags;
        if (!(needs.memoryTypeBits >> i & 1) || (has & (required | exotic)) != required) continue;
        if (chosen == UINT32_MAX || (has & preferred) > (memory.memoryTypes[chosen].propertyFlags & preferred)) chosen = i;
    }
    require(chosen != UINT32_MAX, "a fitting type of memory");
    require_limit("maxMemoryAllocationCount", properties.limits.maxMemoryAllocationCount, memory_count + 1);
    memories = realloc(memories, (memory_count + 1) * sizeof(*memories));
    require(memories != NULL, "memory");
    VkMemoryAllocateFlagsInfo with_flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, .flags = flags};
    CHECK(vkAllocateMemory(device, &(VkMemoryAllocateInfo){
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = flags ? &with_flags : NULL,
        .allocationSize = needs.size,
        .memoryTypeIndex = chosen,
    }, NULL, &memories[memory_count]));
    return memories[memory_count++];
}

/* Give a buffer memory that the host can reach, and return the host's address for it. */
char *bind_and_map_buffer(VkBuffer buffer, uint32_t flags) {
    VkMemoryRequirements needs;
    void *mapped;
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    uint32_t required = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    VkDeviceMemory memory = allocate_memory(needs, required, VK_MEMORY_PROPERTY_HOST_CACHED_BIT, flags);
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    CHECK(vkMapMemory(device, memory, 0, UINT64_MAX, 0, &mapped));
    return mapped;
}

void bind_image(VkImage image) {
    VkMemoryRequirements needs;
    vkGetImageMemoryRequirements(device, image, &needs);
    CHECK(vkBindImageMemory(device, image, allocate_memory(needs, 0, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0), 0));
}

void repeat_bytes(char *target, size_t size, const char *pattern, size_t pattern_size) {
    for (size_t i = 0; i < size; i++) target[i] = pattern[i % pattern_size];
}

char *copy_bytes(const char *source, size_t size) {
    return memcpy(allocate(size), source, size);
}

/* A wait may succeed on a lost device, so the last command of a run leaves a mark. */
static void check_end_mark(const char *memory, const char *mark) {
    if (!memcmp(memory, mark, strlen(mark))) return;
    printf("FAULT: the %s did not run to its end, as after a reset of the device\n", running);
    stop(EXIT_FAULT);
}

#ifndef _WIN32
/* A driver may hang in any call, and not only in the wait, which has a time limit of its own. */
static char late_message[128];
static void stop_late(int signal_number) {
    (void)signal_number;
    ssize_t written = write(STDOUT_FILENO, late_message, strlen(late_message));
    (void)written;
    _Exit(EXIT_FAULT);
}
#endif

/* Do one of the runs below within the time limit. */
static void run_in_time(const char *name, void (*run)(char *outputs[]), char *outputs[]) {
    running = name;
    printf("running the %s\n", name);
    fflush(stdout);
#ifndef _WIN32
    snprintf(late_message, sizeof(late_message), "FAULT: the %s did not end within %d s\n", name, TIME_LIMIT);
    signal(SIGALRM, stop_late);
    alarm(TIME_LIMIT);
#endif
    run(outputs);
    while (memory_count) vkFreeMemory(device, memories[--memory_count], NULL);
#ifndef _WIN32
    alarm(0);
#endif
}

/* ---- 3. The shaders and the inputs. ---- */

$data

/* ---- 4. The test: every Vulkan call, in order. ---- */

$runs

$main
