/* What the C tests share: checks, a runner, child processes, and short ways to write and read a segment. */
#ifndef CTESTS_SUPPORT_H
#define CTESTS_SUPPORT_H

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "waitscope.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define KIB 1024
#define MIB (1024 * KIB)
#define MS INT64_C(1000000)
#define SECOND (1000 * MS)

/* Checks */

#define CHECK(condition) ((condition) ? (void) 0 : fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_BETWEEN(value, low, high) check_between(__FILE__, __LINE__, #value, value, low, high)
#define CHECK_EQUAL(value, expected) check_equal(__FILE__, __LINE__, #value, value, expected)
#define CHECK_TEXT(value, expected) check_text(__FILE__, __LINE__, #value, value, expected)
#define GIVES(status, call) check_status(__FILE__, __LINE__, #call, call, WAITSCOPE_##status)
#define OK(call) check_status(__FILE__, __LINE__, #call, call, WAITSCOPE_OK)
/* The runner's time limit ends a wait that is in vain. */
#define AWAIT(condition) while (!(condition)) usleep(200)

__attribute__((format(printf, 3, 4)))
_Noreturn void fail(const char *file, int line, const char *format, ...);
void check_between(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high);
void check_equal(const char *file, int line, const char *what, int64_t value, int64_t expected);
void check_text(const char *file, int line, const char *what, const char *value, const char *expected);
void check_status(const char *file, int line, const char *what, waitscope_status status,
                  waitscope_status expected);

/* Printed with a failure. */
extern char circumstances[128];

/* The runner */

struct test {
    const char *name;
    void (*run)(void);
};

#define TEST(function) {#function, function}
#define MAIN(...) \
    int main(int argc, char **argv) { \
        static const struct test tests[] = {__VA_ARGS__}; \
        return run_tests(argc, argv, tests, LENGTH(tests)); \
    }

/*
 * Runs each test in a process and a directory of its own. The argument --long asks for the long forms, and
 * any other picks the tests whose names contain it.
 */
int run_tests(int argc, char **argv, const struct test *tests, size_t count);

extern bool is_long_form;
extern const char *test_directory;

/* Skips the test on a machine that lacks something. Under CI=true, fails it instead. */
void need(bool condition, const char *what);

/* Processes */

/* Runs the statements in a child, which dies with its parent. Gives the child's pid. */
#define IN_CHILD(...) \
    ({ \
        pid_t child_ = fork_child(); \
        if (child_ == 0) { \
            __VA_ARGS__; \
            _exit(0); \
        } \
        child_; \
    })

pid_t fork_child(void);
/* Waits for a child, which must succeed. */
void join(pid_t child);
/* Waits for a child to stop or succeed, and says whether it stopped. */
bool has_stopped(pid_t child);
void kill_9(pid_t child);
/* Zeroed memory that children share. */
void *shared_memory(size_t bytes);
/* unshare(2), through a user namespace if this process may not do it directly. */
bool enter_namespace(int flags);
/* The kernel's monotonic clock, whatever the test has done to libc's. */
int64_t true_time(void);
int64_t true_time_by(clockid_t clock);
uint64_t next_random(uint64_t *state);

/* Writing */

enum { READ = 0x0A000001, WRITE = 0x0A000002, ROW_LOCK = 0x03000001, CLIENT = 0x06000001 };

/* The test's segment, and a reader that has opened it by its path. */
extern waitscope_segment *segment;
extern waitscope_reader *reader;
extern char segment_path[256];

/* Takes fields of waitscope_segment_config. The four events above get names. */
#define CREATE_SEGMENT(...) create_segment((waitscope_segment_config){__VA_ARGS__})
void create_segment(waitscope_segment_config config);
void remove_segment(void);

waitscope_status try_open_writer(const char *backend_type, waitscope_writer **writer);
waitscope_writer *open_writer(const char *backend_type, uint32_t level);
uint64_t session_of(waitscope_writer *writer);
void wait_times(waitscope_writer *writer, uint32_t event, int64_t times);
/* Gives waits for ROW_LOCK a context. */
void describe_row_locks(waitscope_writer *writer);
/* Starts an execution, and gives its query a row if it has none. */
void start_query(waitscope_writer *writer, int64_t queryid);
uint64_t sweep(void);

/* Reading */

/* The rows of a view, or with `where` those in which that column has the text `is`. */
struct selection {
    uint32_t view;
    uint64_t session;
    const char *where, *is;
};

#define FROM(view_, ...) ((struct selection){.view = WAITSCOPE_VIEW_##view_, __VA_ARGS__})
/* Loops over a selection. Do not leave the loop early. */
#define FOR_ROWS(rows, selection) \
    for (waitscope_rows *rows = open_rows(selection); next_row_or_close(rows, selection);)

waitscope_rows *open_rows(struct selection selection);
bool next_row_or_close(waitscope_rows *rows, struct selection selection);
waitscope_value value_of(waitscope_rows *rows, const char *column);
/* Null is 0, and milliseconds become nanoseconds. */
int64_t number_of(waitscope_rows *rows, const char *column);
/* Null is "". */
const char *text_of(waitscope_rows *rows, const char *column);

int64_t count(struct selection selection);
int64_t sum(const char *column, struct selection selection);
/* The text in a selection of one row, valid until the next call. */
const char *text(const char *column, struct selection selection);
int64_t info(const char *column);
const char *state_of(uint64_t session);
/* The cluster totals' calls. Checks that each row's histogram adds up to its calls. */
int64_t total_calls(void);
int64_t session_calls(uint64_t session);
/* Executions of all queries, with those that were evicted. */
int64_t total_executions(void);

#endif
