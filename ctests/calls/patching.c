/* The GOT patcher. This is linked in several ways; the argument is the path of the interposer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/uio.h>
#include <time.h>

#include "forbid_mprotect.h"
#include "host.h"

/* What _FORTIFY_SOURCE turns calls into. */
ssize_t __read_chk(int fd, void *buffer, size_t count, size_t room);
ssize_t __pread_chk(int fd, void *buffer, size_t count, off_t at, size_t room);
ssize_t __pread64_chk(int fd, void *buffer, size_t count, off64_t at, size_t room);
char *__fgets_chk(char *line, size_t room, int size, FILE *file);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);

/* An import that no library defines. */
extern int io_uring_submit(void *ring) __attribute__((weak));

/* Checks a condition whose one call must be one wait. */
#define CHECK_WAIT(condition) \
    do { \
        event = event_of_next_check++ % 2 ? 'a' : 'b'; \
        CHECK(condition); \
        CHECK_FIRED(event == 'a' ? "(aa)" : "(bb)"); \
        event = 0; \
    } while (0)

static int event_of_next_check;
static char **arguments;

/* Taking the address in code makes an executable that is not PIE export its PLT stub as `fdatasync`. */
static int (*volatile taken_address)(int);

static void file_calls_keep_their_arguments_and_results(void) {
    int fd = memfd_create("from", 0), copy = memfd_create("to", 0);
    char text[16] = "";
    struct iovec out[] = {{"e", 1}, {"f", 1}}, in[] = {{text, 1}, {text + 1, 2}};
    off64_t from = 1, to = 2;
    FILE *file = fdopen(copy, "r");

    wrap(plain_config());
    CHECK_WAIT(write(fd, "ab", 2) == 2);
    CHECK_WAIT(pwrite(fd, "c", 1, 2) == 1);
    CHECK_WAIT(pwrite64(fd, "d", 1, 3) == 1);
    CHECK_WAIT(pwritev(fd, out, 2, 4) == 2);
    CHECK_WAIT(pwritev64(fd, out, 1, 6) == 1);
    CHECK_WAIT(read(fd, text, 2) == 2 && memcmp(text, "cd", 2) == 0);
    CHECK_WAIT(__read_chk(fd, text, 2, sizeof text) == 2 && memcmp(text, "ef", 2) == 0);
    CHECK_WAIT(pread(fd, text, 16, 0) == 7 && memcmp(text, "abcdefe", 7) == 0);
    CHECK_WAIT(pread64(fd, text, 1, 1) == 1 && *text == 'b');
    CHECK_WAIT(__pread_chk(fd, text, 1, 2, sizeof text) == 1 && *text == 'c');
    CHECK_WAIT(__pread64_chk(fd, text, 1, 3, sizeof text) == 1 && *text == 'd');
    CHECK_WAIT(preadv(fd, in, 2, 1) == 3 && memcmp(text, "bcd", 3) == 0);
    CHECK_WAIT(preadv64(fd, in, 2, 2) == 3 && memcmp(text, "cde", 3) == 0);
    CHECK_WAIT(copy_file_range(fd, &from, copy, &to, 4, 0) == 4 && from == 5 && to == 6);
    CHECK(fseek(file, 2, SEEK_SET) == 0);
    CHECK_WAIT(fgets(text, 3, file) == text && strcmp(text, "bc") == 0);
    CHECK_WAIT(__fgets_chk(text, sizeof text, 2, file) == text && strcmp(text, "d") == 0);

    CHECK_WAIT(ftruncate(fd, 1LL << 33) == 0 && lseek(fd, 0, SEEK_END) == 1LL << 33);
    CHECK_WAIT(ftruncate64(fd, 3) == 0 && lseek(fd, 0, SEEK_END) == 3);
    CHECK_WAIT(posix_fallocate(fd, 10, 5) == 0 && lseek(fd, 0, SEEK_END) == 15);
    CHECK_WAIT(posix_fallocate64(fd, 20, 0) == EINVAL);
    CHECK_WAIT(posix_fadvise(fd, 0, 1, POSIX_FADV_WILLNEED) == 0);
    CHECK_WAIT(posix_fadvise64(-1, 0, 1, POSIX_FADV_WILLNEED) == EBADF);
    CHECK_WAIT(sync_file_range(fd, 0, 1, ~0U) == -1 && errno == EINVAL);
    CHECK_WAIT(fsync(fd) == 0);
    CHECK_WAIT(fdatasync(fd) == 0);
    CHECK_WAIT(rename("", "") == -1 && errno == ENOENT);
}

static void sleeping_calls_keep_their_arguments_and_results(void) {
    int ends[2], set = epoll_create1(0);
    struct epoll_event wanted = {.events = EPOLLOUT, .data.u32 = 9}, got;
    sem_t semaphore;
    fd_set writable;

    CHECK(pipe(ends) == 0 && epoll_ctl(set, EPOLL_CTL_ADD, ends[1], &wanted) == 0);
    CHECK(sem_init(&semaphore, 0, 1) == 0);
    FD_ZERO(&writable);
    FD_SET(ends[1], &writable);
    struct pollfd polled[] = {{ends[0], POLLIN, 0}, {ends[1], POLLOUT, 0}};

    wrap(plain_config());
    CHECK_WAIT(epoll_wait(set, &got, 1, -1) == 1 && got.data.u32 == 9);
    CHECK_WAIT(poll(polled, 1, 1) == 0);
    CHECK_WAIT(__poll_chk(polled, 2, -1, sizeof polled) == 1 && polled[1].revents == POLLOUT);
    CHECK_WAIT(select(ends[1] + 1, NULL, &writable, NULL, &(struct timeval){9, 0}) == 1);
    CHECK_WAIT(nanosleep(&(struct timespec){0, 1}, NULL) == 0);
    CHECK_WAIT(sem_wait(&semaphore) == 0 && sem_trywait(&semaphore) == -1);
    CHECK_WAIT(semop(-1, &(struct sembuf){0}, 1) == -1 && errno == EINVAL);
    CHECK_WAIT(system("exit 3") == 3 << 8);
}

static void errno_is_kept_when_a_call_does_not_set_it(void) {
    int fd = memfd_create("file", 0);

    wrap(plain_config());
    errno = ENOTTY;
    CHECK_WAIT(fsync(fd) == 0 && errno == ENOTTY);
}

static void calls_outside_a_wait_fire_nothing(void) {
    wrap(plain_config());
    CHECK(fsync(-1) == -1 && errno == EBADF);
    CHECK_FIRED("");
}

/* Not inlined: with -fno-plt, the caller could keep the unwrapped address in a register. */
__attribute__((noinline)) static void bind_fsync(void) {
    CHECK(fsync(-1) == -1);
}

static void a_call_that_was_bound_before_wrapping_is_wrapped(void) {
    bind_fsync();
    wrap(plain_config());
    CHECK_WAIT(fsync(-1) == -1 && errno == EBADF);
}

static void lazy_binding_does_not_replace_the_wrapper(void) {
    wrap(plain_config());
    CHECK_WAIT(fsync(-1) == -1 && errno == EBADF);
    CHECK_WAIT(fsync(-1) == -1 && errno == EBADF);
}

static void a_function_whose_address_is_taken_is_wrapped_once(void) {
    wrap(plain_config());
    taken_address = fdatasync;
    CHECK_WAIT(fdatasync(-1) == -1 && errno == EBADF);
    CHECK_WAIT(taken_address(-1) == -1 && errno == EBADF);
}

static void an_undefined_weak_import_stays_null(void) {
    wrap(plain_config());
    CHECK(io_uring_submit == NULL);
}

static void wrapping_twice_fires_once(void) {
    wrap(plain_config());
    wrap(plain_config());
    CHECK(waitscope_calls_check() == WAITSCOPE_OK);
    CHECK_WAIT(fsync(-1) == -1);
}

static void a_call_is_a_wait(void) {
    CHECK_WAIT(fsync(-1) == -1);
}

static void wrapping_is_inherited_by_fork(void) {
    wrap(plain_config());
    CHECK(RUN(a_call_is_a_wait) == 0);
}

/* Lists the protection of each page of the executable. */
static void list_protections(char *list, size_t room) {
    char line[4200], self[4096] = "", flags[5];
    unsigned long start, end;
    FILE *maps = fopen("/proc/self/maps", "r");

    CHECK(maps != NULL && readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    *list = '\0';
    while (fgets(line, sizeof line, maps))
        if (strstr(line, self) && sscanf(line, "%lx-%lx %4s", &start, &end, flags) == 3)
            for (; start < end; start += getpagesize()) {
                CHECK(strlen(list) + sizeof flags < room);
                strcat(list, flags);
            }
    fclose(maps);
    CHECK(strstr(list, "r-xp") != NULL);
}

static void page_protections_are_as_before(void) {
    char before[1024], after[1024];

    list_protections(before, sizeof before);
    CHECK(waitscope_calls_check() == WAITSCOPE_OK);
    list_protections(after, sizeof after);
    CHECK(strcmp(before, after) == 0);
    wrap(plain_config());
    list_protections(after, sizeof after);
    CHECK(strcmp(before, after) == 0);
}

static void check_that_nothing_is_wrapped(void) {
    waitscope_begin_hook = on_begin;
    event = 'a';
    CHECK(fsync(-1) == -1 && fdatasync(-1) == -1);
    CHECK_FIRED("");
}

static void checking_wraps_nothing(void) {
    CHECK(waitscope_calls_check() == WAITSCOPE_OK);
    check_that_nothing_is_wrapped();
}

static void a_got_that_cannot_be_written_is_refused_whole(void) {
    waitscope_calls_config config = plain_config();

    CHECK(forbid_mprotect());
    CHECK(waitscope_calls_check() == WAITSCOPE_CANNOT_WRAP);
    CHECK(waitscope_calls_wrap(&config) == WAITSCOPE_CANNOT_WRAP);
    check_that_nothing_is_wrapped();
}

static void a_bad_config_is_refused(void) {
    uint32_t *no_word = NULL;
    waitscope_calls_config bad[] = {plain_config(), plain_config(), plain_config(), plain_config()};

    bad[0].size = 0;
    bad[1].wait_event_word = NULL;
    bad[2].wait_event_word = &no_word;
    bad[3].multi_call_event_count = 1;
    CHECK(waitscope_calls_wrap(NULL) != WAITSCOPE_OK);
    for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
        CHECK(waitscope_calls_wrap(&bad[index]) == WAITSCOPE_INVALID_ARGUMENT);
    check_that_nothing_is_wrapped();
}

static void a_preloaded_library_stays_in_the_chain(void) {
    if (arguments[1]) {
        CHECK(setenv("LD_PRELOAD", arguments[1], 1) == 0);
        /* AddressSanitizer would otherwise insist on being the first library. */
        CHECK(setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1) == 0);
        CHECK(execl("/proc/self/exe", arguments[0], NULL) == 0);
    }
    wrap(plain_config());
    CHECK_WAIT(fsync(-7) == 77);
    CHECK_WAIT(fdatasync(-7) == 77);
}

int main(int count, char **given) {
    arguments = given;
    if (count == 1) {
        a_preloaded_library_stays_in_the_chain();
        return 0;
    }
    return RUN(file_calls_keep_their_arguments_and_results)
         | RUN(sleeping_calls_keep_their_arguments_and_results)
         | RUN(errno_is_kept_when_a_call_does_not_set_it)
         | RUN(calls_outside_a_wait_fire_nothing)
         | RUN(a_call_that_was_bound_before_wrapping_is_wrapped)
         | RUN(lazy_binding_does_not_replace_the_wrapper)
         | RUN(a_function_whose_address_is_taken_is_wrapped_once)
         | RUN(an_undefined_weak_import_stays_null)
         | RUN(wrapping_twice_fires_once)
         | RUN(wrapping_is_inherited_by_fork)
         | RUN(page_protections_are_as_before)
         | RUN(checking_wraps_nothing)
         | (GOT_IS_READ_ONLY && RUN(a_got_that_cannot_be_written_is_refused_whole))
         | RUN(a_bad_config_is_refused)
         | RUN(a_preloaded_library_stays_in_the_chain);
}
