/*
 * init.c
 *	  Loading the extension.
 *
 * "postgres -C" comes through here too, so nothing is created yet.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "extension.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static bool is_preloaded = false;

void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;
	is_preloaded = true;
	ws_define_settings();

	if (!IsPostmasterEnvironment || IsBinaryUpgrade)
	{
		ws_reason = "the server is in single-user or binary-upgrade mode";
		return;
	}

	/* A statement that was prepared before capture came on needs its id too. */
	EnableQueryId();

	ws_source_init();
	ws_explain_init();
	ws_segment_init();
	ws_session_init();
	ws_statements_init();
	ws_worker_init();
}

void
ws_require_preloaded(void)
{
	if (!is_preloaded)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("waitscope must be loaded via \"shared_preload_libraries\""),
				 errhint("Add waitscope to \"shared_preload_libraries\" in postgresql.conf, and restart the server.")));
}

/* Raises an error unless a call to the library has worked. */
void
ws_check(waitscope_status status)
{
	int			code;

	switch (status)
	{
		case WAITSCOPE_OK:
			return;
		case WAITSCOPE_OUT_OF_MEMORY:
			code = ERRCODE_OUT_OF_MEMORY;
			break;
		case WAITSCOPE_FULL:
		case WAITSCOPE_NO_SPACE:
			code = ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
			break;
		case WAITSCOPE_BUSY:
			code = ERRCODE_OBJECT_IN_USE;
			break;
		default:
			code = ERRCODE_INTERNAL_ERROR;
			break;
	}
	ereport(ERROR, (errcode(code), errmsg("waitscope: %s", waitscope_last_error())));
}
