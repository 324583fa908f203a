/*
 * worker.c
 *	  The background worker, which drives the library's monitor.
 *
 * It connects to no database, so it takes no connection slot, runs during
 * recovery, and is never waited for by a signal barrier.  The library saves
 * history from a thread of its own, so the worker never waits for the disk.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker_internals.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "extension.h"

#define NANOSECONDS_PER_MS	INT64CONST(1000000)
#define SLOW_CHORES_MS		1000

bool		ws_worker_has_slot = false;

PGDLLEXPORT void waitscope_worker_main(Datum arg);

static void
apply_settings(waitscope_monitor *monitor)
{
	waitscope_history_config config = {
		.size = sizeof(config),
		.directory = ws_history_directory,
		.retention_seconds = ws_retention_seconds,
		.max_bytes = (uint64) ws_max_disk_mb * 1024 * 1024,
	};

	ws_publish_query_ids();
	if (waitscope_monitor_keep_history(monitor, &config) != WAITSCOPE_OK)
		ereport(LOG, (errmsg("waitscope could not keep history on disk: %s", waitscope_last_error())));
}

/* Returns how many milliseconds to sleep. */
static long
do_chores(waitscope_monitor *monitor)
{
	static TimestampTz done_at = 0;
	TimestampTz now = GetCurrentTimestamp();
	uint64_t	sleep_ns;

	ws_check(waitscope_monitor_tick(monitor, ws_blockers_after * NANOSECONDS_PER_MS, &sleep_ns));
	ws_name_relations(monitor);

	if (now < done_at || TimestampDifferenceExceeds(done_at, now, SLOW_CHORES_MS))
	{
		done_at = now;
		ws_publish_custom_names();
		ws_judge_background_workers();
		ws_log_new_warnings();
	}
	return sleep_ns / NANOSECONDS_PER_MS + 1;
}

void
waitscope_worker_main(Datum arg)
{
	waitscope_monitor *monitor;

	/* Status 0 means not to be restarted. */
	if (ws_reason != NULL)
		proc_exit(0);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	ws_check(waitscope_monitor_open(ws_segment, &monitor));
	ws_blockers_start(monitor);
	ws_note_earlier_tranches();
	MemoryContextSwitchTo(AllocSetContextCreate(TopMemoryContext, "waitscope worker", ALLOCSET_DEFAULT_SIZES));
	apply_settings(monitor);

	while (!ShutdownRequestPending)
	{
		long		sleep_ms;

		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
			apply_settings(monitor);
		}
		sleep_ms = do_chores(monitor);
		MemoryContextReset(CurrentMemoryContext);
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, sleep_ms, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
	waitscope_monitor_close(monitor);
	proc_exit(1);
}

void
ws_worker_init(void)
{
	BackgroundWorker worker = {
		.bgw_name = "waitscope worker",
		.bgw_type = "waitscope worker",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_PostmasterStart,
		.bgw_restart_time = 1,
		.bgw_library_name = "waitscope",
		.bgw_function_name = "waitscope_worker_main",
	};
	const void *newest = BackgroundWorkerList.head.next;

	/* With no slot free, this only logs. */
	RegisterBackgroundWorker(&worker);
	ws_worker_has_slot = BackgroundWorkerList.head.next != newest;
}
