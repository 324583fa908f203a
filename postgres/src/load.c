/*
 * load.c
 *	  What is load: time that a client is waiting through, or work that a
 *	  background process really does.
 *
 * Every wait of a statement is load.  The table judges the waits of processes
 * that have no client's statement to run.  docs/load.md shows it, and
 * tests/test_load_rule.py holds the two and the server together.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "extension.h"

/* A worker that says it is idle for less than this is only between two pieces of work. */
#define IDLE_AFTER_MS 20

typedef enum Verdict
{
	UNJUDGED,					/* load, unless its class is Activity */
	LOAD,
	NO_LOAD,
	LOAD_IN_TRANSACTION,		/* outside one, it is a background worker's main loop */
} Verdict;

/* By name, in any case, since numbers and spellings differ between versions. */
static const struct
{
	const char *name;
	Verdict		verdict;
}			rules[] = {
	/* Waiting for something to do */
	{"ArchiverMain", NO_LOAD},
	{"AutovacuumMain", NO_LOAD},
	{"BgwriterHibernate", NO_LOAD},
	{"BgwriterMain", NO_LOAD},
	{"CheckpointerMain", NO_LOAD},
	{"CheckpointerShutdown", NO_LOAD},
	{"IoWorkerMain", NO_LOAD},
	{"LogicalApplyMain", NO_LOAD},
	{"LogicalLauncherMain", NO_LOAD},
	{"LogicalParallelApplyMain", NO_LOAD},
	{"PgStatMain", NO_LOAD},
	{"RecoveryWalStream", NO_LOAD},
	{"ReplicationSlotsyncMain", NO_LOAD},
	{"ReplicationSlotsyncShutdown", NO_LOAD},
	{"SysloggerMain", NO_LOAD},
	{"WalReceiverMain", NO_LOAD},
	{"WalSenderMain", NO_LOAD},
	{"WalSummarizerWal", NO_LOAD},
	{"WalWriterMain", NO_LOAD},
	{"ClientRead", NO_LOAD},
	{"LibpqwalreceiverConnect", NO_LOAD},
	{"WaitForStandbyConfirmation", NO_LOAD},
	{"WalSenderWaitForWal", NO_LOAD},
	{"WalReceiverUpstreamCatchup", NO_LOAD},
	{"WalReceiverWaitStart", NO_LOAD},

	/* Deliberate pauses */
	{"CheckpointWriteDelay", NO_LOAD},
	{"RecoveryApplyDelay", NO_LOAD},
	{"RecoveryPause", NO_LOAD},
	{"RecoveryRetrieveRetryInterval", NO_LOAD},
	{"VacuumDelay", NO_LOAD},
	{"WalSummarizerError", NO_LOAD},

	/* How extensions' workers wait for work, and for each other.  The first stands for its class. */
	{"Extension", LOAD_IN_TRANSACTION},
	{"BgworkerShutdown", LOAD_IN_TRANSACTION},
	{"MessageQueueReceive", LOAD_IN_TRANSACTION},

	/* Sleeps that a client has asked for, or that hold up work */
	{"BaseBackupThrottle", LOAD},
	{"PgSleep", LOAD},
	{"RegisterSyncRequest", LOAD},
	{"SpinDelay", LOAD},
	{"VacuumTruncate", LOAD},
};

/* The same by number.  No class that has rules lies beyond Timeout. */
static uint8 verdicts[(PG_WAIT_TIMEOUT >> 24) + 1][WS_MAX_BUILTIN_EVENTS];

static uint8 *
verdict_of(uint32 event)
{
	if (WS_CLASS_OF(event) == PG_WAIT_EXTENSION)
		event = PG_WAIT_EXTENSION;
	if (WS_CLASS_OF(event) < PG_WAIT_ACTIVITY || WS_CLASS_OF(event) > PG_WAIT_TIMEOUT ||
		event - WS_CLASS_OF(event) >= WS_MAX_BUILTIN_EVENTS)
		return NULL;
	return &verdicts[event >> 24][event - WS_CLASS_OF(event)];
}

static void
judge(uint32 event, const char *name)
{
	uint8	   *verdict = verdict_of(event);

	for (size_t i = 0; i < lengthof(rules) && verdict != NULL; i++)
		if (pg_strcasecmp(name, rules[i].name) == 0)
			*verdict = rules[i].verdict;
}

void
ws_load_init(void)
{
	ws_visit_builtin_events(judge);
}

/* The client's wait for the read already counts all of an I/O worker's time. */
bool
ws_process_is_load(void)
{
#if PG_VERSION_NUM >= 180000
	return MyBackendType != B_IO_WORKER;
#else
	return true;
#endif
}

/* For a background process's wait outside any statement.  Runs in a hook. */
bool
ws_wait_is_load(uint32 event)
{
	const uint8 *verdict = verdict_of(event);

	if (!ws_process_is_load())
		return false;
	switch (verdict != NULL ? *verdict : UNJUDGED)
	{
		case UNJUDGED:
			return WS_CLASS_OF(event) != PG_WAIT_ACTIVITY;
		case LOAD_IN_TRANSACTION:
			return MyBgworkerEntry == NULL || IsTransactionState();
		default:
			return *verdict == LOAD;
	}
}

/*
 * Some background workers sleep without reporting a wait, which would be
 * CPU*.  They do say that they are idle, but no hook hears that, so our own
 * worker looks.  One that reports its sleeps is as good as never found idle
 * outside them, and keeps all of its CPU*.
 */
static void
judge_worker(int pid, bool says_idle, TimestampTz since)
{
	volatile PGPROC *proc = ws_find_process(pid);

	if (!says_idle)
		waitscope_segment_count_cpu(ws_segment, pid, true);
	else if (proc != NULL && proc->wait_event_info == 0 &&
			 TimestampDifferenceExceeds(since, GetCurrentTimestamp(), IDLE_AFTER_MS))
		waitscope_segment_count_cpu(ws_segment, pid, false);
}

void
ws_judge_background_workers(void)
{
	ws_visit_background_workers(judge_worker);
}
