/*
 * A segment has one ring, whose holder has stopped tracing. A process that takes that memory is stopped after each
 * store in turn, in a fresh segment each time: once to go on, and once to be killed.
 */
#include "fake_clock.h"
#include "stepper.h"
#include "support.h"

#define HELD_WAITS 3
#define MOST_SLOTS 16

static waitscope_writer *holder, *victim, *others[MOST_SLOTS];
static int other_count;
/* How many sessions the segment takes when its ring is lent. */
static int slots;

static int open_all(void) {
    while (try_open_writer("other", &others[other_count]) == WAITSCOPE_OK)
        CHECK(++other_count < MOST_SLOTS);
    return other_count;
}

static void close_all(void) {
    while (other_count > 0)
        OK(waitscope_writer_close(others[--other_count]));
}

static void make_segment(void) {
    CREATE_SEGMENT(.max_bytes = MIB, .ring_bytes = 96 * KIB, .max_processes = 100,
                   .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    other_count = 0;
}

static void set_the_scene(int vacant_bodies) {
    make_segment();
    holder = open_writer("holder", WAITSCOPE_LEVEL_TRACE);
    wait_times(holder, READ, HELD_WAITS);
    OK(waitscope_writer_set_level(holder, WAITSCOPE_LEVEL_STATS));
    for (; other_count < slots - 2 - vacant_bodies; other_count++)
        others[other_count] = open_writer("other", WAITSCOPE_LEVEL_STATS);
}

/* The holder's trace has its own waits, or counts them as lost, or is gone. */
static void check_the_holder(int waits) {
    waitscope_record records[HELD_WAITS + 2];
    waitscope_cursor *cursor;
    size_t read;
    uint64_t lost;

    CHECK_EQUAL(session_calls(session_of(holder)), waits);
    waitscope_status status = waitscope_cursor_open(reader, session_of(holder), &cursor);
    if (status == WAITSCOPE_NO_RING && waits == HELD_WAITS)
        return;
    OK(status);
    OK(waitscope_cursor_read(cursor, LENGTH(records), records, &read, &lost));
    OK(waitscope_cursor_close(cursor));
    CHECK(lost == 0 || lost == HELD_WAITS);
    CHECK_EQUAL(read + lost, waits);
    for (size_t at = 0; at < read; at++)
        CHECK_EQUAL(records[at].wait_event_info, READ);
}

/* No memory has been lost: the holder can trace again, and then every slot can be had. */
static void use_everything(void) {
    OK(waitscope_writer_set_level(holder, WAITSCOPE_LEVEL_TRACE));
    wait_times(holder, READ, 1);
    check_the_holder(HELD_WAITS + 1);
    CHECK_EQUAL(1 + open_all(), slots - 1);
    OK(waitscope_writer_close(holder));
    CHECK_EQUAL(open_all(), slots);
    CHECK_EQUAL(count(FROM(SESSION_WAITS)), 0);
    close_all();
}

static void at_every_step(int vacant_bodies, void (*prepare)(void), void (*operate)(void)) {
    int steps = 0;

    freeze_clocks();
    make_segment();
    slots = open_all();
    close_all();
    remove_segment();
    for (int trial = 0;; trial++) {
        int step = trial / 2 + 1;
        bool is_killed = trial % 2, is_alive = true;

        snprintf(circumstances, sizeof circumstances, "%s at %d", is_killed ? "killed" : "stopped", step);
        set_the_scene(vacant_bodies);
        pid_t child = IN_CHILD(prepare(); stop_after_steps(step, false); operate(); stop_now());
        CHECK(has_stopped(child));
        check_the_holder(HELD_WAITS);
        CHECK_BETWEEN(total_calls(), HELD_WAITS, HELD_WAITS + 2);
        if (!is_killed) {
            CHECK(kill(child, SIGCONT) == 0);
            /* If this was the stop at the end, there are no more steps. */
            is_alive = has_stopped(child);
            steps += is_alive;
            CHECK_EQUAL(total_calls(), HELD_WAITS + 2);
        }
        if (is_alive)
            kill_9(child);
        check_the_holder(HELD_WAITS);
        use_everything();
        remove_segment();
        if (!is_alive)
            break;
    }
    CHECK(steps >= 10);
    printf("%d steps\n", steps);
}

static void nothing(void) {
}

static void attach(void) {
    victim = open_writer("victim", WAITSCOPE_LEVEL_STATS);
}

static void attach_and_wait(void) {
    attach();
    wait_times(victim, WRITE, 2);
}

static void trace(void) {
    OK(waitscope_writer_set_level(victim, WAITSCOPE_LEVEL_TRACE));
    wait_times(victim, WRITE, 2);
}

static void attach_after_a_borrower_has_died(void) {
    attach();
    join(IN_CHILD(attach()));
}

static void a_ring_becomes_a_body(void) {
    at_every_step(0, nothing, attach_and_wait);
}

static void a_ring_passes_to_another_session(void) {
    at_every_step(1, attach, trace);
}

static void a_dead_sessions_body_becomes_a_ring(void) {
    at_every_step(1, attach_after_a_borrower_has_died, trace);
}

MAIN(TEST(a_ring_becomes_a_body),
     TEST(a_ring_passes_to_another_session),
     TEST(a_dead_sessions_body_becomes_a_ring))
