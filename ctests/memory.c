/* What a segment costs, and what happens at its limit and on a full tmpfs. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "fake_clock.h"
#include "support.h"

/* By the kernel's count, which the segment's own must match. */
static int64_t memory_held(void) {
    struct stat file;

    CHECK(stat(segment_path, &file) == 0);
    CHECK_EQUAL(info("memory_bytes"), file.st_size);
    CHECK_BETWEEN(file.st_blocks * 512 - file.st_size, 0, sysconf(_SC_PAGESIZE) - 1);
    return file.st_size;
}

static void use_every_cell(waitscope_writer *writer) {
    for (uint32_t event = 0; event < 100; event++)
        wait_times(writer, READ + event, 1);
}

static void memory_follows_the_sessions_that_collect(void) {
    /* Sessions write the journal where they cannot commit memory, so all of it is there from the start. */
    const int64_t journal = 4 * MIB;

    CREATE_SEGMENT(.max_bytes = 1024 * MIB, .max_sessions = 1000);
    use_every_cell(open_writer("worker", WAITSCOPE_LEVEL_STATS));
    int64_t first = memory_held();
    CHECK_BETWEEN(first - journal, 1, MIB - 1);

    for (int session = 0; session < 200; session++)
        use_every_cell(open_writer("worker", WAITSCOPE_LEVEL_STATS));
    int64_t each = (memory_held() - first) / 200;
    CHECK_BETWEEN(each, 1, 128 * KIB);

    int64_t before = memory_held();
    open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    CHECK_BETWEEN(memory_held() - before, MIB, MIB + 128 * KIB);

    CREATE_SEGMENT(.max_bytes = 1024 * MIB, .max_sessions = 10000);
    use_every_cell(open_writer("worker", WAITSCOPE_LEVEL_STATS));
    int64_t unused = (memory_held() - first) / 9000;
    CHECK_BETWEEN(unused, 0, 256);
    printf("bytes: %" PRId64 " with one session, %" PRId64 " for each more, %" PRId64 " for an unused slot\n",
           first, each, unused);
}

static void sessions_that_come_and_go_reuse_the_same_memory(void) {
    int64_t held = 0;

    CREATE_SEGMENT(.max_bytes = 2 * MIB, .ring_bytes = 64 * KIB);
    for (int session = 1; session <= 1000; session++) {
        waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);

        wait_times(writer, READ, 1);
        OK(waitscope_writer_close(writer));
        held = session == 100 ? memory_held() : held;
    }
    CHECK_EQUAL(memory_held(), held);
    CHECK(held <= 2 * MIB && info("orphans_reused") > 900);
    CHECK_EQUAL(total_calls(), 1000);
}

static void at_the_limit_sessions_lose_their_ring_and_then_their_slot(void) {
    waitscope_writer *writer;
    waitscope_status status;
    int sessions = 1;

    CREATE_SEGMENT(.max_bytes = 3 * MIB);
    waitscope_writer *first = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    for (; (status = try_open_writer("worker", &writer)) != WAITSCOPE_FULL; sessions++) {
        OK(status);
        GIVES(FULL, waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_TRACE));
        wait_times(writer, READ, 1);
    }
    wait_times(first, READ, 1);
    CHECK(sessions > 2 && memory_held() <= 3 * MIB);
    CHECK_EQUAL(total_calls(), sessions);
    CHECK_EQUAL(count(FROM(TRACE, .session = session_of(first))), 1);
    CHECK_EQUAL(info("rings_refused"), sessions - 1);
    CHECK_EQUAL(info("sessions_refused"), 1);
    CHECK(strstr(text("reason", FROM(INFO)), "memory limit"));
}

/* A tmpfs that only this test sees, and a file that takes up its room. */

static int filler;

static void mount_small_tmpfs(void) {
    need(enter_namespace(CLONE_NEWNS) && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
             mount("tmpfs", test_directory, "tmpfs", 0, "size=4m") == 0,
         "root, or user namespaces");
    filler = open(test_directory, O_TMPFILE | O_RDWR, 0600);
    CHECK(filler >= 0);
}

static void leave_free(off_t bytes) {
    static const char zeros[64 * KIB];

    lseek(filler, 0, SEEK_END);
    while (write(filler, zeros, sizeof zeros) > 0)
        continue;
    CHECK_EQUAL(errno, ENOSPC);
    CHECK(ftruncate(filler, lseek(filler, 0, SEEK_END) - bytes) == 0);
}

static bool is_directory_empty(void) {
    DIR *directory = opendir(test_directory);
    int entries = 0;

    while (readdir(directory))
        entries++;
    closedir(directory);
    return entries == 2;
}

/* From a new process, which maps the file afresh. */
static void read_every_view(void) {
    join(IN_CHILD({
        OK(waitscope_reader_open(segment_path, &reader));
        for (uint32_t view = WAITSCOPE_VIEW_INFO; view <= WAITSCOPE_VIEW_WARNINGS; view++) {
            if (view != WAITSCOPE_VIEW_TRACE && view != WAITSCOPE_VIEW_EXECUTIONS)
                count((struct selection){.view = view});
        }
        FOR_ROWS (rows, FROM(SESSIONS)) {
            if (number_of(rows, "has_ring"))
                CHECK(count(FROM(TRACE, .session = number_of(rows, "session_id"))) > 0);
        }
    }));
}

#define OK_OR_NO_SPACE(call) \
    ({ \
        waitscope_status status_ = call; \
        if (status_ != WAITSCOPE_NO_SPACE) \
            OK(status_); \
        status_ == WAITSCOPE_OK; \
    })

/* Makes every table want to grow, and checks that no wait and no execution goes uncounted. */
static void use_every_table(waitscope_writer *writer) {
    const waitscope_blocker blocker = {.size = sizeof blocker, .pid = 1}, *blockers[] = {&blocker};
    int64_t calls = total_calls(), executions = total_executions();
    waitscope_monitor *monitor;
    uint64_t sleep_ns;
    uint32_t waiter;

    describe_row_locks(writer);
    OK_OR_NO_SPACE(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_TRACE));
    OK(waitscope_monitor_open(segment, &monitor));
    OK(waitscope_writer_begin(writer, ROW_LOCK));
    for (int tick = 0; tick < 2; tick++) {
        advance_clocks(SECOND);
        OK(waitscope_monitor_tick(monitor, 0, &sleep_ns));
    }
    OK(waitscope_monitor_next_waiter(monitor, &waiter));
    OK(waitscope_monitor_report(monitor, NULL, blockers, 1));
    OK(waitscope_monitor_close(monitor));
    OK(waitscope_writer_end(writer));
    for (uint32_t number = 0; number < 70; number++) {
        OK_OR_NO_SPACE(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, WRITE + 1 + number, "More"));
        start_query(writer, 1 + number);
        wait_times(writer, WRITE + 1 + number, 20);
        advance_clocks(MS);
        OK(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
    }
    OK_OR_NO_SPACE(waitscope_segment_reset(segment, session_of(writer)));
    read_every_view();
    OK(waitscope_writer_close(writer));
    read_every_view();
    CHECK_EQUAL(total_calls() - calls, 1 + 70 * 20);
    CHECK_EQUAL(total_executions() - executions, 70);
    memory_held();
}

static void however_little_room_there_is_at_the_start_each_call_gives_a_status(void) {
    waitscope_segment_config config = {
        .size = sizeof config,
        .directory = test_directory,
        .ring_bytes = 32 * KIB,
        .max_bytes = 16 * MIB,
        .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK,
    };
    int without_segment = 0, without_slot = 0, with_losses = 0;
    bool had_room = false;

    mount_small_tmpfs();
    freeze_clocks();
    for (off_t room = 0; !had_room; room += is_long_form ? 4 * KIB : 12 * KIB) {
        waitscope_writer *writer;

        snprintf(circumstances, sizeof circumstances, "with %jd bytes free", (intmax_t) room);
        leave_free(room);
        if (!OK_OR_NO_SPACE(waitscope_segment_create(&config, &segment))) {
            CHECK(strstr(waitscope_last_error(), "full") && is_directory_empty());
            without_segment++;
            continue;
        }
        OK(waitscope_segment_path(segment, sizeof segment_path, segment_path));
        OK(waitscope_reader_open(segment_path, &reader));
        if (OK_OR_NO_SPACE(try_open_writer("worker", &writer))) {
            use_every_table(writer);
            had_room = info("no_space") == 0;
            with_losses += !had_room;
        } else {
            read_every_view();
            CHECK_EQUAL(info("sessions_refused"), 1);
            without_slot++;
        }
        CHECK(had_room || strstr(text("reason", FROM(INFO)), "full"));
        remove_segment();
    }
    CHECK(without_segment > 0 && without_slot > 0 && with_losses > 0);
}

static void when_the_tmpfs_fills_sessions_carry_on_and_new_ones_wait_for_room(void) {
    waitscope_writer *refused;

    mount_small_tmpfs();
    freeze_clocks();
    CREATE_SEGMENT(.max_bytes = 16 * MIB, .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    waitscope_writer *tracing = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    waitscope_writer *counting = open_writer("worker", WAITSCOPE_LEVEL_STATS);
    leave_free(0);

    /* These are the first touches of most of its ring and of its cells. */
    wait_times(tracing, READ, 2 * MIB / 32);
    use_every_cell(tracing);
    GIVES(NO_SPACE, try_open_writer("worker", &refused));
    GIVES(NO_SPACE, waitscope_writer_set_level(counting, WAITSCOPE_LEVEL_TRACE));
    CHECK(info("no_space") == 2 && info("sessions_refused") == 1 && info("rings_refused") == 1);
    use_every_table(counting);
    CHECK(info("names_dropped") > 0 && info("overflow_totals") > 0 && info("queries_folded") > 0);
    CHECK(count(FROM(HISTORY)) > 0 && count(FROM(BLOCKERS)) > 0);

    CHECK(ftruncate(filler, 0) == 0);
    int64_t refusals = info("no_space");
    use_every_table(open_writer("worker", WAITSCOPE_LEVEL_TRACE));
    CHECK_EQUAL(info("no_space"), refusals);
}

MAIN(TEST(memory_follows_the_sessions_that_collect),
     TEST(sessions_that_come_and_go_reuse_the_same_memory),
     TEST(at_the_limit_sessions_lose_their_ring_and_then_their_slot),
     TEST(however_little_room_there_is_at_the_start_each_call_gives_a_status),
     TEST(when_the_tmpfs_fills_sessions_carry_on_and_new_ones_wait_for_room))
