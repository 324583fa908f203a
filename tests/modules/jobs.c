/*
 * Background workers that behave as job schedulers' do.
 */
#include "postgres.h"

#include <poll.h>

#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

PG_MODULE_MAGIC;

PGDLLEXPORT void jobs_launcher_main(Datum arg);
PGDLLEXPORT void jobs_job_main(Datum arg);

static void
connect_worker(void)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection("postgres", NULL, 0);
}

/* Sleeps without reporting a wait.  It says that it is idle, and each SIGHUP changes its mind. */
void
jobs_launcher_main(Datum arg)
{
	connect_worker();
	for (bool is_idle = true;; is_idle = !is_idle)
	{
		ConfigReloadPending = false;
		pgstat_report_activity(is_idle ? STATE_IDLE : STATE_RUNNING, NULL);
		while (!ConfigReloadPending)
		{
			poll(NULL, 0, 100);
			CHECK_FOR_INTERRUPTS();
		}
	}
}

/* Runs its SQL in one transaction. */
void
jobs_job_main(Datum arg)
{
	connect_worker();
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	SPI_connect();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, MyBgworkerEntry->bgw_extra);
	SPI_execute(MyBgworkerEntry->bgw_extra, false, 0);
	SPI_finish();
	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_activity(STATE_IDLE, NULL);
}

static Datum
start(const char *function, const bytea *type, const char *sql)
{
	BackgroundWorkerHandle *handle;
	pid_t		pid = 0;
	BackgroundWorker worker = {
		.bgw_name = "job's name",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "jobs",
		.bgw_notify_pid = MyProcPid,
	};

	memcpy(worker.bgw_type, VARDATA_ANY(type), Min(VARSIZE_ANY_EXHDR(type), BGW_MAXLEN - 1));
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	if (strlcpy(worker.bgw_extra, sql, BGW_EXTRALEN) >= BGW_EXTRALEN)
		elog(ERROR, "the job's SQL is too long");
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		elog(ERROR, "no free background worker slot");
	WaitForBackgroundWorkerStartup(handle, &pid);
	PG_RETURN_INT32(pid);
}

PG_FUNCTION_INFO_V1(start_launcher);
Datum
start_launcher(PG_FUNCTION_ARGS)
{
	return start("jobs_launcher_main", PG_GETARG_BYTEA_PP(0), "");
}

PG_FUNCTION_INFO_V1(start_job);
Datum
start_job(PG_FUNCTION_ARGS)
{
	return start("jobs_job_main", PG_GETARG_BYTEA_PP(1), text_to_cstring(PG_GETARG_TEXT_PP(0)));
}

PG_FUNCTION_INFO_V1(event_name);
Datum
event_name(PG_FUNCTION_ARGS)
{
	const char *name = pgstat_get_wait_event(PG_GETARG_UINT32(0));

	if (strcmp(name, "unknown wait event") == 0)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(name));
}
