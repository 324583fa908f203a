/* What the wrappers add to reading a block from the page cache, inside a wait and outside one. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "micro.h"
#include "yardsticks.h"

enum { READS = 256, PAIRS = 4096, BLOCK_BYTES = 8192 };

static volatile uint32_t event;
static uint32_t *event_pointer = (uint32_t *) &event;
static _Alignas(4096) char block[BLOCK_BYTES];
static int relation_file, other_file;
static long timed_reads;

/* This slot stands for the executable's own import of pread, as it would be with no wrapper in it. */
static ssize_t (*volatile original_pread)(int, void *, size_t, off_t);

static __attribute__((noinline)) ssize_t unwrapped_pread(int fd, void *buffer, size_t count, off_t at) {
    return original_pread(fd, buffer, count, at);
}

static inline void read_blocks(int file, bool is_wrapped, uint32_t wait_event) {
    for (int left = READS; left > 0; left--) {
        event = wait_event;
        CHECK((is_wrapped ? pread(file, block, BLOCK_BYTES, 0) : unwrapped_pread(file, block, BLOCK_BYTES, 0)) ==
              BLOCK_BYTES);
        event = 0;
    }
}

static void run_unwrapped(const struct trial *trial) {
    (void) trial;
    read_blocks(relation_file, false, IO_EVENT(1));
}

static void run_outside(const struct trial *trial) {
    (void) trial;
    read_blocks(relation_file, true, 0);
}

static void run_hooked(const struct trial *trial) {
    waitscope_hook begin = trial->hooks.begin, end = trial->hooks.end;

    for (int left = READS; left > 0; left--) {
        begin(IO_EVENT(1));
        CHECK(unwrapped_pread(relation_file, block, BLOCK_BYTES, 0) == BLOCK_BYTES);
        end(IO_EVENT(1));
    }
}

static void run_inside(const struct trial *trial) {
    timed_reads += trial->operations;
    read_blocks(relation_file, true, IO_EVENT(1));
}

static void run_without_relation(const struct trial *trial) {
    timed_reads += trial->operations;
    read_blocks(other_file, true, IO_EVENT(1));
}

/* One file with two descriptors. The wrappers take only the first for a relation's, by its path. */
static void open_files(void) {
    char folder[] = "/tmp/waitscope-bench-XXXXXX";

    CHECK(mkdtemp(folder) && chdir(folder) == 0 && mkdir("global", 0700) == 0);
    CHECK((relation_file = open("global/1262", O_RDWR | O_CREAT, 0600)) >= 0);
    CHECK((other_file = dup(relation_file)) >= 0 && write(other_file, block, BLOCK_BYTES) == BLOCK_BYTES);
    CHECK(unlink("global/1262") == 0 && rmdir("global") == 0 && rmdir(folder) == 0);
}

void bench_calls(void) {
    waitscope_segment *segment = make_segment(0);
    /* PostgreSQL has these few events whose waits make several calls. */
    const uint32_t multi_call_events[] = {IO_EVENT(2), IO_EVENT(3), IO_EVENT(4), IO_EVENT(5)};
    waitscope_calls_config config = {
        .size = sizeof config,
        .wait_event_word = &event_pointer,
        .multi_call_events = multi_call_events,
        .multi_call_event_count = LENGTH(multi_call_events),
        .flags = WAITSCOPE_CALLS_FOLLOW_FILES,
    };
    const struct trial trials[] = {
        {"floor", NULL, run_pairs, PAIRS, {floor_begin, floor_end, NULL}},
        {"unwrapped", NULL, run_unwrapped, READS, {0}},
        {"floor hooks", NULL, run_hooked, READS, {floor_begin, floor_end, NULL}},
        {"stats hooks", select_writer, run_hooked, READS,
         make_executing_collector(make_segment(0), WAITSCOPE_LEVEL_STATS)},
        {"outside", NULL, run_outside, READS, {0}},
        {"stats", select_writer, run_inside, READS, make_executing_collector(segment, WAITSCOPE_LEVEL_STATS)},
        {"no relation", select_writer, run_without_relation, READS,
         make_executing_collector(segment, WAITSCOPE_LEVEL_STATS)},
        {"trace", select_writer, run_inside, READS, make_executing_collector(segment, WAITSCOPE_LEVEL_TRACE)},
    };

    CHECK((original_pread = dlsym(RTLD_DEFAULT, "pread")) != NULL);
    MUST(waitscope_hooks_install(&waitscope_begin_hook, &waitscope_end_hook));
    MUST(waitscope_calls_wrap(&config));
    open_files();
    interleave(trials, LENGTH(trials));
    CHECK(sum_of(segment, WAITSCOPE_VIEW_WAITS, "calls") == timed_reads);
}
