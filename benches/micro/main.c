/* Runs one group of microbenchmarks. Each sample is a line: name, value per operation, operations. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "micro.h"

static const struct {
    const char *name;
    void (*run)(void);
} groups[] = {
    {"hooks", bench_hooks}, {"mixed", bench_mixed}, {"cold", bench_cold},     {"neighbours", bench_neighbours},
    {"calls", bench_calls}, {"drain", bench_drain}, {"memory", bench_memory}, {"monitor", bench_monitor},
};

int rounds, current_round;
static int cores[2];

void fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, what, waitscope_last_error());
    exit(1);
}

uint64_t now_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t) now.tv_sec * 1000000000 + now.tv_nsec;
}

void pin(int which) {
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cores[which], &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

void report(const char *name, double value, long operations) {
    printf("%s\t%.4f\t%ld\n", name, value, operations);
}

/* Callgrind is told to count from the entry to the exit of this function, by its name. */
__attribute__((noinline)) uint64_t time_trial(const struct trial *trial) {
    uint64_t start = now_ns();

    trial->run(trial);
    return now_ns() - start;
}

void interleave(const struct trial *trials, size_t count) {
    size_t order[count];

    for (current_round = 0; current_round < rounds; current_round++) {
        for (size_t next = 0; next < count; next++) {
            size_t place = random() % (next + 1);

            order[next] = place == next ? next : order[place];
            order[place] = next;
        }
        for (size_t next = 0; next < count; next++) {
            const struct trial *trial = &trials[order[next]];

            if (trial->prepare)
                trial->prepare(trial);
            report(trial->name, (double) time_trial(trial) / trial->operations, trial->operations);
        }
    }
}

int main(int argc, char **argv) {
    for (size_t group = 0; argc == 5 && group < LENGTH(groups); group++) {
        if (strcmp(argv[1], groups[group].name) == 0) {
            rounds = atoi(argv[2]);
            cores[0] = atoi(argv[3]);
            cores[1] = atoi(argv[4]);
            pin(0);
            groups[group].run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s GROUP ROUNDS CORE OTHER_CORE\ngroups:", argv[0]);
    for (size_t group = 0; group < LENGTH(groups); group++)
        fprintf(stderr, " %s", groups[group].name);
    fputc('\n', stderr);
    return 2;
}
