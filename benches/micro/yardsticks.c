#include "yardsticks.h"

#include <time.h>

enum { CLASSES = 16, EVENTS = 128, OCTAVES = 32 };

struct totals {
    uint64_t calls, total_ns, max_ns, histogram[OCTAVES];
};

/* `used` keeps the compiler from dropping stores that nothing reads. */
static __attribute__((used)) struct totals table[CLASSES][EVENTS];
static __attribute__((used)) uint64_t started, ended;
static uint32_t current;

static inline uint64_t counter(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

static inline uint64_t monotonic_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t) now.tv_sec * 1000000000 + now.tv_nsec;
}

void empty_begin(uint32_t event) {
    (void) event;
}

void empty_end(uint32_t event) {
    (void) event;
}

void floor_begin(uint32_t event) {
    (void) event;
    started = counter();
}

void floor_end(uint32_t event) {
    (void) event;
    ended = counter();
}

void plain_begin(uint32_t event) {
    current = event;
    started = monotonic_ns();
}

void plain_end(uint32_t event) {
    uint64_t ns = monotonic_ns() - started;
    struct totals *totals = &table[(current >> 24) % CLASSES][current % EVENTS];
    int octave = 63 - __builtin_clzll(ns >> 9 | 1);

    (void) event;
    totals->calls++;
    totals->total_ns += ns;
    if (ns > totals->max_ns)
        totals->max_ns = ns;
    totals->histogram[octave < OCTAVES ? octave : OCTAVES - 1]++;
}
