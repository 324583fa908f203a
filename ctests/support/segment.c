/* Short ways to write and read the test's segment. */
#include "support.h"

waitscope_segment *segment;
waitscope_reader *reader;
char segment_path[256];

void create_segment(waitscope_segment_config config) {
    config.size = sizeof config;
    config.directory = test_directory;
    OK(waitscope_segment_create(&config, &segment));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_CLASS, READ >> 24, "IO"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, READ, "Read"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, WRITE, "Write"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, ROW_LOCK, "RowLock"));
    OK(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, CLIENT, "Client"));
    OK(waitscope_segment_path(segment, sizeof segment_path, segment_path));
    OK(waitscope_reader_open(segment_path, &reader));
}

void remove_segment(void) {
    OK(waitscope_reader_close(reader));
    OK(waitscope_segment_remove(segment));
    OK(waitscope_segment_close(segment));
}

waitscope_status try_open_writer(const char *backend_type, waitscope_writer **writer) {
    waitscope_identity identity = {.size = sizeof identity, .backend_type = backend_type};

    return waitscope_writer_open(segment, &identity, writer);
}

waitscope_writer *open_writer(const char *backend_type, uint32_t level) {
    waitscope_writer *writer;

    OK(try_open_writer(backend_type, &writer));
    OK(waitscope_writer_set_level(writer, level));
    return writer;
}

uint64_t session_of(waitscope_writer *writer) {
    uint64_t session;

    OK(waitscope_writer_session_id(writer, &session));
    return session;
}

void wait_times(waitscope_writer *writer, uint32_t event, int64_t times) {
    while (times-- > 0) {
        OK(waitscope_writer_begin(writer, event));
        OK(waitscope_writer_end(writer));
    }
}

static void describe_lock(uint32_t event, waitscope_wait_context *context, void *argument) {
    (void) argument;
    context->subject_type = event == ROW_LOCK;
}

void describe_row_locks(waitscope_writer *writer) {
    OK(waitscope_writer_set_context(writer, describe_lock, NULL, 1 << (ROW_LOCK >> 24), 0));
}

void start_query(waitscope_writer *writer, int64_t queryid) {
    static const char sql[] = "SELECT a FROM t WHERE b = 'secret'";
    waitscope_status status = waitscope_execution_identify(writer, queryid, 5, 10, true);

    OK(status == WAITSCOPE_NEW_QUERY ? waitscope_execution_add_query(writer, sql, strlen(sql)) : status);
}

uint64_t sweep(void) {
    uint64_t freed;

    OK(waitscope_segment_sweep(segment, &freed));
    return freed;
}

waitscope_rows *open_rows(struct selection selection) {
    waitscope_rows *rows;

    OK(waitscope_rows_open(reader, selection.view, selection.session, &rows));
    return rows;
}

bool next_row_or_close(waitscope_rows *rows, struct selection selection) {
    waitscope_status status;

    while ((status = waitscope_rows_next(rows)) == WAITSCOPE_OK) {
        if (!selection.where || strcmp(text_of(rows, selection.where), selection.is) == 0)
            return true;
    }
    GIVES(END, status);
    OK(waitscope_rows_close(rows));
    return false;
}

waitscope_value value_of(waitscope_rows *rows, const char *column) {
    waitscope_value value = {.size = sizeof value};
    size_t index;

    OK(waitscope_rows_find_column(rows, column, &index));
    OK(waitscope_rows_value(rows, index, &value));
    return value;
}

int64_t number_of(waitscope_rows *rows, const char *column) {
    waitscope_value value = value_of(rows, column);

    return value.value_type == WAITSCOPE_TYPE_REAL ? (int64_t) (value.real * MS + 0.5) : value.integer;
}

const char *text_of(waitscope_rows *rows, const char *column) {
    waitscope_value value = value_of(rows, column);

    return value.value_type == WAITSCOPE_TYPE_NULL ? "" : value.text;
}

int64_t count(struct selection selection) {
    int64_t found = 0;

    FOR_ROWS (rows, selection)
        found++;
    return found;
}

int64_t sum(const char *column, struct selection selection) {
    int64_t total = 0;

    FOR_ROWS (rows, selection)
        total += number_of(rows, column);
    return total;
}

const char *text(const char *column, struct selection selection) {
    static char copy[1024];
    int found = 0;

    FOR_ROWS (rows, selection) {
        snprintf(copy, sizeof copy, "%s", text_of(rows, column));
        found++;
    }
    CHECK_EQUAL(found, 1);
    return copy;
}

int64_t info(const char *column) {
    return sum(column, FROM(INFO));
}

const char *state_of(uint64_t session) {
    return text("state", FROM(SESSIONS, .session = session));
}

int64_t total_calls(void) {
    int64_t total = 0;

    FOR_ROWS (rows, FROM(WAITS)) {
        waitscope_value histogram = value_of(rows, "histogram");
        int64_t calls = 0;

        for (size_t bucket = 0; bucket < histogram.length; bucket++)
            calls += histogram.counts[bucket];
        CHECK_EQUAL(number_of(rows, "calls"), calls);
        total += calls;
    }
    return total;
}

int64_t session_calls(uint64_t session) {
    return sum("calls", FROM(SESSION_WAITS, .session = session));
}

int64_t total_executions(void) {
    return sum("executions", FROM(QUERY_WAITS, .where = "wait_event", .is = "CPU*"));
}
