/* The entry point that the NDK's crtbegin_dynamic.o would supply. */
int main(int, char **);
void __libc_init(void *stack, void (*on_exit)(void), int (*main)(int, char **), void *structors);

__attribute__((used)) static void start(void *stack) {
    static void *no_structors[6];
    __libc_init(stack, 0, main, no_structors);
}

#ifdef __aarch64__
__asm__(".text; .globl _start; _start: mov x29, #0; mov x30, #0; mov x0, sp; b start");
#else
__asm__(".text; .globl _start; _start: xorl %ebp, %ebp; movq %rsp, %rdi; andq $-16, %rsp; callq start");
#endif
