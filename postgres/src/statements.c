/*
 * statements.c
 *	  Telling the library where a client's statements begin and end.
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"
#include "utils/wait_event.h"

#include "statements.h"

Statement	ws_statement = {.stage = STAGE_BETWEEN};

static const PQcommMethods *previous_methods = NULL;
static PQcommMethods methods;

static inline void
forget_message(void)
{
	ws_statement.is_named = ws_statement.has_run = ws_statement.has_waited = false;
	ws_statement.prepared_source = NULL;
}

static inline void
end_execution(uint32 outcome)
{
	if (ws_names_wanted)
		ws_publish_custom_names();
	write_slow_log();
	waitscope_execution_end(ws_writer, outcome);
	write_slow_log();
	ws_statement.stage = STAGE_BETWEEN;
}

static inline void
statement_done(uint32 outcome)
{
	if (ws_statement.stage != STAGE_SKIPPING)
		ensure_running();
	if (ws_statement.stage == STAGE_SKIPPING || !IsTransactionState())
		end_execution(outcome);
	else
	{
		/* Naming it may have ended the one before. */
		write_slow_log();
		waitscope_execution_complete(ws_writer, outcome);
		ws_statement.stage = STAGE_COMPLETED;
	}
}

/* The statement that a late Sync commits has ended, but its query still pays. */
static pg_noinline void
name_late_commit(void)
{
	ws_statement.stage = STAGE_COMMITTING;
	if (OidIsValid(ws_statement.query_role))
		waitscope_execution_identify(ws_writer, ws_statement.query_id, MyDatabaseId, ws_statement.query_role, false);
}

/* Whether an ErrorResponse is about a prepared statement or a portal that does not exist. */
static bool
is_unknown_name(const char *body, size_t length)
{
	for (size_t at = 0; at < length; at += strnlen(body + at, length - at) + 1)
		if (body[at] == PG_DIAG_SQLSTATE && length - at > 6)
			return strncmp(body + at + 1, "26000", 5) == 0 || strncmp(body + at + 1, "34000", 5) == 0;
	return false;
}

/* This runs inside the reporting of an error, so it must not log. */
static pg_noinline void
statement_failed(const char *body, size_t length)
{
	bool		is_late_commit = ws_statement.stage == STAGE_COMMITTING && debug_query_string == NULL;

	/* Any other error with no statement is that of the held one's commit. */
	if (is_late_commit)
		name_late_commit();
	else if (ws_statement.stage != STAGE_SKIPPING && ws_statement.stage != STAGE_FAILED &&
			 (debug_query_string == NULL ? is_unknown_name(body, length) :
			  ws_statements_activity(0) == WAITSCOPE_ACTIVITY_EXECUTION))
		ensure_running();
	waitscope_execution_complete(ws_writer, is_late_commit ? WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_ERROR);
	ws_statement.stage = STAGE_FAILED;
}

/* Follows the messages of the frontend/backend protocol. */
static inline void
message_sent(char type, const char *body, size_t length)
{
	switch (type)
	{
		case '1':				/* ParseComplete */
		case '2':				/* BindComplete */

			/*
			 * A write meets no hook until it runs, and another portal may run
			 * first.  In a running execution, we do not hear of every wait.
			 */
			if (type == '2' && !ws_statement.is_named &&
				(ws_statement.has_waited || ws_statement.stage == STAGE_RUNNING))
				ws_name_as_reported();
			if (ws_statement.stage == STAGE_RUNNING && (ws_statement.is_named || type == '1'))
			{
				waitscope_execution_complete(ws_writer, WAITSCOPE_OUTCOME_PREPARED);
				ws_statement.stage = STAGE_PARSED;
			}
			else if (type == '2' && ws_statement.stage != STAGE_PARSED && ws_statement.stage != STAGE_SKIPPING)
				ensure_running();
			break;
		case 'I':				/* EmptyQueryResponse */
		case 'V':				/* FunctionCallResponse */
			statement_done(WAITSCOPE_OUTCOME_OK);
			break;
		case 'C':				/* CommandComplete */
		case 's':				/* PortalSuspended */
			if (!ws_statement.is_named && ws_statement.stage != STAGE_SKIPPING)
				ws_name_as_reported();
			statement_done(type == 'C' ? WAITSCOPE_OUTCOME_OK : WAITSCOPE_OUTCOME_SUSPENDED);
			break;
		case 'E':				/* ErrorResponse */
			statement_failed(body, length);
			break;
		case 'Z':				/* ReadyForQuery */
			if (ws_statement.stage == STAGE_RUNNING && ws_statement.query_id == 0)
				ws_name_as_reported();
			else if (ws_statement.stage == STAGE_COMMITTING)
				name_late_commit();
			end_execution(ws_statement.stage == STAGE_COMMITTING ?
						  WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_PREPARED);
			replace_object_access_hook(ws_previous_object_access, ws_watch_fast_path);
			break;
		case 'S':				/* ParameterStatus; this one is sent at the start too */
			if (strncmp(body, "application_name", length) == 0)
				ws_session_refresh_identity();
			return;
		default:
			return;
	}
	forget_message();
}

static pg_noinline int
put_and_follow(char type, const char *body, size_t length)
{
	int			result = previous_methods->putmessage(type, body, length);

	message_sent(type, body, length);
	return result;
}

/* Each row comes through here, so it only jumps on. */
static int
put_message(char type, const char *body, size_t length)
{
	/* DataRow, RowDescription, CopyData */
	if (type == 'D' || type == 'T' || type == 'd' || ws_level == WAITSCOPE_LEVEL_OFF)
		return previous_methods->putmessage(type, body, length);
	return put_and_follow(type, body, length);
}

/* What a wait that begins now belongs to, or with no event, would.  Runs in a hook. */
uint32
ws_statements_activity(uint32 event)
{
	if (event == WAIT_EVENT_CLIENT_READ)
	{
		if (debug_query_string != NULL || ws_statement.stage == STAGE_RUNNING || ws_statement.stage == STAGE_PARSED)
			return WAITSCOPE_ACTIVITY_BACKGROUND;
		if (ws_statement.stage == STAGE_COMPLETED)
			ws_statement.stage = STAGE_UNCOMMITTED;
		return IsTransactionOrTransactionBlock() ? WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION : WAITSCOPE_ACTIVITY_IDLE;
	}
	if (ws_statement.stage == STAGE_SKIPPING || ws_statement.stage == STAGE_FAILED)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	if (debug_query_string == NULL)
	{
		/* Deferred triggers run before the commit is announced. */
		if (ws_statement.stage == STAGE_UNCOMMITTED && WS_CLASS_OF(event) != PG_WAIT_CLIENT)
			ws_statement.stage = STAGE_COMMITTING;
		return ws_statement.stage == STAGE_COMMITTING ? WAITSCOPE_ACTIVITY_EXECUTION : WAITSCOPE_ACTIVITY_BACKGROUND;
	}
	/* Bind reports its statement's id; another Parse clears it. */
	if (ws_statement.stage == STAGE_PARSED && (int64) pgstat_get_my_query_id() == ws_statement.query_id)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	ws_statement.has_waited |= event != 0;
	return WAITSCOPE_ACTIVITY_EXECUTION;
}

void
ws_statements_transaction_event(XactEvent event)
{
	static bool has_written = false;
	uint32		marker;

	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());
			if (!has_written)
				return;
			if ((ws_statement.stage == STAGE_UNCOMMITTED || ws_statement.stage == STAGE_COMMITTING) &&
				debug_query_string == NULL)
				name_late_commit();
			marker = WAITSCOPE_RECORD_COMMIT_START;
			break;
		case XACT_EVENT_COMMIT:
			/* For a statement that only read and was its own transaction, its end says it all. */
			if (!has_written && ActivePortal == NULL && !IsTransactionBlock())
				return;
			marker = WAITSCOPE_RECORD_COMMIT;
			break;
		case XACT_EVENT_ABORT:
			write_slow_log();
			marker = WAITSCOPE_RECORD_ABORT;
			break;
		default:
			return;
	}
	if (ws_level == WAITSCOPE_LEVEL_TRACE)
		waitscope_execution_mark(ws_writer, marker);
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
ws_statements_init(void)
{
	RegisterSubXactCallback(subtransaction_event, NULL);
}

/* Called each time that capture comes on. */
void
ws_statements_start(void)
{
	/* An execution with its start missing would show a wrong time. */
	ws_statement.stage = debug_query_string != NULL ? STAGE_SKIPPING : STAGE_BETWEEN;
	forget_message();
	if (previous_methods != NULL)
		return;

	ws_install_query_hooks();
	previous_methods = PqCommMethods;
	methods = *previous_methods;
	methods.putmessage = put_message;
	PqCommMethods = &methods;
}
