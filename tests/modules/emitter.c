/*
 * Makes an exact number of waits, which either source sees.
 *
 * Each wait is reported as a server with the hooks would report it, around
 * one libc call that the server's own executable makes.  When this module is
 * preloaded, it is also a second consumer of the hooks.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "common/file_utils.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "port/pg_iovec.h"
#include "postmaster/bgworker.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "waitscope.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);
PGDLLEXPORT void emitter_worker_main(Datum arg);

/* NULL on a stock server. */
static waitscope_hook *core_begin;
static waitscope_hook *core_end;
static int *core_depth;

/* The second consumer, which counts one event in this process. */
static waitscope_hook previous_begin;
static waitscope_hook previous_end;
static uint32 watched_event;
static uint32 nested_event;		/* waited for inside each of its hooks, or 0 */
static bool is_in_watched_wait;
static int64 watched_calls;

typedef struct Job
{
	uint32		event;
	int32		count;
	bool		connects;
} Job;

static void
call_core_hook(const waitscope_hook *hook, uint32 event)
{
	if (hook == NULL || *hook == NULL || *core_depth != 0)
		return;
	*core_depth = 1;
	(*hook) (event);
	*core_depth = 0;
}

static void
start_wait(uint32 event)
{
	pgstat_report_wait_start(event);
	call_core_hook(core_begin, event);
}

static void
end_wait(void)
{
	call_core_hook(core_end, *my_wait_event_info);
	pgstat_report_wait_end();
}

static void
make_one_call(long microseconds)
{
	struct iovec part = {.iov_base = "", .iov_len = 1};

	if (microseconds > 0)
		pg_usleep(microseconds);
	else
		(void) pg_pwritev_with_retry(-1, &part, 1, 0);	/* fails at once */
}

static void
wait_once(uint32 event, long microseconds)
{
	start_wait(event);
	make_one_call(microseconds);
	end_wait();
}

static void
consumer_begin(uint32 event)
{
	if (previous_begin)
		previous_begin(event);
	is_in_watched_wait = event == watched_event;
	if (is_in_watched_wait && nested_event != 0)
		wait_once(nested_event, 0);
}

static void
consumer_end(uint32 event)
{
	if (is_in_watched_wait && nested_event != 0)
		wait_once(nested_event, 0);
	watched_calls += is_in_watched_wait;
	is_in_watched_wait = false;
	if (previous_end)
		previous_end(event);
}

void
_PG_init(void)
{
	core_begin = dlsym(RTLD_DEFAULT, "wait_event_begin_hook");
	core_end = dlsym(RTLD_DEFAULT, "wait_event_end_hook");
	core_depth = dlsym(RTLD_DEFAULT, "wait_event_hook_depth");

	if (process_shared_preload_libraries_in_progress)
	{
		waitscope_hook *begin = core_begin ? core_begin : &waitscope_begin_hook;
		waitscope_hook *end = core_end ? core_end : &waitscope_end_hook;

		previous_begin = *begin;
		previous_end = *end;
		*begin = consumer_begin;
		*end = consumer_end;
	}
}

PG_FUNCTION_INFO_V1(emit);
Datum
emit(PG_FUNCTION_ARGS)
{
	for (int32 i = 0; i < PG_GETARG_INT32(1); i++)
	{
		CHECK_FOR_INTERRUPTS();
		wait_once(PG_GETARG_UINT32(0), PG_GETARG_INT32(2));
	}
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(emit_and_fail);
Datum
emit_and_fail(PG_FUNCTION_ARGS)
{
	start_wait(PG_GETARG_UINT32(0));
	make_one_call(0);
	elog(ERROR, "failing in mid-wait");
}

PG_FUNCTION_INFO_V1(emit_end_only);
Datum
emit_end_only(PG_FUNCTION_ARGS)
{
	end_wait();
	if (waitscope_end_hook)
		waitscope_end_hook(0);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(emitter_watch);
Datum
emitter_watch(PG_FUNCTION_ARGS)
{
	watched_event = PG_GETARG_UINT32(0);
	nested_event = PG_GETARG_UINT32(1);
	watched_calls = 0;
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(emitter_watched_calls);
Datum
emitter_watched_calls(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(watched_calls);
}

PG_FUNCTION_INFO_V1(emitter_report);
Datum
emitter_report(PG_FUNCTION_ARGS)
{
	pgstat_report_wait_start(PG_GETARG_UINT32(0));
	PG_RETURN_INT32(MyProcPid);
}

PG_FUNCTION_INFO_V1(emitter_tranche);
Datum
emitter_tranche(PG_FUNCTION_ARGS)
{
	int			id = LWLockNewTrancheId();

	LWLockRegisterTranche(id, MemoryContextStrdup(TopMemoryContext, text_to_cstring(PG_GETARG_TEXT_PP(0))));
	PG_RETURN_UINT32(PG_WAIT_LWLOCK | id);
}

PG_FUNCTION_INFO_V1(emitter_custom_event);
Datum
emitter_custom_event(PG_FUNCTION_ARGS)
{
#if PG_VERSION_NUM >= 170000
	PG_RETURN_UINT32(WaitEventExtensionNew(text_to_cstring(PG_GETARG_TEXT_PP(0))));
#else
	elog(ERROR, "custom wait events need PostgreSQL 17");
#endif
}

void
emitter_worker_main(Datum arg)
{
	Job			job;

	memcpy(&job, MyBgworkerEntry->bgw_extra, sizeof(job));
	BackgroundWorkerUnblockSignals();
	if (job.connects)
		BackgroundWorkerInitializeConnection("postgres", NULL, 0);
	for (int32 i = 0; i < job.count; i++)
		wait_once(job.event, 0);
	proc_exit(0);
}

PG_FUNCTION_INFO_V1(emit_in_worker);
Datum
emit_in_worker(PG_FUNCTION_ARGS)
{
	Job			job = {PG_GETARG_UINT32(0), PG_GETARG_INT32(1), PG_GETARG_BOOL(2)};
	BackgroundWorkerHandle *handle;
	BackgroundWorker worker = {
		.bgw_name = "emitter",
		.bgw_type = "emitter",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | (job.connects ? BGWORKER_BACKEND_DATABASE_CONNECTION : 0),
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "emitter",
		.bgw_function_name = "emitter_worker_main",
		.bgw_notify_pid = MyProcPid,
	};

	memcpy(worker.bgw_extra, &job, sizeof(job));
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		elog(ERROR, "no free background worker slot");
	WaitForBackgroundWorkerShutdown(handle);
	PG_RETURN_VOID();
}
