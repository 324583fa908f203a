/* Segments, writers and waits, as a host has them. */
#include "micro.h"

waitscope_segment *make_segment(uint32_t max_sessions) {
    waitscope_segment_config config = {
        .size = sizeof config,
        .max_bytes = 256 << 20,
        .ring_bytes = RING_RECORDS * sizeof(waitscope_record),
        .max_sessions = max_sessions,
    };
    waitscope_segment *segment;

    MUST(waitscope_segment_create(&config, &segment));
    MUST(waitscope_segment_remove(segment));
    return segment;
}

struct hooks make_collector(waitscope_segment *segment, uint32_t level) {
    waitscope_identity identity = {.size = sizeof identity, .backend_type = "benchmark"};
    struct hooks hooks = {waitscope_begin, waitscope_end, NULL};

    MUST(waitscope_writer_open(segment, &identity, &hooks.writer));
    MUST(waitscope_writer_set_level(hooks.writer, level));
    return hooks;
}

static void in_statement(uint32_t event, waitscope_wait_context *context, void *argument) {
    (void) event;
    (void) argument;
    context->activity = WAITSCOPE_ACTIVITY_EXECUTION;
}

struct hooks make_executing_collector(waitscope_segment *segment, uint32_t level) {
    struct hooks hooks = make_collector(segment, level);

    MUST(waitscope_writer_set_context(hooks.writer, in_statement, NULL, 1 << LOCK_CLASS | 1 << CLIENT_CLASS,
                                      WAITSCOPE_CONTEXT_RUNS_STATEMENTS));
    if (waitscope_execution_identify(hooks.writer, 1, 1, 1, false) == WAITSCOPE_NEW_QUERY)
        MUST(waitscope_execution_add_query(hooks.writer, NULL, 0));
    return hooks;
}

waitscope_cursor *open_cursor(waitscope_segment *segment, waitscope_writer *writer) {
    waitscope_reader *reader;
    waitscope_cursor *cursor;
    uint64_t session;

    MUST(waitscope_writer_session_id(writer, &session));
    MUST(waitscope_reader_open_segment(segment, &reader));
    MUST(waitscope_cursor_open(reader, session, &cursor));
    MUST(waitscope_reader_close(reader));
    return cursor;
}

int64_t sum_of(waitscope_segment *segment, uint32_t view, const char *column) {
    waitscope_reader *reader;
    waitscope_rows *rows;
    size_t number;
    int64_t sum = 0;

    MUST(waitscope_reader_open_segment(segment, &reader));
    MUST(waitscope_rows_open(reader, view, 0, &rows));
    MUST(waitscope_rows_find_column(rows, column, &number));
    while (waitscope_rows_next(rows) == WAITSCOPE_OK) {
        waitscope_value value = {.size = sizeof value};

        MUST(waitscope_rows_value(rows, number, &value));
        sum += value.integer;
    }
    MUST(waitscope_rows_close(rows));
    MUST(waitscope_reader_close(reader));
    return sum;
}

void select_writer(const struct trial *trial) {
    if (trial->hooks.writer)
        MUST(waitscope_hooks_set_writer(trial->hooks.writer));
}

void run_pairs(const struct trial *trial) {
    waitscope_hook begin = trial->hooks.begin, end = trial->hooks.end;

    for (long left = trial->operations; left > 0; left--) {
        begin(IO_EVENT(1));
        end(IO_EVENT(1));
    }
}
