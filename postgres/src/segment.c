/*
 * segment.c
 *	  The segment's life, in the postmaster.
 *
 * It is made once the data directory is locked, is kept through crash
 * restarts, and is removed only after a clean shutdown.  Children inherit the
 * mapping.  Without a segment the server runs on, and collects nothing.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "catalog/pg_control.h"
#include "common/file_perm.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"

#include "extension.h"

/* Slots for orphans, beyond one and a baseline for each process. */
#define SPARE_SLOTS 1024

static shmem_startup_hook_type previous_shmem_startup = NULL;

/* The exit code is 0 after an immediate stop too, so ask the control file. */
static bool
was_shut_down_cleanly(void)
{
	ControlFileData control;
	int			fd = open("global/pg_control", O_RDONLY | O_CLOEXEC);
	bool		is_read;

	if (fd < 0)
		return false;
	is_read = read(fd, &control, sizeof(control)) == sizeof(control);
	close(fd);
	return is_read &&
		(control.state == DB_SHUTDOWNED || control.state == DB_SHUTDOWNED_IN_RECOVERY);
}

static void
postmaster_exit(int code, Datum arg)
{
	if (was_shut_down_cleanly() && waitscope_segment_remove(ws_segment) != WAITSCOPE_OK)
		ereport(LOG, (errmsg("waitscope: %s", waitscope_last_error())));
	waitscope_segment_close(ws_segment);
}

static void
log_notices(void)
{
	char		notice[4 * MAXPGPATH];

	for (size_t i = 0; waitscope_segment_notice(ws_segment, i, sizeof(notice), notice) == WAITSCOPE_OK; i++)
		ereport(LOG, (errmsg("waitscope: %s", notice)));
}

static void
create_segment(void)
{
	waitscope_segment_config config = {
		.size = sizeof(config),
		.directory = ws_directory,
		.data_directory = DataDir,
		.max_bytes = ws_max_memory_kb < 0 ? 0 : (uint64) ws_max_memory_kb * 1024,
		.ring_bytes = (uint64) ws_ring_kb * 1024,
		.max_sessions = 2 * (MaxBackends + NUM_AUXILIARY_PROCS) + SPARE_SLOTS,
		.max_processes = MaxBackends + NUM_AUXILIARY_PROCS,
		.max_queries = ws_max_queries,
		.history_seconds = ws_history_seconds,
	};

	if (pg_file_create_mode == PG_FILE_MODE_GROUP)
		config.flags |= WAITSCOPE_SEGMENT_GROUP_READABLE;
	if (ws_monotonic_clock)
		config.flags |= WAITSCOPE_SEGMENT_MONOTONIC_CLOCK;
	if (ws_history_seconds == 0)
		config.flags |= WAITSCOPE_SEGMENT_NO_HISTORY;

	if (waitscope_segment_create(&config, &ws_segment) != WAITSCOPE_OK)
	{
		ws_refuse(psprintf("%s (see waitscope.directory)", waitscope_last_error()));
		return;
	}
	on_proc_exit(postmaster_exit, 0);
	log_notices();

	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_SOURCE, 0, ws_source_name);
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_SERVER_VERSION, 0, PG_VERSION);
	if (ws_reason != NULL)
		waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_REASON, 0, ws_reason);
	else
		waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_MONITOR, 0, ws_worker_has_slot ? "on" : "off");
	ws_publish_query_ids();
	ws_publish_builtin_names();
	ws_log_new_warnings();
}

/* Runs at the start, and again at each crash restart. */
static void
shmem_startup(void)
{
	static bool has_started = false;

	if (previous_shmem_startup)
		previous_shmem_startup();

	if (has_started)
	{
		if (ws_segment != NULL)
			waitscope_segment_begin_epoch(ws_segment);
		return;
	}
	has_started = true;

	create_segment();
	if (ws_reason != NULL)
		ereport(LOG, (errmsg("waitscope is not collecting: %s", ws_reason)));
}

void
ws_segment_init(void)
{
	previous_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = shmem_startup;
}
