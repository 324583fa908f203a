/* For LD_PRELOAD: answers for one descriptor that does not exist, so that a caller can tell it was asked. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

static int answer(long call, int fd) {
    return fd == -7 ? 77 : (int) syscall(call, fd);
}

int fsync(int fd) {
    return answer(SYS_fsync, fd);
}

int fdatasync(int fd) {
    return answer(SYS_fdatasync, fd);
}
