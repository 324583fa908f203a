/* The hook contract: chaining, unbalanced calls, and what a hook must never do. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support.h"

/* The host's two pointers. */
static waitscope_hook begin_hook, end_hook;

static waitscope_writer *open_hooked_writer(uint32_t level) {
    waitscope_writer *writer = open_writer("worker", level);

    OK(waitscope_hooks_set_writer(writer));
    return writer;
}

/* Another consumer, which chains as the contract says and notes what the library has done by then. */

static waitscope_hook previous_begin, previous_end;
static char seen[64];

static void look(const char *moment) {
    bool is_waiting = *text("wait_event", FROM(SESSIONS)) != '\0';

    strcat(seen, moment);
    strcat(seen, is_waiting ? ":inside " : total_calls() == 0 ? ":before " : ":after ");
}

static void other_begin(uint32_t event) {
    CHECK_EQUAL(event, READ);
    if (previous_begin)
        previous_begin(event);
    look("begin");
}

static void other_end(uint32_t event) {
    CHECK_EQUAL(event, READ);
    look("end");
    if (previous_end)
        previous_end(event);
}

static void install_other(void) {
    previous_begin = begin_hook;
    previous_end = end_hook;
    begin_hook = other_begin;
    end_hook = other_end;
}

static void install_library(void) {
    OK(waitscope_hooks_install(&begin_hook, &end_hook));
}

static void wait_once(void) {
    CREATE_SEGMENT();
    open_hooked_writer(WAITSCOPE_LEVEL_STATS);
    begin_hook(READ);
    end_hook(READ);
    CHECK_EQUAL(total_calls(), 1);
}

static void an_earlier_consumer_begins_first_and_ends_last(void) {
    install_other();
    install_library();
    wait_once();
    CHECK_TEXT(seen, "begin:before end:after ");
}

static void a_later_consumer_begins_last_and_ends_first(void) {
    install_library();
    install_other();
    wait_once();
    CHECK_TEXT(seen, "begin:inside end:inside ");
}

static void installing_again_changes_nothing(void) {
    waitscope_hook other_pointers[2] = {NULL, NULL};

    install_library();
    install_other();
    install_library();
    GIVES(INVALID_ARGUMENT, waitscope_hooks_install(&other_pointers[0], &other_pointers[1]));
    wait_once();
    CHECK_TEXT(seen, "begin:inside end:inside ");
    CHECK_EQUAL(info("unended_waits"), 0);
}

static void wait_in_hooks(uint32_t event) {
    waitscope_begin(event);
    waitscope_end(0);
}

static int64_t calls_of(const char *event) {
    return sum("calls", FROM(WAITS, .where = "wait_event", .is = event));
}

static void the_hooks_do_nothing_unless_a_writer_collects(void) {
    CREATE_SEGMENT();
    waitscope_writer *writer = open_writer("worker", WAITSCOPE_LEVEL_STATS);

    wait_in_hooks(READ);
    OK(waitscope_hooks_set_writer(writer));
    wait_in_hooks(WRITE);
    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_OFF));
    wait_in_hooks(READ);
    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_STATS));
    wait_in_hooks(WRITE);
    OK(waitscope_writer_close(writer));
    open_writer("successor", WAITSCOPE_LEVEL_STATS);
    wait_in_hooks(READ);
    CHECK_EQUAL(calls_of("Read"), 0);
    CHECK_EQUAL(calls_of("Write"), 2);
}

static void an_end_without_a_begin_changes_nothing(void) {
    CREATE_SEGMENT();
    uint64_t session = session_of(open_hooked_writer(WAITSCOPE_LEVEL_TRACE));

    waitscope_end(READ);
    CHECK_EQUAL(total_calls(), 0);
    /* An event's first wait takes the long path, and its second the short one. */
    for (int waits = 1; waits <= 2; waits++) {
        wait_in_hooks(READ);
        int64_t waited = sum("total_ms", FROM(WAITS));
        waitscope_end(WRITE);
        CHECK_EQUAL(calls_of("Read"), waits);
        CHECK_EQUAL(sum("total_ms", FROM(WAITS)), waited);
        CHECK_EQUAL(count(FROM(TRACE, .session = session)), waits);
    }
}

static void a_second_begin_closes_the_first_wait_and_is_counted(void) {
    CREATE_SEGMENT();
    open_hooked_writer(WAITSCOPE_LEVEL_STATS);

    for (int round = 1; round <= 2; round++) {
        waitscope_begin(READ);
        waitscope_begin(WRITE);
        CHECK_EQUAL(calls_of("Read"), round);
        CHECK_TEXT(text("wait_event", FROM(SESSIONS)), "Write");
        waitscope_end(WRITE);
        waitscope_end(READ);
        CHECK_EQUAL(calls_of("Write"), round);
        CHECK_EQUAL(total_calls(), 2 * round);
        CHECK_EQUAL(info("unended_waits"), round);
    }
}

/* Every use of the allocator is counted. */

static volatile int allocator_calls;

#ifdef __SANITIZE_ADDRESS__
void __sanitizer_malloc_hook(const volatile void *memory, size_t size) {
    (void) memory, (void) size;
    allocator_calls++;
}

void __sanitizer_free_hook(const volatile void *memory) {
    (void) memory;
    allocator_calls++;
}
#else
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

void *malloc(size_t size) {
    allocator_calls++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocator_calls++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    allocator_calls++;
    return __libc_realloc(memory, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
    allocator_calls++;
    return (*memory = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

void free(void *memory) {
    allocator_calls++;
    __libc_free(memory);
}
#endif

/* Any other system call kills the process. */
static void forbid_system_calls_but_exit_and(long allowed) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(filter), filter}) == 0);
}

static void describe(uint32_t event, waitscope_wait_context *context, void *writer) {
    waitscope_identity identity = {.size = sizeof identity, .application_name = "late"};

    context->activity = event == CLIENT ? WAITSCOPE_ACTIVITY_IDLE : WAITSCOPE_ACTIVITY_EXECUTION;
    context->subject_type = event == ROW_LOCK;
    waitscope_writer_set_identity(writer, &identity);
}

/* The parent does what needs the lock, each time that the confined child asks. */
static struct {
    _Atomic int asked, done, changed_errno, allocator_calls, waits;
} *talk;

static void ask_parent(void) {
    for (int request = ++talk->asked; talk->done < request;)
        continue;
}

static void wait_keeping_errno(uint32_t event, bool ends) {
    errno = EXDEV;
    begin_hook(event);
    talk->changed_errno += errno != EXDEV;
    if (ends)
        end_hook(event);
    talk->changed_errno += errno != EXDEV;
    talk->waits++;
}

static void take_every_path(waitscope_writer *writer) {
    /* An idle wait closes the completed execution: query totals, markers and the slow log. */
    wait_keeping_errno(CLIENT, true);
    for (int lap = 0; lap < 1000; lap++)
        wait_keeping_errno(READ, true);
    wait_keeping_errno(WRITE, false);
    wait_keeping_errno(WRITE, true);
    end_hook(0);
    waitscope_writer_begin(writer, WRITE);
    waitscope_writer_pause(writer);
    waitscope_writer_resume(writer, WRITE);
    waitscope_writer_end(writer);
    talk->waits++;

    /* The parent names a blocker, in memory that this process has never touched. */
    wait_keeping_errno(ROW_LOCK, false);
    ask_parent();
    end_hook(ROW_LOCK);
    /* More events than a session has room for. */
    for (uint32_t event = 0; event < 200; event++)
        wait_keeping_errno(0x01000000 + event, true);
    /* The parent resets this session, and then everything. */
    for (int reset = 0; reset < 2; reset++) {
        ask_parent();
        wait_keeping_errno(READ, true);
    }
}

static void report_a_blocker(pid_t child) {
    const waitscope_blocker blocker = {.size = sizeof blocker, .pid = 1}, *blockers[] = {&blocker};
    waitscope_monitor *monitor;
    uint64_t sleep_ns;
    uint32_t waiter;

    OK(waitscope_monitor_open(segment, &monitor));
    OK(waitscope_monitor_tick(monitor, 0, &sleep_ns));
    OK(waitscope_monitor_next_waiter(monitor, &waiter));
    CHECK_EQUAL(waiter, child);
    OK(waitscope_monitor_report(monitor, NULL, blockers, 1));
}

static void await_request(pid_t child, int request) {
    siginfo_t end = {0};

    while (talk->asked < request && !end.si_pid) {
        usleep(200);
        CHECK(waitid(P_PID, child, &end, WEXITED | WNOHANG | WNOWAIT) == 0);
    }
    if (talk->asked < request)
        join(child);
}

static void check_confined_hooks(uint32_t flags) {
    uint64_t session;

    talk = shared_memory(sizeof *talk);
    CREATE_SEGMENT(.ring_bytes = 8 * KIB, .flags = flags);
    long allowed = strcmp(text("clock", FROM(INFO)), "monotonic") == 0 ? SYS_clock_gettime : SYS_exit_group;
    install_library();
    pid_t child = IN_CHILD({
        int at_first = allocator_calls;
        waitscope_writer *writer = open_hooked_writer(WAITSCOPE_LEVEL_TRACE);

        CHECK(allocator_calls > at_first);
        OK(waitscope_writer_set_context(writer, describe, writer, 1 << (ROW_LOCK >> 24) | 1 << (CLIENT >> 24),
                                        WAITSCOPE_CONTEXT_RUNS_STATEMENTS));
        OK(waitscope_execution_set_slow_threshold(writer, 0));
        start_query(writer, 1);
        wait_keeping_errno(READ, true);
        OK(waitscope_execution_complete(writer, WAITSCOPE_OUTCOME_OK));

        forbid_system_calls_but_exit_and(allowed);
        allocator_calls = 0;
        take_every_path(writer);
        talk->allocator_calls = allocator_calls;
        syscall(SYS_exit_group, 0);
    });

    await_request(child, 1);
    report_a_blocker(child);
    talk->done++;

    await_request(child, 2);
    CHECK_EQUAL(total_calls(), talk->waits);
    CHECK_EQUAL(total_executions(), 1);
    CHECK(info("overflow_waits") > 0 && info("ring_wraps") > 0 && info("unended_waits") == 1);
    CHECK_EQUAL(count(FROM(BLOCKERS)), 1);
    CHECK_TEXT(text("application_name", FROM(SESSIONS)), "late");
    OK(waitscope_segment_find_session(segment, child, &session));
    OK(waitscope_segment_reset(segment, session));
    talk->done++;

    await_request(child, 3);
    OK(waitscope_segment_reset_all(segment));
    talk->done++;

    join(child);
    CHECK_EQUAL(total_calls(), 1);
    CHECK_EQUAL(talk->allocator_calls, 0);
    CHECK_EQUAL(talk->changed_errno, 0);
}

static void the_hooks_keep_errno_and_neither_allocate_nor_call_the_kernel(void) {
    check_confined_hooks(0);
}

static void with_the_fallback_clock_the_hooks_may_call_only_that(void) {
    check_confined_hooks(WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
}

MAIN(TEST(an_earlier_consumer_begins_first_and_ends_last),
     TEST(a_later_consumer_begins_last_and_ends_first),
     TEST(installing_again_changes_nothing),
     TEST(the_hooks_do_nothing_unless_a_writer_collects),
     TEST(an_end_without_a_begin_changes_nothing),
     TEST(a_second_begin_closes_the_first_wait_and_is_counted),
     TEST(the_hooks_keep_errno_and_neither_allocate_nor_call_the_kernel),
     TEST(with_the_fallback_clock_the_hooks_may_call_only_that))
