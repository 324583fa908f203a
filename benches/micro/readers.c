/* The other side: draining a ring, the memory that sessions hold, and the monitor's passes over them. */
#include <string.h>
#include <time.h>

#include "micro.h"

enum { SESSIONS = 1000, EVENTS_PER_SESSION = 16 };

static waitscope_record source[RING_RECORDS], copy[RING_RECORDS];
static waitscope_cursor *cursor;

static void fill_source(const struct trial *trial) {
    (void) trial;
    memset(source, current_round, sizeof source);
}

static void run_memcpy(const struct trial *trial) {
    (void) trial;
    memcpy(copy, source, sizeof copy);
    __asm__ volatile("" : : "r"(copy) : "memory");
}

static void run_drain(const struct trial *trial) {
    size_t count;
    uint64_t lost;

    MUST(waitscope_cursor_read(cursor, LENGTH(copy), copy, &count, &lost));
    CHECK(count == (size_t) trial->operations && lost == 0);
}

/* Both read a mebibyte that has just been written. */
void bench_drain(void) {
    waitscope_segment *segment = make_segment(0);
    const struct trial trials[] = {
        {"drain", run_pairs, run_drain, RING_RECORDS, make_collector(segment, WAITSCOPE_LEVEL_TRACE)},
        {"memcpy", fill_source, run_memcpy, RING_RECORDS, {0}},
    };

    select_writer(trials);
    cursor = open_cursor(segment, trials[0].hooks.writer);
    interleave(trials, LENGTH(trials));
}

static waitscope_writer *add_session(waitscope_segment *segment) {
    return make_executing_collector(segment, WAITSCOPE_LEVEL_STATS).writer;
}

static void wait_for_each_event(waitscope_writer *writer) {
    for (uint32_t event = 0; event < EVENTS_PER_SESSION; event++) {
        MUST(waitscope_writer_begin(writer, IO_EVENT(event)));
        MUST(waitscope_writer_end(writer));
    }
}

void bench_memory(void) {
    waitscope_segment *segment = make_segment(SESSIONS);
    int64_t first;

    wait_for_each_event(add_session(segment));
    first = sum_of(segment, WAITSCOPE_VIEW_INFO, "memory_bytes");
    for (int session = 1; session < SESSIONS; session++)
        wait_for_each_event(add_session(segment));
    report("first", first, 1);
    report("further", (sum_of(segment, WAITSCOPE_VIEW_INFO, "memory_bytes") - first) / (SESSIONS - 1.0), 1);
}

static uint64_t cpu_ns(void) {
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t) used.tv_sec * 1000000000 + used.tv_nsec;
}

/* A round is a second of ticks at the pace that the monitor asks for. Reports the share of a core that they took. */
void bench_monitor(void) {
    static waitscope_writer *writers[SESSIONS];
    waitscope_segment *segment = make_segment(SESSIONS);
    waitscope_monitor *monitor;

    for (int session = 0; session < SESSIONS; session++)
        writers[session] = add_session(segment);
    MUST(waitscope_monitor_open(segment, &monitor));
    for (int round = 0; round < rounds; round++) {
        uint64_t start = now_ns(), used = 0;

        while (now_ns() - start < 1000000000) {
            uint64_t before, sleep_ns;

            /* The sessions wait on another core, so the monitor finds their memory in another cache. */
            pin(1);
            for (int session = 0; session < SESSIONS; session++)
                wait_for_each_event(writers[session]);
            pin(0);
            before = cpu_ns();
            MUST(waitscope_monitor_tick(monitor, 100000000, &sleep_ns));
            used += cpu_ns() - before;
            nanosleep(&(struct timespec){.tv_nsec = sleep_ns}, NULL);
        }
        report("share", (double) used / (now_ns() - start), 1);
    }
    CHECK(rounds < 3 || sum_of(segment, WAITSCOPE_VIEW_HISTORY, "calls") > 0);
}
