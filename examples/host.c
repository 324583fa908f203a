/*
 * A host with no PostgreSQL. It serves three requests, times their waits, and prints its segment's path.
 * The segment outlives it: read that with reader.py or `waitscope waits --file`, and then remove it.
 *
 *   cc host.c -o host $(pkg-config --cflags --libs waitscope)
 *   ./host [DIRECTORY ON TMPFS]
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <waitscope.h>

/* The class is in the top byte. */
enum { NEXT_REQUEST = 0x01000001, DISK = 0x02000001 };

static void check(waitscope_status status) {
    if (status != WAITSCOPE_OK) {
        fprintf(stderr, "host: %s\n", waitscope_last_error());
        exit(1);
    }
}

static void describe(uint32_t event, waitscope_wait_context *context, void *argument) {
    (void) argument;
    if (event == NEXT_REQUEST)
        context->activity = WAITSCOPE_ACTIVITY_IDLE;
}

static void wait_for(uint32_t event, int milliseconds) {
    waitscope_begin(event);
    poll(NULL, 0, milliseconds);
    waitscope_end(event);
}

static void serve(waitscope_writer *writer, int64_t queryid, const char *sql) {
    if (waitscope_execution_identify(writer, queryid, 0, 0, true) == WAITSCOPE_NEW_QUERY)
        check(waitscope_execution_add_query(writer, sql, strlen(sql)));
    wait_for(DISK, 2);
    wait_for(DISK, 3);
    check(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
}

int main(int argc, char **argv) {
    waitscope_segment_config config = {.size = sizeof config, .directory = argc > 1 ? argv[1] : NULL};
    waitscope_segment *segment;
    check(waitscope_segment_create(&config, &segment));
    check(waitscope_segment_set_name(segment, WAITSCOPE_NAME_CLASS, NEXT_REQUEST >> 24, "Client"));
    check(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, NEXT_REQUEST, "NextRequest"));
    check(waitscope_segment_set_name(segment, WAITSCOPE_NAME_CLASS, DISK >> 24, "IO"));
    check(waitscope_segment_set_name(segment, WAITSCOPE_NAME_EVENT, DISK, "Disk"));

    waitscope_identity identity = {.size = sizeof identity, .backend_type = "example"};
    waitscope_writer *writer;
    check(waitscope_writer_open(segment, &identity, &writer));
    check(waitscope_writer_set_context(writer, describe, NULL, 1 << (NEXT_REQUEST >> 24), 0));
    check(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_TRACE));
    check(waitscope_hooks_set_writer(writer));

    for (int request = 0; request < 3; request++) {
        wait_for(NEXT_REQUEST, 10);
        serve(writer, 42, "SELECT name FROM users WHERE id = 7");
    }

    char path[4096];
    check(waitscope_segment_path(segment, sizeof path, path));
    puts(path);
    check(waitscope_writer_close(writer));
    check(waitscope_segment_close(segment));
    return 0;
}
