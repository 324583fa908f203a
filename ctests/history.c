/* Questions to history, on a clock that moves only when told to, so that every figure is known. */
#include "fake_clock.h"
#include "support.h"

enum { SECONDS = 6, API = 101, BATCH = 102 };

static waitscope_monitor *monitor;
static waitscope_history *history;
static waitscope_question *question;
static waitscope_rows *rows;
static int64_t start;

static void tick(void) {
    uint64_t sleep_ns;
    OK(waitscope_monitor_tick(monitor, -1, &sleep_ns));
}

static void run(waitscope_writer *writer, uint32_t role, uint32_t event, int64_t wait_ns, uint32_t outcome) {
    if (waitscope_execution_identify(writer, role, 5, role, true) == WAITSCOPE_NEW_QUERY)
        OK(waitscope_execution_add_query(writer, role == API ? "SELECT a" : "SELECT b", 8));
    advance_clocks(10 * MS);
    waitscope_writer_begin(writer, event);
    advance_clocks(wait_ns);
    waitscope_writer_end(writer);
    OK(waitscope_execution_end(writer, outcome));
}

static waitscope_writer *connect_as(uint32_t role, const char *application) {
    waitscope_identity identity = {.size = sizeof identity, .backend_type = "client", .application_name = application};
    waitscope_writer *writer;

    identity.userid = role;
    identity.dbid = 5;
    OK(waitscope_writer_open(segment, &identity, &writer));
    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_STATS));
    return writer;
}

/* In each second, "api" reads for 100 ms, and "batch" writes for 300 ms and fails. Each also computes for 10 ms. */
static void make_history(void) {
    freeze_clocks();
    advance_clocks(SECOND - wall_clock() % SECOND);
    CREATE_SEGMENT(.history_seconds = 600, .flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    OK(waitscope_monitor_open(segment, &monitor));
    waitscope_writer *api = connect_as(API, "api"), *batch = connect_as(BATCH, "batch");
    start = wall_clock();
    tick();
    for (int second = 0; second < SECONDS; second++) {
        run(api, API, READ, 100 * MS, WAITSCOPE_OUTCOME_OK);
        run(batch, BATCH, WRITE, 300 * MS, WAITSCOPE_OUTCOME_ERROR);
        advance_clocks(580 * MS);
        tick();
    }
    OK(waitscope_history_open(reader, &history));
    OK(waitscope_question_open(start + SECOND, start + 5 * SECOND, &question));
}

static void ask(uint32_t view) {
    OK(waitscope_history_ask(history, view, question, &rows));
}

static waitscope_coverage coverage_at_the_end(void) {
    waitscope_coverage coverage = {.size = sizeof coverage};

    GIVES(END, waitscope_rows_next(rows));
    OK(waitscope_rows_coverage(rows, &coverage));
    return coverage;
}

static void the_load_is_grouped_filtered_and_stepped(void) {
    make_history();
    OK(waitscope_question_group_by(question, "application"));
    OK(waitscope_question_filter(question, "event", "Read"));
    OK(waitscope_question_set_step(question, 2 * SECOND, start + SECOND));
    ask(WAITSCOPE_VIEW_LOAD);
    OK(waitscope_question_close(question));
    OK(waitscope_history_close(history));
    for (int step = 1; step <= 2; step++) {
        OK(waitscope_rows_next(rows));
        CHECK_TEXT(text_of(rows, "application_name"), "api");
        CHECK_EQUAL(number_of(rows, "at"), start + (1 + 2 * step) * SECOND);
        CHECK_EQUAL(number_of(rows, "calls"), 2);
        CHECK_EQUAL(number_of(rows, "total_ms"), 200 * MS);
    }
    waitscope_coverage coverage = coverage_at_the_end();
    CHECK_EQUAL(coverage.since_ns, start + SECOND);
    CHECK_EQUAL(coverage.until_ns, start + 5 * SECOND);
    CHECK_EQUAL(coverage.watched_ns, 4 * SECOND);
    CHECK_EQUAL(coverage.step_ns, 2 * SECOND);
    CHECK_EQUAL(coverage.total_ns, 400 * MS);
    CHECK(coverage.unseen_ns == 0 && coverage.damaged_blocks == 0 && coverage.unreadable == NULL);
}

static void queries_and_waits_have_the_windows_own_figures(void) {
    make_history();
    ask(WAITSCOPE_VIEW_QUERIES_BETWEEN);
    for (int role = BATCH; role >= API; role--) {
        int64_t each = role == API ? 110 * MS : 310 * MS;

        OK(waitscope_rows_next(rows));
        CHECK_TEXT(text_of(rows, "query"), role == API ? "SELECT a" : "SELECT b");
        CHECK_EQUAL(number_of(rows, "executions"), 4);
        CHECK_EQUAL(number_of(rows, "errors"), role == API ? 0 : 4);
        CHECK_EQUAL(number_of(rows, "total_ms"), 4 * each);
        CHECK_EQUAL(number_of(rows, "wait_ms"), 4 * (each - 10 * MS));
        CHECK_EQUAL(number_of(rows, "max_ms"), each);
        CHECK_BETWEEN(number_of(rows, "p50_ms"), each * 7 / 8, each);
    }
    GIVES(END, waitscope_rows_next(rows));

    OK(waitscope_question_filter(question, "event", "Write"));
    ask(WAITSCOPE_VIEW_WAITS_BETWEEN);
    OK(waitscope_rows_next(rows));
    CHECK_EQUAL(number_of(rows, "calls"), 4);
    CHECK_EQUAL(number_of(rows, "max_ms"), 300 * MS);
    CHECK_EQUAL(coverage_at_the_end().total_ns, 1200 * MS);
}

static void only_the_given_roles_are_summed(void) {
    make_history();
    OK(waitscope_question_filter(question, "type", "IO"));
    for (size_t count = 0; count <= 2; count++) {
        OK(waitscope_question_only_roles(question, (uint32_t[]){BATCH, API}, count));
        ask(WAITSCOPE_VIEW_LOAD);
        OK(waitscope_rows_next(rows));
        CHECK_EQUAL(number_of(rows, "total_ms"), 4 * MS * ((int64_t[]){0, 300, 400})[count]);
    }
}

static void a_caller_gets_a_turn_after_each_block(void) {
    waitscope_status status;
    int turns = 0;

    make_history();
    ask(WAITSCOPE_VIEW_LOAD);
    while ((status = waitscope_rows_try_next(rows)) == WAITSCOPE_NOT_YET)
        turns++;
    OK(status);
    CHECK(turns >= 4);
    CHECK_EQUAL(number_of(rows, "calls"), 8);

    ask(WAITSCOPE_VIEW_LOAD);
    GIVES(NOT_YET, waitscope_rows_try_next(rows));
    OK(waitscope_rows_close(rows));
}

static void time_that_nobody_watched_is_a_gap(void) {
    int64_t since, until;

    make_history();
    advance_clocks(30 * SECOND);
    tick();
    advance_clocks(SECOND);
    tick();
    OK(waitscope_question_open(INT64_MIN, INT64_MAX, &question));
    ask(WAITSCOPE_VIEW_LOAD);
    OK(waitscope_rows_next(rows));
    CHECK_EQUAL(coverage_at_the_end().watched_ns, (SECONDS + 1) * SECOND);
    OK(waitscope_rows_gap(rows, 0, &since, &until));
    CHECK_EQUAL(since, start + SECONDS * SECOND);
    CHECK_EQUAL(until, since + 30 * SECOND);
    GIVES(END, waitscope_rows_gap(rows, 1, &since, &until));
}

#define REFUSED(why, call) (GIVES(INVALID_ARGUMENT, call), CHECK(strstr(waitscope_last_error(), why) != NULL))

static void what_cannot_apply_is_refused_with_the_reason(void) {
    make_history();
    REFUSED("ends before it starts", waitscope_question_open(2, 1, &question));
    REFUSED("no dimension", waitscope_question_group_by(question, "colour"));
    REFUSED("NULL", waitscope_question_filter(question, "user", NULL));
    REFUSED("takes a query id", waitscope_question_filter(question, "query", "SELECT"));
    REFUSED("at least a second", waitscope_question_set_step(question, SECOND - 1, 0));
    REFUSED("needs a window", waitscope_rows_open(reader, WAITSCOPE_VIEW_LOAD, 0, &rows));
    REFUSED("has no window", waitscope_history_ask(history, WAITSCOPE_VIEW_WAITS, question, &rows));
    REFUSED("from history", waitscope_rows_gap(open_rows(FROM(INFO)), 0, &start, &start));
    OK(waitscope_question_filter(question, "user", "alice"));
    REFUSED("filtered by user", waitscope_history_ask(history, WAITSCOPE_VIEW_WAITS_BETWEEN, question, &rows));
    OK(waitscope_question_group_by(question, "user"));
    REFUSED("a grouping", waitscope_history_ask(history, WAITSCOPE_VIEW_QUERIES_BETWEEN, question, &rows));
    GIVES(NO_SEGMENT, waitscope_history_open_folder(test_directory, &history));
    GIVES(NO_SEGMENT, waitscope_history_open_data_directory(test_directory, &history));
}

MAIN(TEST(the_load_is_grouped_filtered_and_stepped),
     TEST(queries_and_waits_have_the_windows_own_figures),
     TEST(only_the_given_roles_are_summed),
     TEST(a_caller_gets_a_turn_after_each_block),
     TEST(time_that_nobody_watched_is_a_gap),
     TEST(what_cannot_apply_is_refused_with_the_reason))
