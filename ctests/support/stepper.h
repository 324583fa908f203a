/*
 * Stops this process after its n-th store to the segment, with no help from the library.
 *
 * The mapping is made read-only. Each store then faults, is let through for one instruction with the
 * processor's trap flag set, and is counted. Unlike single-stepping through ptrace, this costs nothing for
 * the instructions in between, so an operation can be run afresh for each of its steps. x86-64 only.
 */
#ifndef CTESTS_STEPPER_H
#define CTESTS_STEPPER_H

#include <stdbool.h>

/* Raises SIGSTOP after so many steps. A store that changes no byte is a step only with `every_store`. */
void stop_after_steps(int steps, bool every_store);

/* Stops counting steps, and raises SIGSTOP. */
void stop_now(void);

#endif
