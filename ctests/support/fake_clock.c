#include <sys/syscall.h>
#include <time.h>

#include "fake_clock.h"
#include "support.h"

#define START_OF_2020 (1577836800 * SECOND)

static struct {
    /* The monotonic clock, or 0 while it runs. */
    _Atomic int64_t frozen;
    _Atomic int64_t wall_shift;
} *fake;

static int stall_period, readings_made, slew_percent;

int clock_gettime(clockid_t clock, struct timespec *time) {
    int64_t now = fake ? fake->frozen : 0;

    if (now == 0) {
        if (syscall(SYS_clock_gettime, clock, time) != 0)
            return -1;
        now = time->tv_sec * SECOND + time->tv_nsec;
    }
    if (clock == CLOCK_MONOTONIC)
        now += now / 100 * slew_percent;
    if (fake && clock == CLOCK_REALTIME)
        now += fake->wall_shift;
    *time = (struct timespec){now / SECOND, now % SECOND};
    if (stall_period != 0 && ++readings_made % stall_period == 0)
        usleep(5000);
    return 0;
}

void stall_after_every(int readings) {
    stall_period = readings;
}

void slew_monotonic_clock(int percent) {
    slew_percent = percent;
}

void shift_wall_clock(int64_t nanoseconds) {
    if (!fake)
        fake = shared_memory(sizeof *fake);
    fake->wall_shift += nanoseconds;
}

void freeze_clocks(void) {
    shift_wall_clock(0);
    fake->frozen = SECOND;
    fake->wall_shift = START_OF_2020 - SECOND;
}

void thaw_clocks(void) {
    if (fake)
        fake->frozen = fake->wall_shift = 0;
}

void advance_clocks(int64_t nanoseconds) {
    fake->frozen += nanoseconds;
}

int64_t wall_clock(void) {
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}
