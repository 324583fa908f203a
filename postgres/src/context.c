/*
 * context.c
 *	  What the library is told of a wait as it begins.
 *
 * The callbacks run inside the begin hook: they only read variables.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/wait_event.h"

#include "statement.h"

#define CLASS_BIT(class)	(UINT64CONST(1) << ((class) >> 24))

/* A background process is attached before it knows what it is. */
static bool identity_pending = true;

static void
describe_event(uint32 event, waitscope_wait_context *context)
{
	if (WS_IS_REQUEST(event))
	{
		/* One that is still connecting may have learnt its role and database since it attached. */
		if (IsInitProcessingMode())
			ws_identity_refresh();
		ws_describe_request(event, context);
	}
	else if (WS_CLASS_OF(event) != PG_WAIT_CLIENT)
		ws_note_event(event);
}

static void
client_context(uint32 event, waitscope_wait_context *context, void *arg)
{
	context->activity = ws_statement_activity(context->current, event);
	describe_event(event, context);
}

static void
background_context(uint32 event, waitscope_wait_context *context, void *arg)
{
	if (identity_pending)
	{
		ws_identity_refresh();
		identity_pending = MyProc == NULL || MyBackendType == B_INVALID;
	}
	if (!ws_wait_is_load(event))
		context->activity = event == WAIT_EVENT_CLIENT_READ ? WAITSCOPE_ACTIVITY_IDLE : WAITSCOPE_ACTIVITY_MAIN_LOOP;
	else if (event == (PG_WAIT_LOCK | LOCKTAG_RELATION) && ws_job_is_starting())
		context->activity = WAITSCOPE_ACTIVITY_EXECUTION;
	describe_event(event, context);
}

void
ws_context_start(bool runs_statements)
{
	uint64		classes = CLASS_BIT(PG_WAIT_LOCK) | CLASS_BIT(PG_WAIT_IPC) | CLASS_BIT(PG_WAIT_CLIENT);

	if (runs_statements)
	{
		waitscope_writer_set_context(ws_writer, client_context, NULL, classes, WAITSCOPE_CONTEXT_RUNS_STATEMENTS);
		return;
	}
	classes |= CLASS_BIT(PG_WAIT_ACTIVITY) | CLASS_BIT(PG_WAIT_EXTENSION) | CLASS_BIT(PG_WAIT_TIMEOUT);
	if (!ws_process_is_load())
	{
		classes = PG_UINT64_MAX;
		waitscope_segment_count_cpu(ws_segment, MyProcPid, false);
	}
	waitscope_writer_set_context(ws_writer, background_context, NULL, classes, 0);
}
