/*
 * messages.c
 *	  Following a client's statements by the messages that it is sent.
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "tcop/tcopprot.h"
#include "utils/wait_event.h"

#include "statement.h"

static const PQcommMethods *previous_methods = NULL;
static PQcommMethods methods;

/* With a transaction status other than 0, the client's next statement is awaited. */
static inline void
end_execution(uint32 outcome, char status)
{
	if (unlikely(ws_names_wanted))
		ws_publish_custom_names();
	write_slow_log();
	waitscope_statement_end(outcome, status != 0 ? WAIT_EVENT_CLIENT_READ : 0, status != 'I');
	write_slow_log();
}

static inline void
bind_complete(void)
{
	/* A write meets no hook until it runs.  If it has waited by now, another portal must not get that. */
	if (ws_statement->phase == WAITSCOPE_PHASE_STARTED)
		ws_name_as_reported();
	if (is_named())
		waitscope_statement_complete(WAITSCOPE_OUTCOME_PREPARED);
	else if (ws_statement->phase != WAITSCOPE_PHASE_PREPARED)
		waitscope_statement_begin();
}

/* For a statement that may have met no hook. */
static pg_noinline void
begin_at_last(bool has_reported_id)
{
	if (has_reported_id)
		ws_name_as_reported();
	waitscope_statement_begin();
	write_slow_log();
}

static inline void
statement_done(uint32 outcome, bool has_reported_id)
{
	if (unlikely(!is_named()))
		begin_at_last(has_reported_id);
	if (IsTransactionState() && is_following())
		waitscope_statement_complete(outcome);
	else
		end_execution(outcome, 0);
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
	/* Any other error with no statement is that of the held one's commit. */
	if (debug_query_string != NULL ? has_begun_unseen() :
		ws_statement->phase != WAITSCOPE_PHASE_FAILED && is_unknown_name(body, length))
		waitscope_statement_begin();
	/* A late commit stays one, since its statement has been counted. */
	waitscope_statement_complete(ws_statement->phase == WAITSCOPE_PHASE_COMMITTING ?
								 WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_ERROR);
}

static inline void
ready_for_query(char status)
{
	/* A write was bound, and not run. */
	if (unlikely(ws_statement->phase == WAITSCOPE_PHASE_STARTED))
		ws_name_as_reported();
	end_execution(WAITSCOPE_OUTCOME_PREPARED, status);
	replace_object_access_hook(ws_previous_object_access, ws_watch_fast_path);
}

static pg_noinline int
put_and_follow(char type, const char *body, size_t length)
{
	int			result = previous_methods->putmessage(type, body, length);

	if (type == 'Z')			/* ReadyForQuery */
		ready_for_query(body[0]);
	else if (type == 'C')		/* CommandComplete */
		statement_done(WAITSCOPE_OUTCOME_OK, true);
	else if (type == '2')		/* BindComplete */
		bind_complete();
	else if (type == '1' && is_named()) /* ParseComplete */
		waitscope_statement_complete(WAITSCOPE_OUTCOME_PREPARED);
	else if (type == 's')		/* PortalSuspended */
		statement_done(WAITSCOPE_OUTCOME_SUSPENDED, true);
	else if (type == 'I' || type == 'V')	/* EmptyQueryResponse, FunctionCallResponse */
		statement_done(WAITSCOPE_OUTCOME_OK, false);
	else if (type == 'E')		/* ErrorResponse */
		statement_failed(body, length);
	/* ParameterDescription: Describe has started a transaction, which ReadyForQuery did not know of. */
	else if (type == 't' && ws_statement->phase == WAITSCOPE_PHASE_BETWEEN)
		end_execution(WAITSCOPE_OUTCOME_PREPARED, 0);
	/* ParameterStatus; this one is sent at the start too. */
	else if (type == 'S' && strncmp(body, "application_name", length) == 0)
		ws_identity_refresh();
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

/* Called each time that capture comes on. */
void
ws_messages_start(void)
{
	if (debug_query_string != NULL)
		waitscope_statement_skip();
	if (previous_methods != NULL)
		return;

	ws_install_query_hooks();
	previous_methods = PqCommMethods;
	methods = *previous_methods;
	methods.putmessage = put_message;
	PqCommMethods = &methods;
}
