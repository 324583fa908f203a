/*
 * stepped_clock.c
 *	  In LD_PRELOAD, it shifts the wall clock that waitscope reads.
 *
 * $STEPPED_CLOCK names a file of eight bytes: the shift, in seconds.  A test
 * changes them while the server runs.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shift = MAP_FAILED;

__attribute__((constructor))
static void
map_shift(void)
{
	int			fd = open(getenv("STEPPED_CLOCK"), O_RDONLY);

	shift = mmap(NULL, sizeof(*shift), PROT_READ, MAP_SHARED, fd, 0);
	close(fd);
}

__attribute__((visibility("default")))
int
clock_gettime(clockid_t clock, struct timespec *time)
{
	int			result = syscall(SYS_clock_gettime, clock, time);

	if (clock == CLOCK_REALTIME && shift != MAP_FAILED)
		time->tv_sec += *shift;
	return result;
}
