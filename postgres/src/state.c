/*
 * state.c
 *	  What this process has of the library, and why it may have nothing.
 *
 * Every other file may use this one, which uses none of them.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "extension.h"

waitscope_segment *ws_segment = NULL;
const char *ws_reason = NULL;
const char *ws_source_name = "none";
waitscope_writer *ws_writer = NULL;
int			ws_level = WAITSCOPE_LEVEL_OFF;
waitscope_statement ws_no_statement = {.phase = WAITSCOPE_PHASE_OFF,.transaction = &ws_no_statement.reserved};
waitscope_statement *ws_statement = &ws_no_statement;

/* Gives up on collecting.  The postmaster logs why when it has started. */
void
ws_refuse(const char *reason)
{
	if (ws_reason == NULL)
		ws_reason = MemoryContextStrdup(TopMemoryContext, reason);
	ws_source_name = "none";
}

/* The SQLSTATE for a failure of the library. */
int
ws_error_code(waitscope_status status)
{
	switch (status)
	{
		case WAITSCOPE_OUT_OF_MEMORY:
			return ERRCODE_OUT_OF_MEMORY;
		case WAITSCOPE_FULL:
		case WAITSCOPE_NO_SPACE:
			return ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
		case WAITSCOPE_BUSY:
			return ERRCODE_OBJECT_IN_USE;
		default:
			return ERRCODE_INTERNAL_ERROR;
	}
}

/* Raises an error unless a call to the library has worked. */
void
ws_check(waitscope_status status)
{
	if (status != WAITSCOPE_OK)
		ereport(ERROR, (errcode(ws_error_code(status)), errmsg("waitscope: %s", waitscope_last_error())));
}
