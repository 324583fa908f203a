/*
 * transactions.c
 *	  What a client's commits and aborts mean for its statement and its trace.
 */
#include "postgres.h"

#include "tcop/pquery.h"
#include "tcop/tcopprot.h"

#include "statement.h"

static void
mark(uint32 marker)
{
	if (ws_level == WAITSCOPE_LEVEL_TRACE)
		waitscope_execution_mark(ws_writer, marker);
}

void
ws_client_transaction_event(XactEvent event)
{
	static bool has_written = false;

	if (event == XACT_EVENT_PRE_COMMIT)
	{
		has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());
		if (!has_written)
			return;
		if (ws_statement->phase == WAITSCOPE_PHASE_UNCOMMITTED && debug_query_string == NULL)
			waitscope_statement_commit_late();
		mark(WAITSCOPE_RECORD_COMMIT_START);
	}
	/* For a statement that only read and was its own transaction, its end says it all. */
	else if (event == XACT_EVENT_COMMIT && (has_written || ActivePortal != NULL || IsTransactionBlock()))
		mark(WAITSCOPE_RECORD_COMMIT);
	else if (event == XACT_EVENT_ABORT)
	{
		write_slow_log();
		mark(WAITSCOPE_RECORD_ABORT);
	}
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB || ws_level == WAITSCOPE_LEVEL_OFF)
		return;
	/* A deadlock that a procedure catches ends a lock wait that was only paused. */
	waitscope_writer_end(ws_writer);
	write_slow_log();
}

/* This can raise an error, so it cannot wait for the assign hook. */
void
ws_transactions_init(void)
{
	RegisterSubXactCallback(subtransaction_event, NULL);
}
