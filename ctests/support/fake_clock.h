/*
 * A clock_gettime that stands in for libc's, in the library too. It tells the truth until one of these is
 * called. Children that are forked after that share the clock.
 */
#ifndef CTESTS_FAKE_CLOCK_H
#define CTESTS_FAKE_CLOCK_H

#include <stdint.h>

/*
 * Both clocks then move only when told to. The wall clock starts in 2020, so any deadline for a lock that is
 * taken from it has passed already: a writer gives up at once, where it would have given up after a second.
 */
void freeze_clocks(void);
void thaw_clocks(void);
/* Moves both frozen clocks. */
void advance_clocks(int64_t nanoseconds);
/* Moves the wall clock alone, frozen or not. */
void shift_wall_clock(int64_t nanoseconds);
int64_t wall_clock(void);
/* From now on this process sleeps for 5 ms just after every so many readings, as if it were preempted. */
void stall_after_every(int readings);
/* In this process, CLOCK_MONOTONIC runs so many percent fast, as time synchronisation can make it. */
void slew_monotonic_clock(int percent);

#endif
