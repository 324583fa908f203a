/* A program that waits as PostgreSQL does, and writes down which hooks fire. */
#ifndef CALLS_HOST_H
#define CALLS_HOST_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "waitscope.h"

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: failed: %s (hooks: %s)\n", __FILE__, __LINE__, #condition, fired); \
            _exit(1); \
        } \
    } while (0)

/* Checks the hooks since the last check: "(a" begins event a, "+a" resumes it, and "a)" ends it. */
#define CHECK_FIRED(expected) \
    do { \
        CHECK(strcmp(fired, expected) == 0); \
        memset(fired, 0, sizeof fired); \
    } while (0)

/* Wrapping cannot be undone, so each test has a process of its own. */
#define RUN(test) run_in_child(#test, test)

static volatile uint32_t event;
static uint32_t *event_pointer = (uint32_t *) &event;
static char fired[128];

static void note(char first, char second) {
    size_t length = strlen(fired);

    CHECK(length + 2 < sizeof fired);
    fired[length] = first;
    fired[length + 1] = second;
    errno = EDOM; /* A careless consumer. */
}

static void on_begin(uint32_t begun) {
    note(waitscope_calls_resuming() ? '+' : '(', (char) begun);
}

static void on_end(uint32_t ended) {
    note((char) ended, ')');
}

static waitscope_calls_config plain_config(void) {
    return (waitscope_calls_config){.size = sizeof(waitscope_calls_config), .wait_event_word = &event_pointer};
}

static void wrap(waitscope_calls_config config) {
    waitscope_begin_hook = on_begin;
    waitscope_end_hook = on_end;
    CHECK(waitscope_calls_wrap(&config) == WAITSCOPE_OK);
}

static int run_in_child(const char *name, void (*test)(void)) {
    int status;
    pid_t child = fork();

    if (child == 0) {
        test();
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    fprintf(stderr, "%s %s\n", status == 0 ? "ok    " : "FAILED", name);
    return status != 0;
}

#endif
