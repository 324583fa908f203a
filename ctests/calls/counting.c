/* Which calls make up one wait. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/time.h>

#include "host.h"

static int wake_up, client, set;
static bool latch_is_set;
static sigjmp_buf way_out;

static bool drain_follows(const void *results, int count) {
    const struct epoll_event *ready = results;

    while (count-- > 0)
        if (ready[count].data.fd == wake_up)
            return true;
    return false;
}

static bool will_sleep_again(void) {
    return !latch_is_set;
}

static int watched_descriptor(void) {
    int fd = eventfd(0, EFD_NONBLOCK);

    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}) == 0);
    return fd;
}

/* Wraps, with 'm' as a multi-call event, and enters a wait for 'a'. */
static void start(void) {
    uint32_t multi_call_events[] = {'l', 'm'};
    waitscope_calls_config config = plain_config();

    set = epoll_create1(0);
    wake_up = watched_descriptor();
    client = watched_descriptor();
    config.drain_follows = drain_follows;
    config.will_sleep_again = will_sleep_again;
    config.multi_call_events = multi_call_events;
    config.multi_call_event_count = 2;
    wrap(config);
    explicit_bzero(multi_call_events, sizeof multi_call_events);
    event = 'a';
}

static int sleep_on_latch(int timeout) {
    struct epoll_event ready[2];

    return epoll_wait(set, ready, 2, timeout);
}

static bool drain(void) {
    uint64_t count;

    return read(wake_up, &count, sizeof count) == sizeof count;
}

/* libc's own write does not go through the executable's GOT. */
static void make_ready(int fd) {
    CHECK(eventfd_write(fd, 1) == 0);
}

static void wake_and_drain(int timeout) {
    make_ready(wake_up);
    CHECK(sleep_on_latch(timeout) > 0 && drain());
}

static void do_nothing(int signal) {
    (void) signal;
}

/* Runs `handler` every millisecond, so that it is sure to interrupt the next call that sleeps. */
static void keep_interrupting(void (*handler)(int), int flags) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
}

static void a_wait_lasts_until_after_its_drain(void) {
    start();
    latch_is_set = true;
    make_ready(wake_up);
    CHECK(sleep_on_latch(-1) == 1);
    CHECK_FIRED("(a");
    CHECK(drain());
    CHECK_FIRED("a)");
    wake_and_drain(-1);
    CHECK_FIRED("(aa)");
}

static void a_leftover_signal_does_not_split_a_wait(void) {
    start();
    wake_and_drain(-1);
    wake_and_drain(-1);
    CHECK(sleep_on_latch(1) == 0 && sleep_on_latch(1) == 0);
    CHECK_FIRED("(aa)+aa)+aa)(aa)");
    CHECK(!waitscope_calls_resuming());
}

static void end_and_set_the_latch(uint32_t ended) {
    on_end(ended);
    latch_is_set = true;
}

static void a_latch_that_is_set_during_the_end_hook_ends_the_wait(void) {
    start();
    waitscope_end_hook = end_and_set_the_latch;
    wake_and_drain(-1);
    wake_and_drain(-1);
    CHECK_FIRED("(aa)(aa)");
}

static void a_wait_that_must_end_anyway_is_not_resumed(void) {
    start();
    wake_and_drain(0);
    make_ready(client);
    wake_and_drain(-1);
    CHECK(sleep_on_latch(-1) == 1 && sleep_on_latch(-1) == 1);
    CHECK_FIRED("(aa)(aa)(aa)(aa)");
}

static void further_reads_of_a_latch_wait_are_not_waits(void) {
    start();
    wake_and_drain(-1);
    CHECK(!drain() && write(-1, "", 1) == -1);
    make_ready(client);
    CHECK(sleep_on_latch(-1) == 1 && !drain());
    CHECK_FIRED("(aa)+aa)");
    event = 'b';
    CHECK(!drain() && !drain());
    CHECK_FIRED("(bb)(bb)");
}

static void another_call_closes_a_wait_whose_drain_never_came(void) {
    start();
    make_ready(wake_up);
    CHECK(sleep_on_latch(-1) == 1);
    event = 'b';
    CHECK(sleep_on_latch(-1) == 1);
    event = 0;
    CHECK(drain());
    CHECK_FIRED("(aa)(bb)");
}

static void an_interrupted_latch_wait_resumes_unless_the_latch_is_set(void) {
    start();
    keep_interrupting(do_nothing, 0);
    CHECK(sleep_on_latch(-1) == -1 && errno == EINTR);
    latch_is_set = true;
    CHECK(sleep_on_latch(-1) == -1 && sleep_on_latch(-1) == -1);
    CHECK_FIRED("(aa)+aa)(aa)");
}

static void an_interrupted_semaphore_wait_resumes(void) {
    sem_t semaphore;

    start();
    CHECK(sem_init(&semaphore, 0, 0) == 0);
    keep_interrupting(do_nothing, 0);
    CHECK(sem_wait(&semaphore) == -1 && errno == EINTR);
    CHECK(sem_post(&semaphore) == 0 && sem_wait(&semaphore) == 0);
    CHECK(sem_post(&semaphore) == 0 && sem_wait(&semaphore) == 0);
    CHECK_FIRED("(aa)+aa)(aa)");
}

static void sync_under(uint32_t word) {
    event = word;
    CHECK(fsync(-1) == -1);
}

static void a_multi_call_event_is_one_wait_until_a_call_outside_it(void) {
    start();
    sync_under('m');
    CHECK(rename("", "") == -1);
    sync_under('m');
    CHECK_FIRED("(mm)+mm)+mm)");
    sync_under(0);
    sync_under('m');
    sync_under('l');
    sync_under('m');
    sync_under('a');
    sync_under('a');
    CHECK_FIRED("(mm)(ll)(mm)(aa)(aa)");
}

static void a_log_line_is_not_a_wait(void) {
    start();
    CHECK(write(STDERR_FILENO, "", 0) == 0);
    CHECK_FIRED("");
}

static void the_word_is_followed_when_it_moves(void) {
    uint32_t moved = 'b';

    start();
    event_pointer = &moved;
    CHECK(fsync(-1) == -1 && moved == 'b' && event == 'a');
    CHECK_FIRED("(bb)");
}

static bool is_in_wait(void) {
    return strcmp(fired, "(a") == 0;
}

static void wake_by_wrapped_write(int signal) {
    uint64_t one = 1;

    (void) signal;
    if (is_in_wait())
        CHECK(write(client, &one, sizeof one) == sizeof one);
}

static void a_signal_handlers_call_passes_through(void) {
    uint64_t count;

    start();
    CHECK(fcntl(client, F_SETFL, 0) == 0);
    keep_interrupting(wake_by_wrapped_write, SA_RESTART);
    CHECK(read(client, &count, sizeof count) == sizeof count);
    CHECK_FIRED("(aa)");
}

static void begin_with_a_call(uint32_t begun) {
    CHECK(fsync(-1) == -1);
    on_begin(begun);
}

static void a_hooks_call_passes_through(void) {
    start();
    waitscope_begin_hook = begin_with_a_call;
    sync_under('a');
    CHECK_FIRED("(aa)");
}

static void jump_out(int signal) {
    (void) signal;
    if (is_in_wait())
        siglongjmp(way_out, 1);
}

static void a_wait_that_was_jumped_out_of_can_be_ended(void) {
    start();
    keep_interrupting(jump_out, 0);
    if (sigsetjmp(way_out, false) == 0)
        for (;;) {
            sleep_on_latch(-1);
            memset(fired, 0, sizeof fired);
        }
    errno = ENOTTY;
    waitscope_calls_end_wait();
    waitscope_calls_end_wait();
    CHECK(errno == ENOTTY);
    CHECK_FIRED("(aa)");
    sync_under('a');
    CHECK_FIRED("(aa)");
}

static void *call_then_sleep(void *called) {
    CHECK(fsync(-1) == -1 && errno == EBADF);
    waitscope_calls_end_wait();
    CHECK(sem_post(called) == 0);
    for (;;)
        nanosleep(&(struct timespec){60, 0}, NULL);
    return NULL;
}

static void other_threads_pass_through_and_can_be_cancelled(void) {
    pthread_t thread;
    sem_t called;
    void *result;

    start();
    make_ready(wake_up);
    CHECK(sleep_on_latch(-1) == 1);
    CHECK(sem_init(&called, 0, 0) == 0 && pthread_create(&thread, NULL, call_then_sleep, &called) == 0);
    while (sem_trywait(&called) != 0)
        sched_yield();
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    CHECK_FIRED("(a");
}

static void *wrap_and_be_cancelled(void *unused) {
    start();
    CHECK(pthread_cancel(pthread_self()) == 0);
    sleep_on_latch(-1);
    return unused;
}

/* AddressSanitizer does not see a cancellation unwind, and would trip over its own marks as the thread ends. */
const char *__asan_default_options(void) {
    return "use_sigaltstack=0";
}

static void the_wrapping_thread_can_be_cancelled_in_a_wait(void) {
    pthread_t thread;
    void *result;

    CHECK(pthread_create(&thread, NULL, wrap_and_be_cancelled, NULL) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    CHECK_FIRED("(a");
}

static void callbacks_and_hooks_are_optional(void) {
    waitscope_calls_config config = plain_config();

    CHECK(waitscope_begin_hook == NULL && waitscope_end_hook == NULL);
    waitscope_calls_end_wait();
    set = epoll_create1(0);
    wake_up = watched_descriptor();
    CHECK(waitscope_calls_wrap(&config) == WAITSCOPE_OK);
    sync_under('a');
    wrap(config);
    wake_and_drain(-1);
    wake_and_drain(-1);
    CHECK_FIRED("(aa)(aa)");
}

int main(void) {
    return RUN(a_wait_lasts_until_after_its_drain)
         | RUN(a_leftover_signal_does_not_split_a_wait)
         | RUN(a_latch_that_is_set_during_the_end_hook_ends_the_wait)
         | RUN(a_wait_that_must_end_anyway_is_not_resumed)
         | RUN(further_reads_of_a_latch_wait_are_not_waits)
         | RUN(another_call_closes_a_wait_whose_drain_never_came)
         | RUN(an_interrupted_latch_wait_resumes_unless_the_latch_is_set)
         | RUN(an_interrupted_semaphore_wait_resumes)
         | RUN(a_multi_call_event_is_one_wait_until_a_call_outside_it)
         | RUN(a_log_line_is_not_a_wait)
         | RUN(the_word_is_followed_when_it_moves)
         | RUN(a_signal_handlers_call_passes_through)
         | RUN(a_hooks_call_passes_through)
         | RUN(a_wait_that_was_jumped_out_of_can_be_ended)
         | RUN(other_threads_pass_through_and_can_be_cancelled)
         | RUN(the_wrapping_thread_can_be_cancelled_in_a_wait)
         | RUN(callbacks_and_hooks_are_optional);
}
