/* Lets the host write memory, read memory and call functions in this process. It knows no Vulkan type, and speaks
 * only on its standard streams. Both ends are 64-bit little-endian. remote.py is the other end.
 *
 * There are no headers, so that it compiles for Android without bionic's. */
typedef unsigned long word;
long read(int, void *, word), write(int, const void *, word);
int dup(int), dup2(int, int);
void *realloc(void *, word), *memcpy(void *, const void *, word), *dlopen(const char *, int), *dlsym(void *, const char *);
void _exit(int);

enum { VERSION = 1, ARENA_BYTES = 64 << 20, RTLD_NOW = 2 };
enum { WRITE = 1, READ, CALL, CHECKED_CALL, SYNC };
enum { HOST_GONE = 0, NO_MEMORY = 70, BAD_REQUEST };

static int host;
static char *replies;
static word used, room;

static void receive(void *into, word size) {
    for (long count; size; size -= count, into = (char *)into + count)
        if ((count = read(0, into, size)) <= 0) _exit(HOST_GONE);
}

/* Replies wait for the end of the batch, so that the two ends are never both writing. */
static void reply(const void *data, word size) {
    if (used + size > room && !(replies = realloc(replies, room = used + size + (1 << 16)))) _exit(NO_MEMORY);
    memcpy(replies + used, data, size);
    used += size;
}

static void flush(void) {
    for (long sent = 0, count; used; sent += count, used -= count)
        if ((count = write(host, replies + sent, used)) <= 0) _exit(HOST_GONE);
}

/* The arguments are names for the Vulkan loader, to try in turn. */
int main(int argc, char **argv) {
    host = dup(1);
    dup2(2, 1); /* drivers print */
    void *loader = 0, *arena = realloc(0, ARENA_BYTES);
    if (!arena) _exit(NO_MEMORY);
    for (int i = 1; i < argc && !loader; i++) loader = dlopen(argv[i], RTLD_NOW);
    word hello[] = {VERSION, (word)arena, loader ? (word)dlsym(loader, "vkGetInstanceProcAddr") : 0};
    reply("gpuval\r\n", 8);
    reply(hello, sizeof hello);
    flush();

    for (int failed = 0;;) { /* after a failed call, the rest of its batch is only read */
        struct { word kind; char *address; word size; } request;
        static word a[512];
        receive(&request, sizeof request);
        if (request.kind == WRITE && !failed) {
            receive(request.address, request.size);
        } else if (request.kind == WRITE) {
            for (word part; (part = request.size < sizeof a ? request.size : sizeof a); request.size -= part)
                receive(a, part);
        } else if (request.kind == READ) {
            if (!failed) reply(request.address, request.size);
        } else if ((request.kind == CALL || request.kind == CHECKED_CALL) && request.size <= 10 * sizeof(word)) {
            receive(a, request.size);
            if (failed) continue;
            word (*function)(word, word, word, word, word, word, word, word, word, word) = (void *)request.address;
            word result = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]);
            reply(&result, sizeof result);
            failed = request.kind == CHECKED_CALL && (int)result < 0;
        } else if (request.kind == SYNC) {
            flush();
            failed = 0;
        } else {
            _exit(BAD_REQUEST);
        }
    }
}
