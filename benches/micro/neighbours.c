/* What a writer pays for another process on another core: a second writer, or a reader of its ring. */
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "micro.h"

enum { PAIRS = 32768, NAP_MICROSECONDS = 100 };

/* One step of what the neighbour does. NULL puts it to sleep. */
typedef void (*job)(void);

static struct {
    _Atomic(job) wanted, started;
    sem_t alarm;
} *orders;
static struct trial in_same_segment = {.operations = 256}, in_own_segment = {.operations = 256};
static waitscope_cursor *cursor;

static void write_in_same_segment(void) {
    select_writer(&in_same_segment);
    run_pairs(&in_same_segment);
}

/* The control: the same work with no memory in common. It shows what the cores themselves share. */
static void write_in_own_segment(void) {
    select_writer(&in_own_segment);
    run_pairs(&in_own_segment);
}

static void tail(void) {
    static waitscope_record records[RING_RECORDS];
    size_t count;
    uint64_t lost;

    MUST(waitscope_cursor_read(cursor, LENGTH(records), records, &count, &lost));
}

static void tail_and_nap(void) {
    tail();
    usleep(NAP_MICROSECONDS);
}

static _Noreturn void be_neighbour(waitscope_segment *segment) {
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    pin(1);
    in_same_segment.hooks = make_executing_collector(segment, WAITSCOPE_LEVEL_TRACE);
    in_own_segment.hooks = make_executing_collector(make_segment(0), WAITSCOPE_LEVEL_TRACE);
    for (;;) {
        job step = orders->wanted;

        orders->started = step;
        if (step)
            step();
        else
            sem_wait(&orders->alarm);
    }
}

static void order(job step) {
    if (atomic_exchange(&orders->wanted, step) == NULL && step)
        sem_post(&orders->alarm);
    while (orders->started != step)
        CHECK(waitpid(-1, NULL, WNOHANG) == 0);
}

static const job jobs[] = {NULL, write_in_own_segment, write_in_same_segment, tail_and_nap, tail};
static const char *const names[] = {"alone", "stranger", "writer", "napping reader", "spinning reader"};
static struct trial trials[LENGTH(jobs)];

static void prepare(const struct trial *trial) {
    order(jobs[trial - trials]);
}

void bench_neighbours(void) {
    waitscope_segment *segment = make_segment(0);
    struct hooks hooks = make_executing_collector(segment, WAITSCOPE_LEVEL_TRACE);
    pid_t neighbour;

    cursor = open_cursor(segment, hooks.writer);
    orders = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(orders != MAP_FAILED && sem_init(&orders->alarm, 1, 0) == 0);
    CHECK((neighbour = fork()) >= 0);
    if (neighbour == 0)
        be_neighbour(segment);

    for (size_t next = 0; next < LENGTH(trials); next++)
        trials[next] = (struct trial){names[next], prepare, run_pairs, PAIRS, hooks};
    select_writer(trials);
    interleave(trials, LENGTH(trials));
    CHECK(kill(neighbour, SIGKILL) == 0 && waitpid(neighbour, NULL, 0) == neighbour);
}
