/*
 * Stands before AddressSanitizer's allocator, and serves the block that src/headroom.rs asks for at each row and gives
 * straight back. ASan would map and poison each one, which takes so long that a monitor cannot keep up with a hundred
 * sessions. The end-to-end tests preload it into their servers.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define UNCHECKED __attribute__((no_sanitize_address))

void *__interceptor_malloc(size_t size);
void *__interceptor_realloc(void *old, size_t size);
void __interceptor_free(void *old);

static _Alignas(16) char block[2 << 20];
static atomic_flag is_lent = ATOMIC_FLAG_INIT;

UNCHECKED void *malloc(size_t size) {
    return size == sizeof block && !atomic_flag_test_and_set(&is_lent) ? block : __interceptor_malloc(size);
}

UNCHECKED void free(void *old) {
    if (old == block)
        atomic_flag_clear(&is_lent);
    else
        __interceptor_free(old);
}

UNCHECKED void *realloc(void *old, size_t size) {
    if (old != block)
        return __interceptor_realloc(old, size);
    void *moved = __interceptor_malloc(size);
    if (moved) {
        memcpy(moved, block, size < sizeof block ? size : sizeof block);
        atomic_flag_clear(&is_lent);
    }
    return moved;
}
