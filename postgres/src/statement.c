/*
 * statement.c
 *	  What the server's variables say of a client's statement, and its text.
 */
#include "postgres.h"

#include "tcop/tcopprot.h"
#include "utils/backend_status.h"
#include "utils/wait_event.h"

#include "statement.h"

/*
 * What a wait that begins now belongs to, or with no event, would.  It changes
 * nothing, and is safe in a hook.  BACKGROUND means more of what came before.
 */
uint32
ws_statement_activity(const waitscope_statement *statement, uint32 event)
{
	uint32		phase = statement->phase;

	if (event == WAIT_EVENT_CLIENT_READ)
	{
		if (debug_query_string != NULL || phase == WAITSCOPE_PHASE_PREPARED)
			return WAITSCOPE_ACTIVITY_BACKGROUND;
		return IsTransactionOrTransactionBlock() ? WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION : WAITSCOPE_ACTIVITY_IDLE;
	}
	if (debug_query_string == NULL)
	{
		/* Deferred triggers run before the commit is announced. */
		if (phase == WAITSCOPE_PHASE_UNCOMMITTED && WS_CLASS_OF(event) != PG_WAIT_CLIENT &&
			!IsTransactionBlock() && MyBEEntry->st_state != STATE_FASTPATH)
			return WAITSCOPE_ACTIVITY_LATE_COMMIT;
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	}
	/* The text is still set while a failed statement is aborted. */
	if (phase == WAITSCOPE_PHASE_FAILED)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	/* Bind reports its statement's id; another Parse clears it. */
	if (phase == WAITSCOPE_PHASE_PREPARED && (int64) pgstat_get_my_query_id() == statement->queryid)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	return WAITSCOPE_ACTIVITY_EXECUTION;
}

/* A statement's part of its source, in UTF-8.  A `length` of 0 is all the rest. */
const char *
ws_statement_text(const char *source, int location, int *length)
{
	/* One message may hold thousands of statements, so do not measure it all. */
	if (location < 0)
		location = *length = 0;
	*length = *length > 0 ? strnlen(source + location, *length) : strlen(source + location);
	return ws_to_utf8(source + location, length);
}

/* Gives a new query its row and its text. */
pg_noinline void
ws_add_query(const char *source, int location, int length)
{
	ws_identity_name_role(ws_statement->userid);
	if (source == NULL || ws_statement->queryid == 0 || !ws_query_text)
	{
		waitscope_execution_add_query(ws_writer, NULL, 0);
		return;
	}
	source = ws_statement_text(source, location, &length);
	waitscope_execution_add_query(ws_writer, source, length);
}
