/*
 * lock_waits.c
 *	  Lock waits and lock manager states that SQL alone cannot make.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(wait_for_transaction);
PG_FUNCTION_INFO_V1(hold_lock_manager);

#define WILD ((void *) 8)

static void
say_nothing(void *arg)
{
}

/*
 * Waits for a transaction without naming a row, under an error context that
 * looks like the one that would in all ways but one.  Whoever takes it for
 * that one follows a wild pointer.  With any other word, the caller's context
 * stays on top.
 */
Datum
wait_for_transaction(PG_FUNCTION_ARGS)
{
	char	   *difference = text_to_cstring(PG_GETARG_TEXT_PP(1));
	struct
	{
		struct
		{
			int			operation;
			void	   *relation;
			void	   *tuple;
		}			argument;
		ErrorContextCallback entry;
	}			frame = {{XLTW_Update, WILD, WILD}, {.previous = error_context_stack}};
	ErrorContextCallback *top = &frame.entry;

	frame.entry.callback = (void (*) (void *)) (uintptr_t) XactLockTableWait;
	frame.entry.arg = &frame.argument;
	if (strcmp(difference, "callback") == 0)
		frame.entry.callback = say_nothing;
	else if (strcmp(difference, "argument") == 0)
		frame.entry.arg = WILD;
	else if (strcmp(difference, "operation") == 0)
		frame.argument.operation = 1000;
	else if (strcmp(difference, "none") == 0)
		top = NULL;
	else
		top = error_context_stack;

	/* No message may be made under a callback that is none. */
	HOLD_INTERRUPTS();
	error_context_stack = top;
	XactLockTableWait(PG_GETARG_TRANSACTIONID(0), NULL, NULL, XLTW_None);
	error_context_stack = frame.entry.previous;
	RESUME_INTERRUPTS();
	PG_RETURN_VOID();
}

/* Holds every partition of the lock manager, as a deadlock check does, or else ProcArrayLock, until it is cancelled. */
Datum
hold_lock_manager(PG_FUNCTION_ARGS)
{
	if (PG_GETARG_BOOL(0))
		for (int i = 0; i < NUM_LOCK_PARTITIONS; i++)
			LWLockAcquire(LockHashPartitionLockByIndex(i), LW_EXCLUSIVE);
	else
		LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	elog(LOG, "holding the lock");
	while (!QueryCancelPending && !ProcDiePending)
		pg_usleep(1000);
	QueryCancelPending = false;
	LWLockReleaseAll();
	PG_RETURN_VOID();
}
