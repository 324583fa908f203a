/* Bad handles and arguments get a status, and structs may be older or newer than the library's. */
#include <pthread.h>
#include <sys/mman.h>

#include "support.h"

#define REFUSED(call) GIVES(INVALID_HANDLE, call)
#define INVALID(call) GIVES(INVALID_ARGUMENT, call)

static const waitscope_identity identity = {.size = sizeof identity};

/* Room for any result. Nothing may be written to it by a call that fails. */
static union {
    char path[256];
    waitscope_slow_execution slow;
    waitscope_value value;
} room = {.value.size = sizeof room};
static void *const out = &room;

static void check_nothing_was_written(void) {
    CHECK_EQUAL(room.value.size, sizeof room);
    for (size_t at = sizeof(size_t); at < sizeof room; at++)
        CHECK_EQUAL(room.path[at], 0);
}

/* tests/test_frozen.py checks that each function that takes a handle is in one of these. */

static void segment_is_refused(void *handle) {
    REFUSED(waitscope_monitor_open(handle, out));
    REFUSED(waitscope_reader_open_segment(handle, out));
    REFUSED(waitscope_segment_begin_epoch(handle));
    REFUSED(waitscope_segment_close(handle));
    REFUSED(waitscope_segment_count_cpu(handle, getpid(), false));
    REFUSED(waitscope_segment_find_session(handle, getpid(), out));
    REFUSED(waitscope_segment_mark_served(handle));
    REFUSED(waitscope_segment_name_relations(handle, NULL, 0));
    REFUSED(waitscope_segment_notice(handle, 0, sizeof room, out));
    REFUSED(waitscope_segment_next_warning(handle, sizeof room, out));
    REFUSED(waitscope_segment_set_lack(handle, WAITSCOPE_LACKS_NOTHING));
    REFUSED(waitscope_segment_path(handle, sizeof room, out));
    REFUSED(waitscope_segment_remove(handle));
    REFUSED(waitscope_segment_reset(handle, 1));
    REFUSED(waitscope_segment_reset_all(handle));
    REFUSED(waitscope_segment_start_trace(handle, 1, 1));
    REFUSED(waitscope_segment_stop_trace(handle, 1));
    REFUSED(waitscope_segment_set_name(handle, WAITSCOPE_NAME_EVENT, READ, "name"));
    REFUSED(waitscope_segment_sweep(handle, out));
    REFUSED(waitscope_writer_open(handle, &identity, out));
}

static void writer_is_refused(void *handle) {
    REFUSED(waitscope_execution_add_nested(handle, 1, "SELECT", 6));
    REFUSED(waitscope_execution_add_query(handle, "SELECT", 6));
    REFUSED(waitscope_execution_begin(handle));
    REFUSED(waitscope_execution_begin_nested(handle, 1));
    REFUSED(waitscope_execution_complete(handle, WAITSCOPE_OUTCOME_OK));
    REFUSED(waitscope_execution_end(handle, WAITSCOPE_OUTCOME_OK));
    REFUSED(waitscope_execution_end_nested(handle, 1));
    REFUSED(waitscope_execution_follow(handle, 1, 1, 1, 1));
    REFUSED(waitscope_execution_identify(handle, 1, 1, 1, true));
    REFUSED(waitscope_execution_look_up_nested(handle, 1));
    REFUSED(waitscope_execution_mark(handle, WAITSCOPE_RECORD_COMMIT));
    REFUSED(waitscope_execution_keep_slow(handle, 0));
    REFUSED(waitscope_execution_set_slow_threshold(handle, 0));
    REFUSED(waitscope_execution_take_slow(handle, 1, out, out));
    REFUSED(waitscope_hooks_set_writer(handle));
    REFUSED(waitscope_writer_begin(handle, READ));
    REFUSED(waitscope_writer_close(handle));
    REFUSED(waitscope_writer_count_kernel_time(handle));
    REFUSED(waitscope_writer_end(handle));
    REFUSED(waitscope_writer_pause(handle));
    REFUSED(waitscope_writer_resume(handle, READ));
    REFUSED(waitscope_writer_session_id(handle, out));
    REFUSED(waitscope_writer_statement(handle, out));
    REFUSED(waitscope_writer_set_level_callback(handle, NULL, NULL));
    REFUSED(waitscope_writer_set_context(handle, NULL, NULL, 0, 0));
    REFUSED(waitscope_writer_set_identity(handle, &identity));
    REFUSED(waitscope_writer_set_level(handle, WAITSCOPE_LEVEL_STATS));
}

static void reader_is_refused(void *handle) {
    REFUSED(waitscope_cursor_open(handle, 1, out));
    REFUSED(waitscope_history_open(handle, out));
    REFUSED(waitscope_reader_close(handle));
    REFUSED(waitscope_reader_time(handle, 1, out));
    REFUSED(waitscope_rows_open(handle, WAITSCOPE_VIEW_INFO, 0, out));
}

static void rows_are_refused(void *handle) {
    REFUSED(waitscope_rows_close(handle));
    REFUSED(waitscope_rows_column_name(handle, 0, out));
    REFUSED(waitscope_rows_find_column(handle, "clock", out));
    REFUSED(waitscope_rows_coverage(handle, &(waitscope_coverage){.size = sizeof(waitscope_coverage)}));
    REFUSED(waitscope_rows_gap(handle, 0, out, out));
    REFUSED(waitscope_rows_next(handle));
    REFUSED(waitscope_rows_try_next(handle));
    REFUSED(waitscope_rows_value(handle, 0, out));
}

static void cursor_is_refused(void *handle) {
    REFUSED(waitscope_cursor_close(handle));
    REFUSED(waitscope_cursor_read(handle, 1, out, out, out));
}

static void monitor_is_refused(void *handle) {
    REFUSED(waitscope_monitor_close(handle));
    REFUSED(waitscope_monitor_keep_history(handle, NULL));
    REFUSED(waitscope_monitor_next_relations(handle, 1, out, out, out));
    REFUSED(waitscope_monitor_next_waiter(handle, out));
    REFUSED(waitscope_monitor_report(handle, NULL, NULL, 0));
    REFUSED(waitscope_monitor_set_lock_manager(handle, NULL));
    REFUSED(waitscope_monitor_tick(handle, -1, out));
}

static void history_is_refused(void *handle) {
    REFUSED(waitscope_history_ask(handle, WAITSCOPE_VIEW_LOAD, NULL, out));
    REFUSED(waitscope_history_close(handle));
}

static void question_is_refused(void *handle) {
    REFUSED(waitscope_question_close(handle));
    REFUSED(waitscope_question_filter(handle, "user", "alice"));
    REFUSED(waitscope_question_group_by(handle, "user"));
    REFUSED(waitscope_question_only_roles(handle, NULL, 0));
    REFUSED(waitscope_question_set_step(handle, SECOND, 0));
}

enum type { SEGMENT, WRITER, READER, ROWS, CURSOR, MONITOR, HISTORY, QUESTION, TYPES };

static void (*const is_refused[TYPES])(void *) = {
    segment_is_refused, writer_is_refused, reader_is_refused,
    rows_are_refused,   cursor_is_refused, monitor_is_refused,
    history_is_refused, question_is_refused,
};

static waitscope_writer *writer;
static waitscope_rows *rows;
static waitscope_cursor *cursor;
static waitscope_monitor *monitor;
static waitscope_history *history;
static waitscope_question *question;

#define HANDLES {segment, writer, reader, rows, cursor, monitor, history, question}

static void open_one_of_each(void) {
    CREATE_SEGMENT();
    writer = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
    rows = open_rows(FROM(INFO));
    OK(waitscope_cursor_open(reader, session_of(writer), &cursor));
    OK(waitscope_monitor_open(segment, &monitor));
    OK(waitscope_history_open(reader, &history));
    OK(waitscope_question_open(0, 1, &question));
}

/* That each of them can still be closed shows that nothing has touched it. */
static void close_one_of_each(void) {
    check_nothing_was_written();
    CHECK_EQUAL(total_calls(), 0);
    OK(waitscope_question_close(question));
    OK(waitscope_history_close(history));
    OK(waitscope_monitor_close(monitor));
    OK(waitscope_cursor_close(cursor));
    OK(waitscope_rows_close(rows));
    OK(waitscope_writer_close(writer));
    remove_segment();
}

static void null_and_made_up_handles_are_refused(void) {
    open_one_of_each();
    for (enum type type = 0; type < TYPES; type++) {
        is_refused[type](NULL);
        is_refused[type](out);
        is_refused[type]((void *) 1);
        is_refused[type]((void *) UINTPTR_MAX);
    }
    close_one_of_each();
}

static void closed_handles_are_refused_even_when_their_places_are_taken_again(void) {
    open_one_of_each();
    void *closed[] = HANDLES;

    close_one_of_each();
    for (enum type type = 0; type < TYPES; type++)
        is_refused[type](closed[type]);
    open_one_of_each();
    for (enum type type = 0; type < TYPES; type++)
        is_refused[type](closed[type]);
    close_one_of_each();
}

static void handles_of_another_type_are_refused(void) {
    open_one_of_each();
    void *handles[] = HANDLES;

    for (enum type wanted = 0; wanted < TYPES; wanted++) {
        for (enum type given = 0; given < TYPES; given++) {
            if (given != wanted)
                is_refused[wanted](handles[given]);
        }
    }
    close_one_of_each();
}

static void *try_the_writer(void *handle) {
    writer_is_refused(handle);
    return NULL;
}

static void *abandon_a_writer(void *unused) {
    (void) unused;
    return open_writer("abandoned", WAITSCOPE_LEVEL_STATS);
}

static void *in_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, &argument) == 0);
    return argument;
}

static void a_writer_is_refused_in_another_thread_and_in_a_child(void) {
    open_one_of_each();
    in_thread(try_the_writer, writer);
    join(IN_CHILD(writer_is_refused(writer)));
    close_one_of_each();
}

static void a_dead_threads_writer_is_refused_in_the_thread_that_gets_its_stack(void) {
    CREATE_SEGMENT();
    in_thread(try_the_writer, in_thread(abandon_a_writer, NULL));
    check_nothing_was_written();
}

static void null_pointers_are_refused(void) {
    waitscope_segment_config config = {.size = sizeof config, .directory = test_directory};
    waitscope_hook hook = NULL;

    open_one_of_each();
    OK(waitscope_rows_next(rows));
    INVALID(waitscope_calls_wrap(NULL));
    INVALID(waitscope_cursor_open(reader, 1, NULL));
    INVALID(waitscope_cursor_read(cursor, 1, NULL, out, out));
    INVALID(waitscope_cursor_read(cursor, 1, out, NULL, out));
    INVALID(waitscope_cursor_read(cursor, 1, out, out, NULL));
    INVALID(waitscope_execution_add_nested(writer, 1, NULL, 6));
    INVALID(waitscope_execution_take_slow(writer, 1, NULL, out));
    INVALID(waitscope_execution_take_slow(writer, 1, out, NULL));
    INVALID(waitscope_hooks_install(&hook, NULL));
    INVALID(waitscope_hooks_install(NULL, &hook));
    INVALID(waitscope_history_ask(history, WAITSCOPE_VIEW_LOAD, question, NULL));
    INVALID(waitscope_history_open(reader, NULL));
    INVALID(waitscope_history_open_data_directory(NULL, out));
    INVALID(waitscope_history_open_folder(NULL, out));
    INVALID(waitscope_question_group_by(question, NULL));
    INVALID(waitscope_question_only_roles(question, NULL, 1));
    INVALID(waitscope_question_open(0, 1, NULL));
    INVALID(waitscope_monitor_keep_history(monitor, NULL));
    INVALID(waitscope_monitor_next_waiter(monitor, NULL));
    INVALID(waitscope_monitor_open(segment, NULL));
    INVALID(waitscope_monitor_report(monitor, NULL, NULL, 1));
    INVALID(waitscope_monitor_report(monitor, NULL, (const waitscope_blocker *[]){NULL}, 1));
    INVALID(waitscope_monitor_set_lock_manager(monitor, NULL));
    INVALID(waitscope_monitor_set_lock_manager(monitor, &(waitscope_lock_manager){.size = 32}));
    INVALID(waitscope_monitor_tick(monitor, -1, NULL));
    INVALID(waitscope_reader_open(NULL, out));
    INVALID(waitscope_reader_open(segment_path, NULL));
    INVALID(waitscope_reader_open_data_directory(NULL, false, out));
    INVALID(waitscope_reader_open_data_directory(test_directory, false, NULL));
    INVALID(waitscope_reader_open_segment(segment, NULL));
    INVALID(waitscope_reader_time(reader, 1, NULL));
    INVALID(waitscope_rows_column_name(rows, 0, NULL));
    INVALID(waitscope_rows_find_column(rows, NULL, out));
    INVALID(waitscope_rows_find_column(rows, "clock", NULL));
    INVALID(waitscope_rows_open(reader, WAITSCOPE_VIEW_INFO, 0, NULL));
    INVALID(waitscope_rows_value(rows, 0, NULL));
    INVALID(waitscope_segment_create(NULL, out));
    INVALID(waitscope_segment_create(&config, NULL));
    INVALID(waitscope_segment_find_session(segment, getpid(), NULL));
    INVALID(waitscope_segment_path(segment, sizeof room, NULL));
    INVALID(waitscope_segment_sweep(segment, NULL));
    INVALID(waitscope_view_describe(WAITSCOPE_VIEW_INFO, NULL));
    INVALID(waitscope_view_describe_column(WAITSCOPE_VIEW_INFO, 0, NULL));
    INVALID(waitscope_writer_open(segment, NULL, out));
    INVALID(waitscope_writer_open(segment, &identity, NULL));
    INVALID(waitscope_writer_session_id(writer, NULL));
    INVALID(waitscope_writer_statement(writer, NULL));
    INVALID(waitscope_writer_set_identity(writer, NULL));
    CHECK(strstr(waitscope_last_error(), "NULL"));
    CHECK_EQUAL(count(FROM(SESSIONS)), 1);
    close_one_of_each();
}

static void values_out_of_range_are_refused(void) {
    waitscope_segment_config config = {.size = sizeof config, .directory = test_directory, .ring_bytes = KIB};

    open_one_of_each();
    INVALID(waitscope_segment_create(&config, out));
    INVALID(waitscope_execution_complete(writer, 99));
    INVALID(waitscope_execution_end(writer, 99));
    INVALID(waitscope_execution_mark(writer, WAITSCOPE_RECORD_WAIT));
    INVALID(waitscope_rows_open(reader, 0, 0, out));
    INVALID(waitscope_rows_value(rows, 0, out));
    INVALID(waitscope_segment_path(segment, strlen(segment_path), out));
    INVALID(waitscope_segment_set_name(segment, 0, 0, "name"));
    INVALID(waitscope_writer_set_level(writer, 3));
    GIVES(END, waitscope_rows_column_name(rows, SIZE_MAX, out));
    GIVES(NO_SUCH_SESSION, waitscope_cursor_open(reader, 99, out));
    GIVES(NO_SUCH_SESSION, waitscope_segment_reset(segment, 99));
    GIVES(NO_SUCH_SESSION, waitscope_segment_start_trace(segment, 99, 1));
    GIVES(NO_SUCH_SESSION, waitscope_segment_stop_trace(segment, 99));
    INVALID(waitscope_segment_start_trace(segment, session_of(writer), UINT64_MAX));
    CHECK(*waitscope_status_message(-1) && *waitscope_status_message(INT32_MAX));
    close_one_of_each();
}

/* The start of a struct, cut to `size` bytes and put where any access beyond them faults. */
static void *cut_short(const void *whole, size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = shared_memory(2 * page);

    CHECK(mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(memcpy(pages + page - size, whole, size), &size, sizeof size);
}

static void a_shorter_struct_is_touched_only_as_far_as_its_size(void) {
    waitscope_segment_config config = {.directory = test_directory, .ring_bytes = 8 * KIB};
    waitscope_identity named = {.backend_type = "old", .datname = "unseen"};
    waitscope_value *value = cut_short(&(waitscope_value){0}, offsetof(waitscope_value, real));
    waitscope_slow_execution *slow =
        cut_short(&(waitscope_slow_execution){0}, offsetof(waitscope_slow_execution, elapsed_ns));

    size_t old_size = offsetof(waitscope_segment_config, ring_bytes);
    OK(waitscope_segment_create(cut_short(&config, old_size), &segment));
    OK(waitscope_reader_open_segment(segment, &reader));
    CHECK_EQUAL(info("ring_bytes"), MIB);

    OK(waitscope_writer_open(segment, cut_short(&named, offsetof(waitscope_identity, datname)), &writer));
    CHECK_TEXT(text("backend_type", FROM(SESSIONS)), "old");
    CHECK_TEXT(text("datname", FROM(SESSIONS)), "");

    FOR_ROWS (sessions, FROM(SESSIONS))
        OK(waitscope_rows_value(sessions, 1, value));
    CHECK_EQUAL(value->integer, getpid());
    CHECK_EQUAL(value->size, offsetof(waitscope_value, real));

    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_STATS));
    OK(waitscope_execution_set_slow_threshold(writer, 0));
    start_query(writer, 42);
    OK(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
    OK(waitscope_execution_take_slow(writer, 1, out, slow));
    CHECK_EQUAL(slow->queryid, 42);
}

static void a_longer_struct_keeps_the_fields_that_the_library_lacks(void) {
    struct {
        waitscope_segment_config known;
        uint64_t later;
    } config = {{.size = sizeof config, .directory = test_directory, .ring_bytes = 8 * KIB}, 7};
    struct {
        waitscope_identity known;
        uint64_t later;
    } named = {{.size = sizeof named, .backend_type = "new"}, 7};
    struct {
        waitscope_value known;
        uint64_t later;
    } value = {{.size = sizeof value}, 7};

    OK(waitscope_segment_create(&config.known, &segment));
    OK(waitscope_reader_open_segment(segment, &reader));
    CHECK_EQUAL(info("ring_bytes"), 8 * KIB);
    OK(waitscope_writer_open(segment, &named.known, &writer));
    CHECK_TEXT(text("backend_type", FROM(SESSIONS)), "new");
    FOR_ROWS (sessions, FROM(SESSIONS))
        OK(waitscope_rows_value(sessions, 1, &value.known));
    CHECK(value.known.integer == getpid() && value.known.size == sizeof value && value.later == 7);
}

static void a_struct_whose_size_is_not_set_is_refused(void) {
    open_one_of_each();
    OK(waitscope_rows_next(rows));
    INVALID(waitscope_segment_create(&(waitscope_segment_config){.directory = test_directory}, out));
    INVALID(waitscope_writer_open(segment, &(waitscope_identity){0}, out));
    INVALID(waitscope_rows_value(rows, 0, &(waitscope_value){0}));
    INVALID(waitscope_execution_take_slow(writer, 1, out, &(waitscope_slow_execution){0}));
    const waitscope_blocker blocker = {0}, *blockers[] = {&blocker};
    INVALID(waitscope_monitor_report(monitor, NULL, blockers, 1));
    INVALID(waitscope_monitor_keep_history(monitor, &(waitscope_history_config){0}));
    close_one_of_each();
}

static void unknown_flags_and_reserved_fields_are_refused(void) {
    waitscope_segment_config config = {.size = sizeof config, .directory = test_directory, .flags = 1u << 31};
    const waitscope_identity flagged = {.size = sizeof flagged, .flags = 1u << 31};
    const waitscope_identity reserved = {.size = sizeof reserved, .reserved = 1};

    INVALID(waitscope_segment_create(&config, out));
    open_one_of_each();
    INVALID(waitscope_segment_set_lack(segment, 3));
    INVALID(waitscope_writer_open(segment, &flagged, out));
    INVALID(waitscope_writer_open(segment, &reserved, out));
    INVALID(waitscope_writer_set_identity(writer, &flagged));
    INVALID(waitscope_writer_set_identity(writer, &reserved));
    INVALID(waitscope_writer_set_context(writer, NULL, NULL, 0, 1u << 31));
    CHECK(strstr(waitscope_last_error(), "flag"));
    check_nothing_was_written();
}

MAIN(TEST(unknown_flags_and_reserved_fields_are_refused),
     TEST(null_and_made_up_handles_are_refused),
     TEST(closed_handles_are_refused_even_when_their_places_are_taken_again),
     TEST(handles_of_another_type_are_refused),
     TEST(a_writer_is_refused_in_another_thread_and_in_a_child),
     TEST(a_dead_threads_writer_is_refused_in_the_thread_that_gets_its_stack),
     TEST(null_pointers_are_refused),
     TEST(values_out_of_range_are_refused),
     TEST(a_shorter_struct_is_touched_only_as_far_as_its_size),
     TEST(a_longer_struct_keeps_the_fields_that_the_library_lacks),
     TEST(a_struct_whose_size_is_not_set_is_refused))
