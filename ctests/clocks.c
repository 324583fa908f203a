/* Durations against the kernel's clock, and clocks that misbehave. */
#include "fake_clock.h"
#include "support.h"

#define HOUR (3600 * SECOND)

static void check_against_the_kernel(void) {
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_STATS);
    int64_t least = 0, most = 0;
    /* The counter's scale is the raw clock's, from which time synchronisation may slew the other by several percent. */
    clockid_t clock = strcmp(text("clock", FROM(INFO)), "monotonic") == 0 ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_RAW;

    for (int wait = 0; wait < 3; wait++) {
        most -= true_time_by(clock);
        OK(waitscope_writer_begin(writer, READ));
        least -= true_time_by(clock);
        usleep(20000);
        least += true_time_by(clock);
        OK(waitscope_writer_end(writer));
        most += true_time_by(clock);
    }
    CHECK_BETWEEN(sum("total_ms", FROM(WAITS)), least - least / 1000, most + most / 1000);
}

static void the_default_clock_agrees_with_the_kernel(void) {
    CREATE_SEGMENT();
    check_against_the_kernel();
}

static void a_slew_at_the_start_does_not_stay_in_the_scale(void) {
    slew_monotonic_clock(5);
    CREATE_SEGMENT();
    slew_monotonic_clock(0);
    check_against_the_kernel();
}

static void the_default_clock_is_right_even_if_its_calibration_is_held_up(void) {
    pid_t hosts[24];

    for (size_t host = 0; host < LENGTH(hosts); host++) {
        hosts[host] = IN_CHILD({
            stall_after_every(30 + host);
            CREATE_SEGMENT();
            stall_after_every(0);
            check_against_the_kernel();
        });
    }
    for (size_t host = 0; host < LENGTH(hosts); host++)
        join(hosts[host]);
}

static void the_fallback_clock_agrees_with_the_kernel(void) {
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    CHECK_TEXT(text("clock", FROM(INFO)), "monotonic");
    check_against_the_kernel();
}

static void a_backward_step_counts_as_zero(void) {
    freeze_clocks();
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    uint64_t session = session_of(writer);

    start_query(writer, 1);
    OK(waitscope_writer_begin(writer, READ));
    advance_clocks(-50 * MS);
    CHECK_EQUAL(sum("waiting_ms", FROM(SESSIONS)), 0);
    OK(waitscope_writer_end(writer));
    CHECK_EQUAL(sum("total_ms", FROM(WAITS)), 0);

    OK(waitscope_writer_begin(writer, READ));
    advance_clocks(3 * MS);
    OK(waitscope_writer_end(writer));
    OK(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
    OK(waitscope_writer_close(writer));
    CHECK_EQUAL(total_calls(), 2);
    CHECK_EQUAL(sum("total_ms", FROM(WAITS)), 3 * MS);
    CHECK_EQUAL(sum("max_ms", FROM(WAITS)), 3 * MS);
    CHECK_EQUAL(sum("total_ms", FROM(QUERY_WAITS)), 3 * MS);
    CHECK_EQUAL(sum("duration_ms", FROM(TRACE, .session = session, .where = "kind", .is = "wait")), 3 * MS);
    CHECK_EQUAL(sum("elapsed_ms", FROM(EXECUTIONS, .session = session)), 3 * MS);
}

static void a_backward_step_does_not_bring_back_what_was_reset(void) {
    freeze_clocks();
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_STATS);

    wait_times(writer, READ, 5);
    advance_clocks(MS);
    OK(waitscope_segment_reset_all(segment));
    advance_clocks(-50 * MS);
    wait_times(writer, READ, 2);
    CHECK_EQUAL(total_calls(), 2);
}

/* `tolerance` allows for the drift that calls for no new anchor, and for the counter's calibration. */
static void check_wall_clock_jumps(int64_t tolerance, void (*pass_time)(void)) {
    const int64_t jumps[] = {0, HOUR, -24 * HOUR, 20 * MS};
    int64_t times[LENGTH(jumps)];
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    waitscope_monitor *monitor;
    uint64_t sleep_ns;

    OK(waitscope_monitor_open(segment, &monitor));
    for (size_t jump = 0; jump < LENGTH(jumps); jump++) {
        pass_time();
        shift_wall_clock(jumps[jump]);
        /* A tick that is interrupted between reading the two clocks leaves the anchor to the next. */
        for (int tick = 0; tick < 5; tick++)
            OK(waitscope_monitor_tick(monitor, -1, &sleep_ns));
        int64_t earliest = wall_clock();
        wait_times(writer, READ, 1);
        int64_t latest = wall_clock();

        size_t at = 0;
        FOR_ROWS (rows, FROM(TRACE, .session = session_of(writer))) {
            if (at == jump)
                times[at] = number_of(rows, "started_at");
            CHECK_EQUAL(number_of(rows, "started_at"), times[at++]);
        }
        CHECK_EQUAL(at, jump + 1);
        CHECK_BETWEEN(times[jump], earliest - tolerance, latest + tolerance);
    }
}

static void pass_a_second(void) {
    advance_clocks(SECOND);
}

static void let_time_pass(void) {
}

static void after_a_wall_clock_jump_new_records_follow_it_and_old_ones_stay_put(void) {
    freeze_clocks();
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    check_wall_clock_jumps(0, pass_a_second);
}

static void the_same_holds_with_the_default_clock(void) {
    CREATE_SEGMENT();
    check_wall_clock_jumps(MS, let_time_pass);
}

static void a_wall_clock_jump_does_not_lengthen_a_wait(void) {
    freeze_clocks();
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_STATS);

    OK(waitscope_writer_begin(writer, READ));
    advance_clocks(MS);
    shift_wall_clock(HOUR);
    CHECK_EQUAL(sum("waiting_ms", FROM(SESSIONS)), MS);
    OK(waitscope_writer_end(writer));
    CHECK_EQUAL(sum("total_ms", FROM(WAITS)), MS);
}

MAIN(TEST(the_default_clock_agrees_with_the_kernel),
     TEST(a_slew_at_the_start_does_not_stay_in_the_scale),
     TEST(the_default_clock_is_right_even_if_its_calibration_is_held_up),
     TEST(the_fallback_clock_agrees_with_the_kernel),
     TEST(a_backward_step_counts_as_zero),
     TEST(a_backward_step_does_not_bring_back_what_was_reset),
     TEST(after_a_wall_clock_jump_new_records_follow_it_and_old_ones_stay_put),
     TEST(the_same_holds_with_the_default_clock),
     TEST(a_wall_clock_jump_does_not_lengthen_a_wait))
