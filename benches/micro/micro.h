/* What the microbenchmarks share: the interleaving of trials (main.c), and a host for the library (host.c). */
#ifndef MICRO_H
#define MICRO_H

#include "waitscope.h"

#define LENGTH(array) (sizeof(array) / sizeof(array)[0])
#define CHECK(condition) ((condition) ? (void) 0 : fail(#condition, __FILE__, __LINE__))
#define MUST(call) CHECK((call) == WAITSCOPE_OK)

/* Classes as in PostgreSQL, which asks for the context of these two. */
#define LOCK_CLASS 3
#define CLIENT_CLASS 6
#define IO_EVENT(number) (10u << 24 | (number))

enum { RING_RECORDS = 32768 };

/* A hook pair, and the writer that it serves if it is the library's. */
struct hooks {
    waitscope_hook begin, end;
    waitscope_writer *writer;
};

struct trial {
    const char *name;
    /* Not timed, and may be NULL. */
    void (*prepare)(const struct trial *);
    void (*run)(const struct trial *);
    long operations;
    struct hooks hooks;
};

extern int rounds, current_round;

_Noreturn void fail(const char *what, const char *file, int line);
uint64_t now_ns(void);
/* Moves this process to the first or the second core that was named. */
void pin(int which);
/* Runs each trial once in each round, in a random order. */
void interleave(const struct trial *trials, size_t count);
void report(const char *name, double value, long operations);

/* Its file is removed at once, so nothing is left behind. Its rings hold RING_RECORDS. */
waitscope_segment *make_segment(uint32_t max_sessions);
struct hooks make_collector(waitscope_segment *segment, uint32_t level);
/* The same in the state that a PostgreSQL backend waits in: with a context callback, in mid-statement. */
struct hooks make_executing_collector(waitscope_segment *segment, uint32_t level);
waitscope_cursor *open_cursor(waitscope_segment *segment, waitscope_writer *writer);
/* Adds up an integer column of a view. */
int64_t sum_of(waitscope_segment *segment, uint32_t view, const char *column);
void select_writer(const struct trial *trial);
/* `operations` waits for one event, with nothing in or between them. */
void run_pairs(const struct trial *trial);

void bench_hooks(void);
void bench_mixed(void);
void bench_cold(void);
void bench_neighbours(void);
void bench_calls(void);
void bench_drain(void);
void bench_memory(void);
void bench_monitor(void);

#endif
