/* What a begin and an end cost: in a tight loop, over many events and durations, and with cold caches. */
#include <stdlib.h>

#include "micro.h"
#include "yardsticks.h"

enum { PAIRS = 8192, MIXED_PAIRS = 512, EVENTS = 64, PLANNED_WAITS = 65536, EVICTED_BYTES = 4 << 20 };

static struct {
    uint32_t event, spins;
} plan[PLANNED_WAITS];
static long collected;
static void (*before_each)(void);

static void prepare(const struct trial *trial) {
    select_writer(trial);
    if (before_each)
        before_each();
}

static void prepare_collector(const struct trial *trial) {
    collected += trial->operations;
    prepare(trial);
}

/* Runs the same waits through every hook pair, and checks that the collectors counted them all. */
static void compare(void (*run)(const struct trial *), long pairs) {
    waitscope_segment *segment = make_segment(0);
    const struct trial trials[] = {
        {"empty", prepare, run, pairs, {empty_begin, empty_end, NULL}},
        {"floor", prepare, run, pairs, {floor_begin, floor_end, NULL}},
        {"plain", prepare, run, pairs, {plain_begin, plain_end, NULL}},
        {"off", prepare, run, pairs, make_collector(segment, WAITSCOPE_LEVEL_OFF)},
        {"stats", prepare_collector, run, pairs, make_collector(segment, WAITSCOPE_LEVEL_STATS)},
        {"trace", prepare_collector, run, pairs, make_collector(segment, WAITSCOPE_LEVEL_TRACE)},
        {"stats, in a statement", prepare_collector, run, pairs,
         make_executing_collector(segment, WAITSCOPE_LEVEL_STATS)},
        {"trace, in a statement", prepare_collector, run, pairs,
         make_executing_collector(segment, WAITSCOPE_LEVEL_TRACE)},
    };

    interleave(trials, LENGTH(trials));
    CHECK(sum_of(segment, WAITSCOPE_VIEW_WAITS, "calls") == collected);
}

void bench_hooks(void) {
    compare(run_pairs, PAIRS);
}

static void run_plan(const struct trial *trial) {
    waitscope_hook begin = trial->hooks.begin, end = trial->hooks.end;
    /* The trials of a round share a stretch of the plan. The whole is too long for a branch predictor to learn. */
    size_t first = (size_t) current_round * MIXED_PAIRS % PLANNED_WAITS;

    for (size_t next = first; next < first + MIXED_PAIRS; next++) {
        begin(plan[next].event);
        /* A chain of multiplications takes the same time however the loop is aligned. */
        for (uint64_t left = plan[next].spins, product = 3; left > 0; left--) {
            product *= product;
            __asm__ volatile("" : "+r"(product));
        }
        end(plan[next].event);
    }
}

/* The durations are spread evenly over twelve octaves, up to a few microseconds. */
void bench_mixed(void) {
    for (size_t next = 0; next < PLANNED_WAITS; next++) {
        uint32_t octave = 1u << random() % 12;

        plan[next].event = IO_EVENT(random() % EVENTS);
        plan[next].spins = octave + random() % octave;
    }
    compare(run_plan, MIXED_PAIRS);
}

static void evict(void) {
    static volatile char ballast[EVICTED_BYTES];

    for (size_t at = 0; at < EVICTED_BYTES; at += 64)
        ballast[at]++;
    /* The clock that times the trial is not part of it. */
    now_ns();
}

void bench_cold(void) {
    before_each = evict;
    compare(run_pairs, 1);
}
