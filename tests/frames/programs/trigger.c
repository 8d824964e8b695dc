/* Preloaded into a program with a window. It has RenderDoc capture the frame after number $CAPTURE_FRAME into
 * $CAPTURE_PATH, and then ends the program. Frames are counted as lavapipe sends them to the X server.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { MASK_OVERLAY = 8, SET_PATH = 11, COUNT_CAPTURES = 13, TRIGGER = 15 }; /* places in RenderDoc's table */
static void **api;
static int frames;

__attribute__((constructor)) static void start(void) {
    void *library = dlopen("librenderdoc.so", RTLD_NOW | RTLD_LOCAL);
    ((int (*)(int, void ***))dlsym(library, "RENDERDOC_GetAPI"))(10400, &api);
    ((void (*)(const char *))api[SET_PATH])(getenv("CAPTURE_PATH"));
    ((void (*)(unsigned, unsigned))api[MASK_OVERLAY])(0, 0);
}

typedef unsigned PutImage(void *, uint8_t, uint32_t, uint32_t, uint16_t, uint16_t, int16_t, int16_t, uint8_t, uint8_t,
                          uint32_t, const void *);

unsigned xcb_put_image(void *server, uint8_t format, uint32_t window, uint32_t context, uint16_t width, uint16_t height,
                       int16_t x, int16_t y, uint8_t pad, uint8_t depth, uint32_t size, const void *pixels) {
    if (((unsigned (*)(void))api[COUNT_CAPTURES])()) _exit(0);
    if (y == 0 && ++frames == atoi(getenv("CAPTURE_FRAME"))) ((void (*)(void))api[TRIGGER])();
    PutImage *real = (PutImage *)dlsym(dlopen("libxcb.so.1", RTLD_NOW), "xcb_put_image");
    return real(server, format, window, context, width, height, x, y, pad, depth, size, pixels);
}

/* A game's clock moves as it is read, so that its picture does not depend on the speed of the machine. */
unsigned SDL_GetTicks(void) {
    static unsigned milliseconds;
    return milliseconds += 50;
}
