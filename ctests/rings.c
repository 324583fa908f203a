/* Rings, read from other processes while their writer lives and after it has gone. */
#include <fcntl.h>
#include <inttypes.h>

#include "fake_clock.h"
#include "support.h"

#define READERS 150
#define SMALL_RING (8 * KIB)
#define SMALL_RING_RECORDS (SMALL_RING / 32)

struct run {
    waitscope_record records[SMALL_RING_RECORDS + 1];
    size_t count;
    uint64_t lost;
};

static struct run read_run(waitscope_cursor *cursor, size_t capacity) {
    struct run run;

    OK(waitscope_cursor_read(cursor, capacity, run.records, &run.count, &run.lost));
    return run;
}

static waitscope_cursor *open_cursor(uint64_t session) {
    waitscope_cursor *cursor;

    OK(waitscope_cursor_open(reader, session, &cursor));
    return cursor;
}

static void wait_for(waitscope_writer *writer, uint32_t event, int64_t duration) {
    OK(waitscope_writer_begin(writer, event));
    advance_clocks(duration);
    OK(waitscope_writer_end(writer));
}

/* Leaves a child stopped in its third wait. If it is let go on, it ends that wait and leaves. */
static pid_t start_waiter(uint64_t *session) {
    freeze_clocks();
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    pid_t child = IN_CHILD({
        waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);

        wait_for(writer, READ, 1500);
        wait_for(writer, WRITE, 2 * MS);
        OK(waitscope_writer_begin(writer, ROW_LOCK));
        advance_clocks(7 * MS);
        raise(SIGSTOP);
        OK(waitscope_writer_end(writer));
        OK(waitscope_writer_close(writer));
    });
    CHECK(has_stopped(child));
    OK(waitscope_segment_find_session(segment, child, session));
    return child;
}

static const char *trace_of(uint64_t session) {
    static char trace[256];
    size_t length = 0;

    FOR_ROWS (rows, FROM(TRACE, .session = session))
        length += snprintf(trace + length, sizeof trace - length, "%s %s %" PRId64 "; ",
                           text_of(rows, "kind"), text_of(rows, "wait_event"),
                           number_of(rows, "duration_ms"));
    return trace;
}

static void check_first_two_waits(waitscope_cursor *cursor) {
    struct run run = read_run(cursor, 10);
    int64_t time;

    CHECK(run.count == 2 && run.lost == 0);
    CHECK(run.records[0].wait_event_info == READ && run.records[0].duration_ns == 1500);
    CHECK(run.records[1].wait_event_info == WRITE && run.records[1].duration_ns == 2 * MS);
    OK(waitscope_reader_time(reader, run.records[1].ticks, &time));
    CHECK_EQUAL(time, wall_clock() - 9 * MS);
    run = read_run(cursor, 10);
    CHECK(run.count == 0 && run.lost == 0);
}

static void a_live_ring_is_read_from_another_process_and_then_as_an_orphan(void) {
    uint64_t session;
    pid_t child = start_waiter(&session);
    waitscope_cursor *cursor = open_cursor(session);

    CHECK_TEXT(state_of(session), "live");
    check_first_two_waits(cursor);
    CHECK_TEXT(trace_of(session), "wait Read 1500; wait Write 2000000; unfinished_wait RowLock 7000000; ");

    CHECK(kill(child, SIGCONT) == 0);
    join(child);
    CHECK_TEXT(state_of(session), "exited");
    struct run run = read_run(cursor, 10);
    CHECK(run.count == 1 && run.records[0].wait_event_info == ROW_LOCK);
    CHECK_TEXT(trace_of(session), "wait Read 1500; wait Write 2000000; wait RowLock 7000000; ");
    CHECK_EQUAL(session_calls(session), 3);
    CHECK_EQUAL(total_calls(), 3);
}

static void the_orphan_of_a_killed_process_shows_what_it_was_waiting_for(void) {
    uint64_t session;
    pid_t child = start_waiter(&session);
    waitscope_monitor *monitor;
    uint64_t sleep_ns;

    /* A death is dated by the last sign of life, which this is. */
    OK(waitscope_monitor_open(segment, &monitor));
    OK(waitscope_monitor_tick(monitor, -1, &sleep_ns));
    kill_9(child);
    CHECK_TEXT(state_of(session), "died");
    CHECK_EQUAL(sum("pid", FROM(SESSIONS)), child);
    check_first_two_waits(open_cursor(session));
    CHECK_TEXT(trace_of(session), "wait Read 1500; wait Write 2000000; unfinished_wait RowLock 7000000; ");
}

static void a_cursor_never_shows_the_rings_next_owner(void) {
    CREATE_SEGMENT(.max_sessions = 1);
    waitscope_writer *writer = open_writer("first", WAITSCOPE_LEVEL_TRACE);
    waitscope_cursor *cursor = open_cursor(session_of(writer));
    struct run run;

    wait_times(writer, READ, 5);
    OK(waitscope_writer_close(writer));
    writer = open_writer("second", WAITSCOPE_LEVEL_TRACE);
    wait_times(writer, WRITE, 3);
    GIVES(NO_SUCH_SESSION, waitscope_cursor_read(cursor, 10, run.records, &run.count, &run.lost));
    run = read_run(open_cursor(session_of(writer)), 10);
    CHECK(run.count == 3 && run.lost == 0 && run.records[0].wait_event_info == WRITE);
    CHECK_EQUAL(info("orphans_reused"), 1);
}

/* Each of a record's three words follows from its position: waits follow one another with no gap. */
static uint32_t event_at(uint64_t position) {
    return READ + position % 61;
}

static uint64_t duration_at(uint64_t position) {
    return 2 * position + 1;
}

static uint64_t start_at(uint64_t position) {
    return SECOND + position * position;
}

static void one_hundred_and_fifty_readers_of_a_small_ring_see_no_torn_record(void) {
    const uint64_t least_reads = is_long_form ? 3000000 : 40000;
    struct {
        _Atomic uint64_t satisfied, written, read, lost;
    } *tally = shared_memory(sizeof *tally);
    pid_t readers[READERS];

    freeze_clocks();
    CREATE_SEGMENT(.ring_bytes = SMALL_RING, .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    uint64_t session = session_of(writer), written = 0;

    for (int number = 0; number < READERS; number++) {
        readers[number] = IN_CHILD({
            waitscope_cursor *cursor = open_cursor(session);
            uint64_t position = 0, read = 0, random = number;

            while (tally->written == 0 || position < tally->written) {
                struct run run = read_run(cursor, 1 + next_random(&random) % LENGTH(run.records));

                position += run.lost;
                for (size_t at = 0; at < run.count; at++, position++) {
                    CHECK_EQUAL(run.records[at].wait_event_info, event_at(position));
                    CHECK_EQUAL(run.records[at].duration_ns, duration_at(position));
                    CHECK_EQUAL(run.records[at].ticks, start_at(position));
                }
                tally->satisfied += read < least_reads && read + run.count >= least_reads;
                read += run.count;
                /* With few cores, this is what lets the writer run at the same time as a reader. */
                usleep(run.count == 0 || next_random(&random) % 8 == 0 ? 5000 : 0);
            }
            CHECK_EQUAL(position, tally->written);
            tally->read += read;
            tally->lost += position - read;
        });
    }
    for (; tally->satisfied < READERS; written++)
        wait_for(writer, event_at(written), duration_at(written));
    tally->written = written;
    for (int number = 0; number < READERS; number++)
        join(readers[number]);
    CHECK_EQUAL(tally->read + tally->lost, READERS * written);
    CHECK(tally->lost > 0);
    printf("figures: %d readers of one small ring: %" PRIu64 " records written, %" PRIu64 " read and %" PRIu64 " lost\n",
           READERS, written, tally->read, tally->lost);
}

static void a_lapped_reader_is_told_how_much_it_lost(void) {
    CREATE_SEGMENT(.ring_bytes = SMALL_RING);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    uint64_t session = session_of(writer);

    wait_times(writer, READ, 1000);
    OK(waitscope_writer_close(writer));
    struct run run = read_run(open_cursor(session), LENGTH(run.records));
    CHECK_EQUAL(run.count, SMALL_RING_RECORDS);
    CHECK_EQUAL(run.lost, 1000 - SMALL_RING_RECORDS);
    CHECK_TEXT(text("detail", FROM(TRACE, .session = session, .where = "kind", .is = "lost")), "744 records");
    CHECK_EQUAL(info("ring_wraps"), 3);
}

static uint64_t word_at(int file, uint64_t offset) {
    uint64_t word;

    CHECK_EQUAL(pread(file, &word, sizeof word, offset), sizeof word);
    return word;
}

static void positions_go_on_past_two_to_the_32(void) {
    /* From docs/format.md: where the header has the bodies' directory. A body starts with its head. */
    const uint64_t bodies_directory = 256 + 40 + 24, head = (UINT64_C(1) << 32) - 100;

    /* The number of places is no power of two, so a position that is cut short lands in the wrong one. */
    CREATE_SEGMENT(.ring_bytes = SMALL_RING + 96);
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_STATS);
    int file = open(segment_path, O_RDWR);
    uint64_t body = word_at(file, word_at(file, bodies_directory));
    CHECK_EQUAL(pwrite(file, &head, sizeof head, body), sizeof head);
    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_TRACE));
    for (uint64_t position = head; position < head + 200; position++)
        wait_times(writer, event_at(position), 1);

    waitscope_cursor *cursor = open_cursor(session_of(writer));
    for (uint64_t position = head; position < head + 200; position += 40) {
        struct run run = read_run(cursor, 40);

        CHECK_EQUAL(run.lost, position == head ? head : 0);
        CHECK_EQUAL(run.count, 40);
        for (size_t at = 0; at < run.count; at++)
            CHECK_EQUAL(run.records[at].wait_event_info, event_at(position + at));
    }
    CHECK_EQUAL(sum("seq", FROM(TRACE, .session = session_of(writer))), 200 * head + 199 * 200 / 2);
}

MAIN(TEST(a_live_ring_is_read_from_another_process_and_then_as_an_orphan),
     TEST(the_orphan_of_a_killed_process_shows_what_it_was_waiting_for),
     TEST(a_cursor_never_shows_the_rings_next_owner),
     TEST(one_hundred_and_fifty_readers_of_a_small_ring_see_no_torn_record),
     TEST(a_lapped_reader_is_told_how_much_it_lost),
     TEST(positions_go_on_past_two_to_the_32))
