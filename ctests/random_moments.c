/* Writers that do everything at full speed are killed or stopped at random moments as a reader looks on. */
#include <inttypes.h>

#include "fake_clock.h"
#include "support.h"

#define LANES 2
#define SLOTS 8

/* One writer after another, under a backend type of their own. */
static struct lane {
    char name[8];
    pid_t pid;
    /* Calls of waitscope_writer_end that have been started, and that have returned. */
    _Atomic int64_t ending, ended;
    /* What a reader last found in the totals. */
    int64_t calls, waited;
} *lanes;

static uint64_t seed = 1;

/* While another writer is stopped with the lock, or holds the last slot, anything that needs one may fail. */
static bool succeeds(waitscope_status status) {
    if (status != WAITSCOPE_BUSY && status != WAITSCOPE_FULL)
        OK(status);
    return status == WAITSCOPE_OK;
}

static void live_one_session(struct lane *lane) {
    waitscope_writer *writer;
    uint64_t freed;

    if (!succeeds(try_open_writer(lane->name, &writer)))
        return;
    succeeds(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_STATS + next_random(&seed) % 2));
    for (int executions = next_random(&seed) % 4; executions > 0; executions--) {
        start_query(writer, 1 + next_random(&seed) % 30);
        for (int waits = next_random(&seed) % 300; waits > 0; waits--) {
            OK(waitscope_writer_begin(writer, READ + next_random(&seed) % 4));
            lane->ending++;
            OK(waitscope_writer_end(writer));
            lane->ended++;
        }
        OK(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
        if (next_random(&seed) % 4 == 0)
            succeeds(waitscope_segment_reset(segment, session_of(writer)));
    }
    if (next_random(&seed) % 8 == 0)
        succeeds(waitscope_segment_sweep(segment, &freed));
    OK(waitscope_writer_close(writer));
}

static void start(struct lane *lane) {
    int64_t earlier = lane->ended;

    next_random(&seed);
    lane->pid = IN_CHILD(for (;;) live_one_session(lane));
    AWAIT(lane->ended > earlier);
}

static void check_totals(void) {
    int64_t least[LANES], calls[LANES] = {0}, waited[LANES] = {0};

    for (int at = 0; at < LANES; at++)
        least[at] = lanes[at].ended;
    FOR_ROWS (rows, FROM(WAITS)) {
        int at = atoi(text_of(rows, "backend_type"));

        /* A writer's own sleeps are waits too, which no lane has counted. */
        if (strcmp(text_of(rows, "wait_event"), "SegmentLock") == 0)
            continue;
        calls[at] += number_of(rows, "calls");
        waited[at] += number_of(rows, "total_ms");
    }
    for (int at = 0; at < LANES; at++) {
        CHECK_BETWEEN(calls[at], least[at], lanes[at].ending);
        CHECK_BETWEEN(calls[at], lanes[at].calls, INT64_MAX);
        CHECK_BETWEEN(waited[at], lanes[at].waited, INT64_MAX);
        lanes[at].calls = calls[at];
        lanes[at].waited = waited[at];
    }
}

static void look_on_for_a_while(void) {
    int64_t until = true_time() + next_random(&seed) % (2 * MS);

    do
        check_totals();
    while (true_time() < until);
}

/* The wait that was being ended may have been counted or not. From here on, that must not change. */
static void kill_and_settle(struct lane *lane) {
    kill_9(lane->pid);
    check_totals();
    lane->ending = lane->ended = lane->calls;
}

static void check_that_nothing_has_leaked(void) {
    waitscope_writer *one_more;

    for (int at = 0; at < LANES; at++)
        kill_and_settle(&lanes[at]);
    sweep();
    check_totals();
    CHECK_EQUAL(count(FROM(SESSIONS)), 0);
    for (int slot = 0; slot < SLOTS; slot++)
        open_writer("successor", WAITSCOPE_LEVEL_TRACE);
    GIVES(FULL, try_open_writer("successor", &one_more));
}

static void at_random_moments(const char *what, void (*strike)(struct lane *)) {
    int rounds = is_long_form ? 1000 : 60;

    const char *given = getenv("SEED");

    seed = given ? strtoull(given, NULL, 10) : seed;
    snprintf(circumstances, sizeof circumstances, "with SEED=%" PRIu64, seed);
    lanes = shared_memory(LANES * sizeof *lanes);
    CREATE_SEGMENT(.ring_bytes = 8 * KIB, .max_sessions = SLOTS, .max_queries = 10);
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, WAITSCOPE_EVENT_SEGMENT_LOCK, "SegmentLock"));
    for (int at = 0; at < LANES; at++) {
        snprintf(lanes[at].name, sizeof lanes[at].name, "%d", at);
        start(&lanes[at]);
    }
    for (int round = 0; round < rounds; round++) {
        look_on_for_a_while();
        strike(&lanes[next_random(&seed) % LANES]);
    }
    check_that_nothing_has_leaked();
    printf("figures: Writers %s at random: %d times, in %" PRId64 " waits\n", what, rounds, total_calls());
}

static void kill_and_replace(struct lane *lane) {
    kill_and_settle(lane);
    start(lane);
}

static void stop_for_a_while(struct lane *lane) {
    waitscope_writer *visitor;

    CHECK(kill(lane->pid, SIGSTOP) == 0 && has_stopped(lane->pid));
    look_on_for_a_while();
    count(FROM(SESSION_WAITS));
    count(FROM(QUERY_WAITS));
    if (succeeds(try_open_writer("visitor", &visitor)))
        OK(waitscope_writer_close(visitor));
    CHECK(kill(lane->pid, SIGCONT) == 0);
}

static void totals_stay_exact_and_nothing_leaks_when_writers_are_killed(void) {
    at_random_moments("killed", kill_and_replace);
}

static void readers_and_writers_carry_on_when_a_writer_is_stopped(void) {
    /* Deadlines for the lock are by the wall clock. So the quick form gives up after 20 ms, not 1 s. */
    shift_wall_clock(is_long_form ? 0 : -980 * MS);
    at_random_moments("stopped", stop_for_a_while);
}

MAIN(TEST(totals_stay_exact_and_nothing_leaks_when_writers_are_killed),
     TEST(readers_and_writers_carry_on_when_a_writer_is_stopped))
