/* Checks, child processes, and the runner that cleans up after each test. */
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "support.h"

/* Meson's exit status for a test that was skipped. */
#define SKIPPED 77
/* These limits only end a test that hangs. AddressSanitizer makes the tests that fork up to five times slower. */
#ifdef __SANITIZE_ADDRESS__
#define QUICK_SECONDS 500
#else
#define QUICK_SECONDS 100
#endif
#define LONG_SECONDS 1500

char circumstances[128];
bool is_long_form;
const char *test_directory;

static pid_t test_process;

void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;

    fprintf(stderr, "%s:%d: failed: ", file, line);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s%s\n", *circumstances ? ", " : "", circumstances);
    /* The test may be waiting for this child to do something. */
    if (test_process != 0 && getpid() != test_process && getppid() != 0)
        kill(0, SIGKILL);
    _exit(1);
}

void check_between(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high)
        fail(file, line, "%s is %" PRId64 ", not from %" PRId64 " to %" PRId64, what, value, low, high);
}

void check_equal(const char *file, int line, const char *what, int64_t value, int64_t expected) {
    if (value != expected)
        fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, value, expected);
}

void check_text(const char *file, int line, const char *what, const char *value, const char *expected) {
    if (strcmp(value, expected) != 0)
        fail(file, line, "%s is \"%s\", not \"%s\"", what, value, expected);
}

void check_status(const char *file, int line, const char *what, waitscope_status status,
                  waitscope_status expected) {
    if (status != expected)
        fail(file, line, "%s gave %d (%s), not %d; last error: %s", what, status,
             waitscope_status_message(status), expected, waitscope_last_error());
}

void need(bool condition, const char *what) {
    const char *ci = getenv("CI");

    if (condition)
        return;
    fprintf(stderr, "this test needs %s\n", what);
    _exit(ci && strcmp(ci, "true") == 0 ? 1 : SKIPPED);
}

pid_t fork_child(void) {
    fflush(NULL);
    pid_t child = fork();

    CHECK(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

bool has_stopped(pid_t child) {
    int status;

    CHECK_EQUAL(waitpid(child, &status, WUNTRACED), child);
    if (WIFSIGNALED(status))
        fail(__FILE__, __LINE__, "a child was killed: %s", strsignal(WTERMSIG(status)));
    CHECK(WIFSTOPPED(status) || WEXITSTATUS(status) == 0);
    return WIFSTOPPED(status);
}

void join(pid_t child) {
    CHECK(!has_stopped(child));
}

void kill_9(pid_t child) {
    int status;

    CHECK(kill(child, SIGKILL) == 0);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void *shared_memory(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    return memory;
}

static bool write_file(const char *path, const char *format, unsigned number) {
    int file = open(path, O_WRONLY);

    return file >= 0 && dprintf(file, format, number) > 0 && close(file) == 0;
}

bool enter_namespace(int flags) {
    unsigned user = geteuid(), group = getegid();

    return unshare(flags) == 0 ||
           (unshare(CLONE_NEWUSER | flags) == 0 && write_file("/proc/self/setgroups", "deny", 0) &&
            write_file("/proc/self/uid_map", "0 %u 1", user) &&
            write_file("/proc/self/gid_map", "0 %u 1", group));
}

int64_t true_time_by(clockid_t clock) {
    struct timespec now;

    syscall(SYS_clock_gettime, clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t true_time(void) {
    return true_time_by(CLOCK_MONOTONIC);
}

uint64_t next_random(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *state >> 33;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void) facts, (void) kind, (void) place;
    return remove(path);
}

static void end_test(int signal_number) {
    (void) signal_number;
    if (test_process > 0)
        kill(-test_process, SIGKILL);
}

/* Gives the status of the test's process. */
static int run_test(const struct test *test) {
    char directory[] = "/dev/shm/waitscope-ctest-XXXXXX";
    int status;

    CHECK(mkdtemp(directory) != NULL);
    pid_t child = fork_child();
    if (child == 0) {
        setpgid(0, 0);
        test_process = getpid();
        test_directory = directory;
        alarm(is_long_form ? LONG_SECONDS : QUICK_SECONDS);
        test->run();
        exit(0);
    }
    test_process = child;
    signal(SIGINT, end_test);
    signal(SIGTERM, end_test);
    waitpid(child, &status, 0);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    test_process = 0;
    CHECK(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    return status;
}

int run_tests(int argc, char **argv, const struct test *tests, size_t count) {
    const char *pattern = "";
    int ran = 0, failed = 0, skipped = 0;

    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--long") == 0)
            is_long_form = true;
        else
            pattern = argv[at];
    }
    for (const struct test *test = tests; test < tests + count; test++) {
        if (!strstr(test->name, pattern))
            continue;
        int64_t start = true_time();
        int status = run_test(test);
        bool is_skipped = WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED;

        ran++;
        skipped += is_skipped;
        failed += status != 0 && !is_skipped;
        printf("%s %s (%.1f s)%s%s\n", is_skipped ? "skip" : status == 0 ? "ok  " : "FAIL", test->name,
               (double) (true_time() - start) / SECOND, WIFSIGNALED(status) ? ": " : "",
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
    }
    return failed || !ran ? 1 : skipped ? SKIPPED : 0;
}
