/* Makes a segment with something in every table, in the given directory, and prints its path. */
#include "fake_clock.h"
#include "support.h"

static void describe(uint32_t event, waitscope_wait_context *context, void *argument) {
    (void) argument;
    if (event == CLIENT)
        context->activity = WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION;
    if (event == ROW_LOCK)
        *context = (waitscope_wait_context){
            .size = context->size, .subject_type = 1, .subject_mode = 2, .subject_fields = {5, 16384, 3, 4}};
}

static waitscope_writer *open_client(uint32_t level) {
    waitscope_identity identity = {
        .size = sizeof identity, .backend_type = "client backend", .datname = "shop", .usename = "alice",
        .application_name = "caf\xc3\xa9", .dbid = 5, .userid = 10, .procnumber = 3,
        .flags = WAITSCOPE_IDENTITY_HAS_PROCNUMBER,
    };
    waitscope_writer *writer;

    OK(waitscope_writer_open(segment, &identity, &writer));
    OK(waitscope_writer_set_context(writer, describe, NULL, UINT64_MAX, 0));
    OK(waitscope_writer_set_level(writer, level));
    return writer;
}

static void wait_for(waitscope_writer *writer, uint32_t event, int64_t duration) {
    advance_clocks(1000);
    OK(waitscope_writer_begin(writer, event));
    advance_clocks(duration);
    OK(waitscope_writer_end(writer));
}

static void run_transaction(waitscope_writer *writer, int64_t queryid) {
    start_query(writer, queryid);
    wait_for(writer, READ, 300 * queryid * queryid);
    OK(waitscope_execution_begin_nested(writer, -queryid));
    wait_for(writer, ROW_LOCK, queryid * MS);
    OK(waitscope_execution_end_nested(writer, -queryid));
    OK(waitscope_execution_complete(writer, queryid % 2 ? WAITSCOPE_OUTCOME_OK : WAITSCOPE_OUTCOME_ERROR));
    OK(waitscope_execution_mark(writer, WAITSCOPE_RECORD_COMMIT_START));
    wait_for(writer, WRITE, 50000);
    OK(waitscope_execution_mark(writer, queryid % 2 ? WAITSCOPE_RECORD_COMMIT : WAITSCOPE_RECORD_ABORT));
    wait_for(writer, CLIENT, MS);
}

static void die_waiting_for_a_lock(void) {
    waitscope_writer *writer = open_client(WAITSCOPE_LEVEL_TRACE);

    run_transaction(writer, 1);
    run_transaction(writer, 2);
    start_query(writer, 3);
    OK(waitscope_writer_begin(writer, ROW_LOCK));
    raise(SIGSTOP);
}

int main(int argc, char **argv) {
    const waitscope_blocker blocker = {
        .size = sizeof blocker,
        .state = "idle in transaction",
        .query = "UPDATE t SET a = 1",
        .application_name = "psql",
        .pid = getpid(),
        .xid = 745,
        .userid = 10,
    };
    waitscope_monitor *monitor;
    uint64_t sleep_ns;
    uint32_t waiter;

    CHECK(argc == 2);
    test_directory = argv[1];
    freeze_clocks();
    CREATE_SEGMENT(.max_bytes = 4 * MIB, .ring_bytes = 8 * KIB, .max_queries = 3,
                   .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_SOURCE, 0, "hooks"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_SUBJECT, 1, "tuple"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_SUBJECT_FORMAT, 1, "tuple ({2},{3}) of {r}"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_MODE, 2, "ExclusiveLock"));
    OK(waitscope_segment_begin_epoch(segment));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_CUSTOM_EVENT, WRITE + 1, "Custom"));

    /* An orphan whose ring has wrapped, and which has seen everything reset. */
    waitscope_writer *writer = open_client(WAITSCOPE_LEVEL_TRACE);
    for (int wait = 0; wait < 140; wait++)
        wait_for(writer, ROW_LOCK, wait);
    advance_clocks(MS);
    OK(waitscope_segment_reset_all(segment));
    for (int64_t queryid = 1; queryid <= 5; queryid++)
        run_transaction(writer, queryid);
    OK(waitscope_writer_close(writer));

    /* A session with a baseline, whose last wait is in no cell yet, and which is never folded. */
    writer = open_client(WAITSCOPE_LEVEL_STATS);
    wait_for(writer, WRITE + 1, 9 * MS);
    advance_clocks(MS);
    OK(waitscope_segment_reset(segment, session_of(writer)));
    wait_for(writer, WRITE + 1, 2 * MS);

    OK(waitscope_monitor_open(segment, &monitor));
    pid_t child = IN_CHILD(die_waiting_for_a_lock());
    CHECK(has_stopped(child));
    shift_wall_clock(60 * SECOND);
    for (int tick = 0; tick < 3; tick++) {
        advance_clocks(SECOND);
        OK(waitscope_monitor_tick(monitor, 0, &sleep_ns));
    }
    OK(waitscope_monitor_next_waiter(monitor, &waiter));
    OK(waitscope_monitor_report(monitor, "DELETE FROM t", (const waitscope_blocker *[]){&blocker}, 1));
    kill_9(child);
    OK(waitscope_monitor_tick(monitor, 0, &sleep_ns));
    puts(segment_path);
    return 0;
}
