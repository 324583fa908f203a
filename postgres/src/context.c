/*
 * context.c
 *	  What the library is told of a wait as it begins.
 *
 * All of this runs inside the begin hook: it only reads variables.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/wait_event.h"

#include "extension.h"

#define CLASS_BIT(class)	(UINT64CONST(1) << ((class) >> 24))

#if PG_VERSION_NUM < 170000
#define WAIT_EVENT_WAL_SENDER_WAIT_FOR_WAL WAIT_EVENT_WAL_SENDER_WAIT_WAL
#endif

/* A background process is attached before it knows what it is. */
static bool identity_pending = true;

static void
describe_event(uint32 event, waitscope_wait_context *context)
{
	if (WS_IS_REQUEST(event))
		ws_describe_request(event, context);
	else if (WS_CLASS_OF(event) != PG_WAIT_CLIENT)
		ws_note_event(event);
}

static void
client_context(uint32 event, waitscope_wait_context *context, void *arg)
{
	context->activity = ws_statements_activity(event);
	describe_event(event, context);
}

/* Whether a process with no statements is only waiting for something to do. */
static bool
is_main_loop(uint32 event)
{
	if (WS_CLASS_OF(event) == PG_WAIT_EXTENSION)
		return MyBgworkerEntry != NULL && !IsTransactionState();
	return WS_CLASS_OF(event) == PG_WAIT_ACTIVITY ||
		event == WAIT_EVENT_WAL_SENDER_WAIT_FOR_WAL ||
		event == WAIT_EVENT_RECOVERY_RETRIEVE_RETRY_INTERVAL;
}

static void
background_context(uint32 event, waitscope_wait_context *context, void *arg)
{
	if (identity_pending)
	{
		ws_session_refresh_identity();
		identity_pending = MyProc == NULL || MyBackendType == B_INVALID;
	}
	if (is_main_loop(event))
		context->activity = WAITSCOPE_ACTIVITY_MAIN_LOOP;
	else if (event == WAIT_EVENT_CLIENT_READ)
		context->activity = WAITSCOPE_ACTIVITY_IDLE;
	describe_event(event, context);
}

void
ws_context_start(bool runs_statements)
{
	uint64		classes = CLASS_BIT(PG_WAIT_LOCK) | CLASS_BIT(PG_WAIT_IPC) | CLASS_BIT(PG_WAIT_CLIENT);

	if (runs_statements)
		waitscope_writer_set_context(ws_writer, client_context, NULL, classes, WAITSCOPE_CONTEXT_RUNS_STATEMENTS);
	else
		waitscope_writer_set_context(ws_writer, background_context, NULL,
									 classes | CLASS_BIT(PG_WAIT_ACTIVITY) | CLASS_BIT(PG_WAIT_EXTENSION) |
									 CLASS_BIT(PG_WAIT_TIMEOUT), 0);
}
