/*
 * requests.c
 *	  What a waiting process has asked for: a lock, or a standby's reply.
 *
 * All of this runs inside hooks, and writes only to the wait's context.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

#include "extension.h"

/* How near XactLockTableWait() has its error callback, and that one's entry its argument. */
#define SAME_FILE_BYTES		4096
#define SAME_FRAME_BYTES	64

/* That argument.  The server keeps its type to itself. */
typedef struct RowWait
{
	XLTW_Oper	operation;
	Relation	relation;
	ItemPointer tuple;
} RowWait;

static bool
is_near(uintptr_t one, uintptr_t other, uintptr_t bytes)
{
	return (one > other ? one - other : other - one) <= bytes;
}

/*
 * The row that a wait for a transaction is about, or NULL.
 *
 * XactLockTableWait() says so only in an error context, and only when it has
 * a row; otherwise the entry on top is somebody else's.  So nothing is read
 * through an entry until addresses alone have shown whose it is: its callback
 * lies beside that function, where no other error callback does, and its
 * argument beside it on the stack.
 */
static const RowWait *
row_being_waited_for(void)
{
	const ErrorContextCallback *entry = error_context_stack;
	const RowWait *wait;

	if (entry == NULL ||
		!is_near((uintptr_t) entry->callback, (uintptr_t) XactLockTableWait, SAME_FILE_BYTES) ||
		!is_near((uintptr_t) entry->arg, (uintptr_t) entry, SAME_FRAME_BYTES))
		return NULL;
	wait = entry->arg;
	if (wait->operation <= XLTW_None || wait->operation > XLTW_RecheckExclusionConstr ||
		wait->relation == NULL || !ItemPointerIsValid(wait->tuple))
		return NULL;
	return wait;
}

/* A transaction's tag has three fields to spare, which take the row as a tuple's tag has it. */
static void
add_row(waitscope_wait_context *context)
{
	const RowWait *wait = row_being_waited_for();

	if (wait == NULL)
		return;
	context->subject_fields[1] = RelationGetRelid(wait->relation);

	/* With an index, the tuple is the waiter's own new one. */
	if (wait->relation->rd_rel->relkind == RELKIND_INDEX)
	{
		context->subject_type = WS_SUBJECT_TRANSACTION_FOR_KEY;
		return;
	}
	context->subject_type = WS_SUBJECT_TRANSACTION_FOR_ROW;
	context->subject_fields[2] = ItemPointerGetBlockNumberNoCheck(wait->tuple);
	context->subject_fields[3] = ItemPointerGetOffsetNumberNoCheck(wait->tuple);
}

static void
describe_lock(waitscope_wait_context *context)
{
	/* Whoever grants the lock clears this, so load it once. */
	LOCK	   *lock = *(LOCK *volatile *) &MyProc->waitLock;

	if (lock == NULL)
		return;
	context->subject_type = WS_SUBJECT_OF(lock->tag.locktag_type);
	context->subject_mode = MyProc->waitLockMode;
	ws_copy_lock_tag(&lock->tag, context->subject_fields);
	if (lock->tag.locktag_type == LOCKTAG_TRANSACTION)
		add_row(context);
	if (ws_query_text)
		context->statement = debug_query_string;
	context->episode = pg_atomic_read_u64(&MyProc->waitStart);
}

/*
 * A number for the request that this process will sleep for again, or 0.  The
 * server reports such a wait anew whenever anything sets the latch.
 */
uint64_t
ws_pending_request(void)
{
	volatile PGPROC *proc = MyProc;

	if (proc == NULL || QueryCancelPending || ProcDiePending)
		return 0;
	if (proc->waitStatus == PROC_WAIT_STATUS_WAITING)
		return pg_atomic_read_u64(&proc->waitStart);
	return proc->syncRepState == SYNC_REP_WAITING ? proc->waitLSN : 0;
}

void
ws_describe_request(uint32 event, waitscope_wait_context *context)
{
	if (MyProc == NULL)
		return;
	if (event == WAIT_EVENT_SYNC_REP)
		context->episode = MyProc->waitLSN;
	else
		describe_lock(context);
	context->pending_episode = ws_pending_request;
}
