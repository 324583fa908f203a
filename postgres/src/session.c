/*
 * session.c
 *	  This process's session: attaching and leaving.
 *
 * A process may attach once it is "ready": it has forgotten the postmaster's
 * exit callbacks and, if it has a client, has authenticated it.  Others are
 * ready when they delete PostmasterContext, even those that run no extension
 * hook, or else at their first commit.  Attaching raises no error, so from
 * then on the assign hook can do it, and it makes no wait of its own.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "libpq/auth.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/pg_shmem.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "extension.h"

/* A process that could not attach tries again after this long. */
#define RETRY_AFTER_MS 5000

static ClientAuthentication_hook_type previous_authentication = NULL;

static bool is_ready = false;
static bool has_left = false;
static bool is_client_at_stats = false;
static bool counts_kernel_time = false;
static TimestampTz refused_at = 0;

static bool
runs_statements(void)
{
	return MyBackendType == B_BACKEND;
}

/* The library calls this, also from a hook when another session has this one traced. */
static void
follow_level(uint32 level, void *arg)
{
	ws_level = level;
	is_client_at_stats = level == WAITSCOPE_LEVEL_STATS && runs_statements();
}

static void
detach(void)
{
	if (ws_writer == NULL)
		return;
	if (ws_source_is_calls)
		waitscope_calls_end_wait();
	waitscope_execution_end(ws_writer, WAITSCOPE_OUTCOME_ERROR);
	if (ws_names_wanted)
		ws_publish_tranche_names();
	ws_slow_log_write();
	ws_statement = &ws_no_statement;
	waitscope_writer_close(ws_writer);
	ws_writer = NULL;
	if (counts_kernel_time)
		ReleaseExternalFD();
	counts_kernel_time = false;
	follow_level(WAITSCOPE_LEVEL_OFF, NULL);
}

static void
leave(int code, Datum arg)
{
	detach();
	has_left = true;
}

void
ws_session_keep_slow(int milliseconds)
{
	if (ws_writer != NULL)
		waitscope_execution_keep_slow(ws_writer, (int64) milliseconds * 1000000);
}

static bool
attach(void)
{
	waitscope_identity identity;

	if (!ws_source_start())
		return false;
	ws_identity_look_up_client();
	identity = ws_identity();
	if (waitscope_writer_open(ws_segment, &identity, &ws_writer) != WAITSCOPE_OK)
	{
		refused_at = GetCurrentTimestamp();
		return false;
	}
	refused_at = 0;
	on_proc_exit(leave, 0);
	waitscope_writer_set_level_callback(ws_writer, follow_level, NULL);
	ws_context_start(runs_statements());
	ws_slow_log_set_threshold(ws_log_min_duration);
	ws_session_keep_slow(ws_keep_slow);
	counts_kernel_time = ws_process_is_load() && AcquireExternalFD();
	if (counts_kernel_time)
		waitscope_writer_count_kernel_time(ws_writer);
	waitscope_hooks_set_writer(ws_writer);
	waitscope_writer_statement(ws_writer, &ws_statement);
	return true;
}

/* Called each time that capture comes on, but not before a client has connected. */
static void
start_following(void)
{
	if (runs_statements())
		ws_messages_start();
	else
		ws_jobs_start();

	/*
	 * A parallel worker resets its settings and takes its leader's just before
	 * it starts work.  Any earlier value came from connecting.
	 */
	if (IsParallelWorker() && IsNormalProcessingMode() && MyProc->lockGroupLeader != NULL)
		waitscope_execution_follow(ws_writer, MyProc->lockGroupLeader->pid, 0, MyDatabaseId, ws_session_role());
	ws_identity_refresh();
}

/* Raises no error: losses are counted in the segment, and the process goes on. */
void
ws_session_set_capture(int level)
{
	bool		was_off = ws_level == WAITSCOPE_LEVEL_OFF;

	if (!is_ready || has_left)
		return;
	if (ws_writer == NULL && (level == WAITSCOPE_LEVEL_OFF || proc_exit_inprogress || !attach()))
	{
		ws_note_capture(level, false);
		return;
	}

	/* The same level again is another try for a ring that was refused. */
	ws_note_capture(level, waitscope_writer_set_level(ws_writer, level) == WAITSCOPE_OK);
	if (level != WAITSCOPE_LEVEL_OFF && was_off && !ws_is_connecting)
		start_following();
}

/* Whether the client has sent a level of its own.  If in doubt, it has. */
static pg_noinline bool
asks_for_level(const Port *port)
{
	ListCell   *cell;

	foreach(cell, port->guc_options)
		if (pg_strcasecmp(lfirst(cell), "waitscope.capture") == 0)
			return true;
	return port->cmdline_options != NULL && strcasestr(port->cmdline_options, "waitscope.capture") != NULL;
}

/*
 * The rest of connecting takes locks, and in a pile-up that is where clients
 * wait.  So they start at the server's level, and the assign hook follows with
 * their role's and database's.
 */
static void
authenticated(Port *port, int status)
{
	if (previous_authentication)
		previous_authentication(port, status);
	if (status != STATUS_OK || ws_segment == NULL)
		return;
	is_ready = ws_is_connecting = true;
	if (ws_capture != WAITSCOPE_LEVEL_OFF && !asks_for_level(port))
		ws_session_set_capture(ws_capture);
}

static void
become_ready(void *arg)
{
	/* The logger has let go of shared memory, and outlives crash restarts. */
	if (!IsUnderPostmaster || UsedShmemSegAddr == NULL || ws_segment == NULL || ws_is_naming_process())
		return;
	/* Calling into the library costs a new process several page faults, so only the first clients do. */
	if (MyProcPort != NULL && MyProc != NULL && ws_publish_role())
		waitscope_segment_mark_served(ws_segment);
	is_ready = true;
	ws_is_connecting = false;
	if (ws_writer == NULL)
	{
		/* A client that was refused a moment ago is not counted again. */
		if (refused_at == 0)
			ws_session_set_capture(ws_capture);
	}
	else if (ws_level == WAITSCOPE_LEVEL_OFF)
		detach();				/* its own settings say off, so it keeps no slot */
	else
	{
		/* What connecting took is no statement's. */
		if (counts_kernel_time)
			waitscope_writer_count_kernel_time(ws_writer);
		start_following();
	}
}

static pg_noinline void
background_transaction_event(XactEvent event)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			/* From 17 on, a worker attaches before it knows that it is one. */
			ws_jobs_start();
			ws_identity_look_up_names();
			if (ws_names_wanted)
				ws_publish_custom_names();
			break;
		case XACT_EVENT_PARALLEL_COMMIT:
			waitscope_execution_complete(ws_writer, WAITSCOPE_OUTCOME_OK);
			break;
		default:
			break;
	}
	ws_jobs_transaction_event(event);
}

static void follow_transaction(XactEvent event);

static pg_noinline void
try_to_attach(void)
{
	/* The slot sync worker keeps PostmasterContext, and before 17 so does autovacuum. */
	if (!is_ready && MyProcPort == NULL)
		become_ready(NULL);
	if (refused_at != 0 &&
		TimestampDifferenceExceeds(refused_at, GetCurrentTransactionStartTimestamp(), RETRY_AFTER_MS))
		ws_session_set_capture(ws_capture);
	if (ws_level != WAITSCOPE_LEVEL_OFF)
		follow_transaction(XACT_EVENT_PRE_COMMIT);
}

static pg_noinline void
follow_transaction(XactEvent event)
{
	if (ws_level == WAITSCOPE_LEVEL_OFF)
	{
		if (event == XACT_EVENT_PRE_COMMIT && (!is_ready || refused_at != 0))
			try_to_attach();
		return;
	}
	/* An error raised by a signal handler may have left a wrapper for good. */
	if (event == XACT_EVENT_ABORT && ws_source_is_calls)
		waitscope_calls_end_wait();
	if (runs_statements())
		ws_client_transaction_event(event);
	else
		background_transaction_event(event);
}

/* A client's commits matter only to its trace, unless they come late. */
static void
transaction_event(XactEvent event, void *arg)
{
	/* These come when a transaction is over, and is about to give up its locks. */
	if (event <= XACT_EVENT_PREPARE)
		*ws_statement->transaction = 0;
	if (!is_client_at_stats || event == XACT_EVENT_ABORT || ws_statement->phase == WAITSCOPE_PHASE_UNCOMMITTED)
		follow_transaction(event);
}

void
ws_session_init(void)
{
	static MemoryContextCallback on_ready = {.func = become_ready};

	MemoryContextRegisterResetCallback(PostmasterContext, &on_ready);
	previous_authentication = ClientAuthentication_hook;
	ClientAuthentication_hook = authenticated;
	RegisterXactCallback(transaction_event, NULL);
}
