/* What a compiler and a loader expect of a C library, which this one may be linked without. */

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#if !WITH_LIBC && !defined(__wasm__) && !defined(__APPLE__)
void *memset(void *to, int value, size_t count) {
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = (char)value;
    return to;
}

void *memcpy(void *restrict to, const void *restrict from, size_t count) {
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memmove(void *to, const void *from, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t at = (uintptr_t)to < (uintptr_t)from ? i : count - 1 - i;
        ((char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}
#endif

#if !WITH_LIBC && defined(_WIN32)
int DllMainCRTStartup(void *module, unsigned reason, void *reserved) { return 1; }

/* A function with a large frame calls this to touch each of its pages in turn, as Windows needs. */
__asm__(
    ".globl ___chkstk_ms\n___chkstk_ms:\n"
    "  push %rcx\n  push %rax\n  lea 24(%rsp), %rcx\n"
    "1: cmp $4096, %rax\n  jb 2f\n  sub $4096, %rcx\n  test %rcx, (%rcx)\n  sub $4096, %rax\n  jmp 1b\n"
    "2: sub %rax, %rcx\n  test %rcx, (%rcx)\n  pop %rax\n  pop %rcx\n  ret\n");
#endif
