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

static void
assign_capture(int level, void *extra)
{
	ws_session_set_capture(level);
	ws_warn_after_setting(level);
}

static void
assign_query_text(bool keep, void *extra)
{
	ws_identity_set_query_text(keep);
}

static void
assign_log_min_duration(int milliseconds, void *extra)
{
	ws_slow_log_set_threshold(milliseconds);
}

static void
assign_keep_slow(int milliseconds, void *extra)
{
	ws_session_keep_slow(milliseconds);
}

void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;
	is_preloaded = true;
	ws_define_settings((WsAssignHooks) {assign_capture, assign_query_text, assign_log_min_duration, assign_keep_slow});

	if (!IsPostmasterEnvironment || IsBinaryUpgrade)
	{
		ws_reason = "the server is in single-user or binary-upgrade mode";
		return;
	}

	/* A statement that was prepared before capture came on needs its id too. */
	EnableQueryId();

	ws_source_init();
	ws_load_init();
	ws_explain_init();
	ws_segment_init();
	ws_processes_init();
	ws_warnings_init();
	ws_session_init();
	ws_transactions_init();
	ws_relations_init();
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
