/* Loops of the shortest waits there are, for the benchmarks. */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/wait_event.h"

PG_MODULE_MAGIC;

/* Steps of arithmetic with the lock held, and again without it. */
#define STORM_STEPS 100

PG_FUNCTION_INFO_V1(bench_set_latch);
PG_FUNCTION_INFO_V1(bench_lwlock_storm);

/* Waits on a latch that is set already, so each wait returns without a system call. */
Datum
bench_set_latch(PG_FUNCTION_ARGS)
{
	SetLatch(MyLatch);
	for (int left = PG_GETARG_INT32(0); left > 0; left--)
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	PG_RETURN_VOID();
}

static void
work(void)
{
	static volatile uint64 state;

	for (int step = 0; step < STORM_STEPS; step++)
		state = state * 3 + 1;
}

/* Takes one lock again and again, which nothing else needs. Sessions that do so together wait for each other. */
Datum
bench_lwlock_storm(PG_FUNCTION_ARGS)
{
	for (int left = PG_GETARG_INT32(0); left > 0; left--)
	{
		LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
		work();
		LWLockRelease(AddinShmemInitLock);
		work();
		CHECK_FOR_INTERRUPTS();
	}
	PG_RETURN_VOID();
}
