/* Whose a slot is: across forks, threads, deaths and PID namespaces. */
#include <pthread.h>
#include <sched.h>

#include "support.h"

#define MOST_HANDLES 4096
#define THREADS 8
#define WAITS_PER_THREAD 20000

static void the_child_of_a_fork_never_writes_its_parents_slot(void) {
    CREATE_SEGMENT();
    waitscope_writer *writer = open_writer("parent", WAITSCOPE_LEVEL_TRACE);
    uint64_t session = session_of(writer);

    OK(waitscope_hooks_set_writer(writer));
    wait_times(writer, READ, 2);
    waitscope_begin(READ);
    join(IN_CHILD({
        waitscope_end(READ);
        waitscope_begin(WRITE);
        waitscope_end(WRITE);
        waitscope_writer *own = open_writer("child", WAITSCOPE_LEVEL_STATS);
        OK(waitscope_hooks_set_writer(own));
        waitscope_begin(WRITE);
        waitscope_end(WRITE);
        OK(waitscope_writer_close(own));
        OK(waitscope_segment_close(segment));
    }));
    CHECK_TEXT(state_of(session), "live");
    CHECK_TEXT(text("wait_event", FROM(SESSIONS, .session = session)), "Read");
    CHECK_EQUAL(session_calls(session), 2);
    CHECK(info("running"));
    waitscope_end(READ);
    CHECK_EQUAL(count(FROM(TRACE, .session = session)), 3);
    CHECK_EQUAL(sum("calls", FROM(WAITS, .where = "backend_type", .is = "child")), 1);
    CHECK_EQUAL(total_calls(), 4);
}

static _Atomic int finished_threads;

static void *wait_in_sessions(void *number) {
    for (int round = 0; round < 10; round++) {
        waitscope_writer *writer = open_writer("thread", WAITSCOPE_LEVEL_STATS + round % 2);

        GIVES(BUSY, waitscope_hooks_set_writer(writer));
        wait_times(writer, READ + (uintptr_t) number, WAITS_PER_THREAD / 10);
        CHECK_EQUAL(session_calls(session_of(writer)), WAITS_PER_THREAD / 10);
        OK(waitscope_writer_close(writer));
    }
    finished_threads++;
    return NULL;
}

static void threads_count_exactly_with_writers_of_their_own(void) {
    pthread_t threads[THREADS];
    int64_t seen = 0;

    CREATE_SEGMENT(.ring_bytes = 8 * KIB);
    OK(waitscope_hooks_set_writer(open_writer("main", WAITSCOPE_LEVEL_STATS)));
    for (uintptr_t number = 0; number < THREADS; number++)
        CHECK(pthread_create(&threads[number], NULL, wait_in_sessions, (void *) number) == 0);
    while (finished_threads < THREADS) {
        int64_t calls = total_calls();

        CHECK_BETWEEN(calls, seen, THREADS * WAITS_PER_THREAD);
        seen = calls;
    }
    for (int number = 0; number < THREADS; number++)
        CHECK(pthread_join(threads[number], NULL) == 0);
    CHECK_EQUAL(count(FROM(WAITS)), THREADS);
    FOR_ROWS (rows, FROM(WAITS))
        CHECK_EQUAL(number_of(rows, "calls"), WAITS_PER_THREAD);
}

static void *end_without_closing(void *unused) {
    waitscope_writer *writer = open_writer("thread", WAITSCOPE_LEVEL_STATS);

    OK(waitscope_hooks_set_writer(writer));
    wait_times(writer, READ, 3);
    return unused;
}

static void a_thread_that_ends_without_closing_has_died_and_loses_the_hooks(void) {
    pthread_t thread;

    CREATE_SEGMENT();
    CHECK(pthread_create(&thread, NULL, end_without_closing, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK_TEXT(text("state", FROM(SESSIONS)), "died");
    CHECK_EQUAL(sweep(), 1);

    waitscope_writer *successor = open_writer("main", WAITSCOPE_LEVEL_STATS);
    OK(waitscope_hooks_set_writer(successor));
    waitscope_begin(WRITE);
    waitscope_end(WRITE);
    CHECK_EQUAL(session_calls(session_of(successor)), 1);
    CHECK_EQUAL(total_calls(), 4);
}

static void threads_that_die_do_not_use_up_the_handles(void) {
    pthread_t thread;

    CREATE_SEGMENT(.max_sessions = 2);
    for (int number = 0; number < MOST_HANDLES + 1; number++) {
        CHECK(pthread_create(&thread, NULL, end_without_closing, NULL) == 0);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    CHECK_EQUAL(total_calls(), 3 * (MOST_HANDLES + 1));
}

static void close_at_thread_exit(void *writer) {
    OK(waitscope_writer_close(writer));
}

static void *leave_closing_to_a_destructor(void *unused) {
    waitscope_writer *writer = open_writer("thread", WAITSCOPE_LEVEL_TRACE);
    pthread_key_t key;

    CHECK(pthread_key_create(&key, close_at_thread_exit) == 0 && pthread_setspecific(key, writer) == 0);
    return unused;
}

static void a_thread_may_close_its_writer_in_a_destructor(void) {
    pthread_t thread;

    CREATE_SEGMENT();
    CHECK(pthread_create(&thread, NULL, leave_closing_to_a_destructor, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_TEXT(text("state", FROM(SESSIONS)), "exited");
}

static void a_new_backend_type_has_its_name_from_its_first_fold(void) {
    for (int round = 0; round < 20; round++) {
        CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
        pid_t child = IN_CHILD(for (char name[] = "A"; *name <= 'Z'; ++*name) {
            waitscope_writer *writer = open_writer(name, WAITSCOPE_LEVEL_STATS);

            wait_times(writer, READ, 1);
            OK(waitscope_writer_close(writer));
            usleep(100);
        });
        for (int named = 0; named < 26;) {
            named = 0;
            FOR_ROWS (rows, FROM(WAITS))
                CHECK_TEXT(text_of(rows, "backend_type"), ((char[]){'A' + named++, '\0'}));
        }
        join(child);
        remove_segment();
    }
}

static const char *state_of_the(const char *backend_type) {
    return text("state", FROM(SESSIONS, .where = "backend_type", .is = backend_type));
}

static pid_t start_stopped(const char *backend_type) {
    pid_t child = IN_CHILD({
        wait_times(open_writer(backend_type, WAITSCOPE_LEVEL_STATS), READ, 3);
        raise(SIGSTOP);
    });

    CHECK(has_stopped(child));
    return child;
}

static void a_killed_process_has_died_before_it_is_reaped_and_though_its_child_lives(void) {
    _Atomic bool *has_forked = shared_memory(sizeof *has_forked);
    int lifeline[2];
    uint64_t session;
    siginfo_t end;
    char byte;

    CREATE_SEGMENT();
    CHECK(pipe(lifeline) == 0);
    pid_t child = IN_CHILD({
        close(lifeline[1]);
        open_writer("killed", WAITSCOPE_LEVEL_STATS);
        *has_forked = fork() >= 0;
        CHECK_EQUAL(read(lifeline[0], &byte, 1), 0);
    });
    AWAIT(*has_forked);
    CHECK_TEXT(state_of_the("killed"), "live");
    CHECK(kill(child, SIGKILL) == 0 && waitid(P_PID, child, &end, WEXITED | WNOWAIT) == 0);
    CHECK_TEXT(state_of_the("killed"), "died");
    GIVES(NO_SUCH_SESSION, waitscope_segment_find_session(segment, child, &session));
}

static void a_killed_host_is_not_running(void) {
    char *path = shared_memory(sizeof segment_path);
    pid_t host = IN_CHILD(CREATE_SEGMENT(); strcpy(path, segment_path); raise(SIGSTOP));

    CHECK(has_stopped(host));
    OK(waitscope_reader_open(path, &reader));
    CHECK(info("running"));
    kill_9(host);
    CHECK(!info("running"));
}

/* Runs the statements as process 1 of a new PID namespace. Gives the pid of a child that waits for that. */
#define IN_PID_NAMESPACE(...) \
    IN_CHILD(CHECK(enter_namespace(CLONE_NEWPID)); join(IN_CHILD(CHECK_EQUAL(getpid(), 1); __VA_ARGS__)))

static void need_pid_namespaces(void) {
    bool *is_allowed = shared_memory(sizeof *is_allowed);

    join(IN_CHILD(*is_allowed = enter_namespace(CLONE_NEWPID)));
    need(*is_allowed, "root, or user namespaces");
}

static void a_reader_in_another_pid_namespace_sees_the_right_states(void) {
    need_pid_namespaces();
    CREATE_SEGMENT();
    pid_t live = start_stopped("live");
    kill_9(start_stopped("killed"));
    join(IN_CHILD(OK(waitscope_writer_close(open_writer("left", WAITSCOPE_LEVEL_TRACE)))));

    join(IN_PID_NAMESPACE({
        CHECK(kill(live, 0) != 0 && errno == ESRCH);
        OK(waitscope_reader_open(segment_path, &reader));
        CHECK(info("running"));
        CHECK_TEXT(state_of_the("live"), "live");
        CHECK_TEXT(state_of_the("killed"), "died");
        CHECK_TEXT(state_of_the("left"), "exited");
        CHECK_EQUAL(total_calls(), 6);
    }));
}

static void a_process_that_gets_a_dead_ones_pid_does_not_revive_it(void) {
    need_pid_namespaces();
    CREATE_SEGMENT();
    join(IN_PID_NAMESPACE(open_writer("first", WAITSCOPE_LEVEL_STATS)));
    join(IN_PID_NAMESPACE({
        waitscope_writer *writer = open_writer("second", WAITSCOPE_LEVEL_STATS);
        uint64_t found;

        CHECK_EQUAL(sum("pid", FROM(SESSIONS)), 1 + 1);
        CHECK_TEXT(state_of_the("first"), "died");
        CHECK_TEXT(state_of_the("second"), "live");
        OK(waitscope_segment_find_session(segment, 1, &found));
        CHECK_EQUAL(found, session_of(writer));
    }));
}

MAIN(TEST(the_child_of_a_fork_never_writes_its_parents_slot),
     TEST(threads_count_exactly_with_writers_of_their_own),
     TEST(a_thread_that_ends_without_closing_has_died_and_loses_the_hooks),
     TEST(threads_that_die_do_not_use_up_the_handles),
     TEST(a_thread_may_close_its_writer_in_a_destructor),
     TEST(a_new_backend_type_has_its_name_from_its_first_fold),
     TEST(a_killed_process_has_died_before_it_is_reaped_and_though_its_child_lives),
     TEST(a_killed_host_is_not_running),
     TEST(a_reader_in_another_pid_namespace_sees_the_right_states),
     TEST(a_process_that_gets_a_dead_ones_pid_does_not_revive_it))
