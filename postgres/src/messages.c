/*
 * messages.c
 *	  Following a client's statements by the messages that it is sent.
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "tcop/tcopprot.h"
#include "utils/wait_event.h"

#include "statement.h"

#define MESSAGE_PARAMETERS char type, const char *body, size_t length

typedef int (*PutMessage) (MESSAGE_PARAMETERS);

static PutMessage previous_put = NULL;
static PQcommMethods methods;

/* By the type of message.  Most, such as each row, go straight to previous_put. */
static PutMessage handlers[128];

/* Defines a handler that sends the message, and then does the rest. */
#define AFTER_SENDING(name, rest) \
	static int \
	name(MESSAGE_PARAMETERS) \
	{ \
		int			result = previous_put(type, body, length); \
		rest; \
		return result; \
	}

static pg_noinline void
end_with_chores(uint32 outcome, uint32 idle_event, bool in_transaction)
{
	/* A write was bound, and not run. */
	if (idle_event != 0 && ws_statement->phase == WAITSCOPE_PHASE_STARTED)
		ws_name_as_reported();
	if (ws_names_wanted)
		ws_publish_custom_names();
	write_slow_log();
	waitscope_statement_end(outcome, idle_event, in_transaction);
	write_slow_log();
}

static inline void
end_execution(uint32 outcome, uint32 idle_event, bool in_transaction)
{
	if (unlikely(ws_statement->phase == WAITSCOPE_PHASE_STARTED || ws_names_wanted || ws_log_min_duration >= 0))
		end_with_chores(outcome, idle_event, in_transaction);
	else
		waitscope_statement_end(outcome, idle_event, in_transaction);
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

/* For a statement that may have met no hook.  Says whether it has an execution. */
static pg_noinline bool
begin_at_last(bool has_reported_id)
{
	if (has_reported_id)
		ws_name_as_reported();
	waitscope_statement_begin();
	write_slow_log();
	return is_following();
}

static inline void
statement_done(uint32 outcome, bool has_reported_id)
{
	if ((likely(is_named()) || begin_at_last(has_reported_id)) && IsTransactionState())
		waitscope_statement_complete(outcome);
	else
	{
		/* The end of a transaction that had failed is no event. */
		if (!IsTransactionOrTransactionBlock())
			*ws_statement->transaction = 0;
		end_execution(outcome, 0, false);
	}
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
	/* What a failed transaction refuses is no part of the one that is chained to it. */
	if (IsAbortedTransactionBlockState() && !IsSubTransaction())
		*ws_statement->transaction = 0;
	/* A late commit stays one, since its statement has been counted. */
	waitscope_statement_complete(ws_statement->phase == WAITSCOPE_PHASE_COMMITTING ?
								 WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_ERROR);
}

static inline void
ready_for_query(bool in_transaction)
{
	end_execution(WAITSCOPE_OUTCOME_PREPARED, WAIT_EVENT_CLIENT_READ, in_transaction);
	replace_object_access_hook(ws_previous_object_access, ws_watch_fast_path);
}

static void
parse_complete(void)
{
	if (is_named())
		waitscope_statement_complete(WAITSCOPE_OUTCOME_PREPARED);
}

/* Describe has started a transaction, which ReadyForQuery did not know of. */
static void
described(void)
{
	if (ws_statement->phase == WAITSCOPE_PHASE_BETWEEN)
		end_execution(WAITSCOPE_OUTCOME_PREPARED, 0, false);
}

/* This one is sent at the start too. */
static void
parameter_changed(const char *body, size_t length)
{
	if (strncmp(body, "application_name", length) == 0)
		ws_identity_refresh();
}

AFTER_SENDING(put_parse_complete, parse_complete())
AFTER_SENDING(put_parameter_description, described())
AFTER_SENDING(put_bind_complete, bind_complete())
AFTER_SENDING(put_command_complete, statement_done(WAITSCOPE_OUTCOME_OK, true))
AFTER_SENDING(put_portal_suspended, statement_done(WAITSCOPE_OUTCOME_SUSPENDED, true))
AFTER_SENDING(put_response, statement_done(WAITSCOPE_OUTCOME_OK, false))
AFTER_SENDING(put_error, statement_failed(body, length))
AFTER_SENDING(put_parameter_status, parameter_changed(body, length))
AFTER_SENDING(put_ready_for_query, ready_for_query(body[0] != 'I'))

static int
put_message(MESSAGE_PARAMETERS)
{
	return handlers[type & (lengthof(handlers) - 1)](type, body, length);
}

/* Called each time that capture comes on. */
void
ws_messages_start(void)
{
	*ws_statement->transaction = IsTransactionOrTransactionBlock() ? WAITSCOPE_TRANSACTION_JOINED_LATE : 0;
	if (debug_query_string != NULL)
		waitscope_statement_skip();
	if (previous_put != NULL)
		return;

	ws_install_query_hooks();
	methods = *PqCommMethods;
	previous_put = methods.putmessage;
	for (size_t type = 0; type < lengthof(handlers); type++)
		handlers[type] = previous_put;
	handlers['1'] = put_parse_complete;
	handlers['t'] = put_parameter_description;
	handlers['2'] = put_bind_complete;
	handlers['C'] = put_command_complete;
	handlers['s'] = put_portal_suspended;
	handlers['I'] = put_response;	/* to an empty query */
	handlers['V'] = put_response;	/* to a fast-path call */
	handlers['E'] = put_error;
	handlers['S'] = put_parameter_status;
	handlers['Z'] = put_ready_for_query;
	methods.putmessage = put_message;
	PqCommMethods = &methods;
}
