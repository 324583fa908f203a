/*
 * A second consumer of waits, with its own clock and counters.  Preload it.
 *
 * It chains on the wrappers' hooks, and on the server's own where it has
 * them.  The server's hooks are the truth that the wrappers are judged by.
 * The counters cover the whole cluster, and a process adds to them from its
 * first wrapped wait on.  All until a lock request is answered is one wait.
 */
#include "postgres.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <time.h>

#include "funcapi.h"
#include "port/atomics.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#include "waitscope.h"

PG_MODULE_MAGIC;

#define MAX_EVENTS 512

/* A wait that lasts this long has probably been in the kernel. */
#define SLOW_NS 20000

/* In the order of the function's columns. */
enum Counter
{
	CHAINED_CALLS,				/* waits that the wrappers' hooks reported */
	CALLS,						/* the server's waits in which they fired */
	NS,
	SILENT_CALLS,				/* the server's waits in which they did not */
	SILENT_NS,
	SILENT_SLOW_CALLS,
	COUNTERS
};

typedef struct Tally
{
	pg_atomic_uint32 event;		/* 0 while unused */
	pg_atomic_uint64 counters[COUNTERS];
} Tally;

typedef struct HookPair
{
	waitscope_hook begin;
	waitscope_hook end;
} HookPair;

static Tally *tallies;
static HookPair previous_chained;
static HookPair previous_core;

static bool wrapped;			/* the wrappers have fired in this process */
static bool fired;				/* and during the server's current wait */
static bool resumed;
static uint32 current_event;
static uint64 began_ns;
static uint64 last_end_hook_ns;
static uint64 current_request;	/* when the pending lock request was made, or 0 */

/* The last lock request that was counted, and how far its time was. */
static uint64 counted_request;
static uint32 counted_event;
static uint64 counted_until_ns;

PGDLLEXPORT void _PG_init(void);

static void
add(uint32 event, enum Counter counter, uint64 amount)
{
	for (int index = 0; index < MAX_EVENTS; index++)
	{
		uint32		found = pg_atomic_read_u32(&tallies[index].event);

		if ((found == 0 && pg_atomic_compare_exchange_u32(&tallies[index].event, &found, event)) ||
			found == event)
		{
			pg_atomic_fetch_add_u64(&tallies[index].counters[counter], amount);
			return;
		}
	}
	abort();
}

static uint64
now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64CONST(1000000000) + now.tv_nsec;
}

/*
 * On the server's hooks, the consumers before us would run outside the time
 * that we measure.  On the wrappers' they run inside it, so take them out.
 */
static void
chained_begin(uint32 event)
{
	uint64		entered_ns = now_ns();

	if (previous_chained.begin)
		previous_chained.begin(event);
	if (!fired)
		began_ns += now_ns() - entered_ns;
	wrapped = fired = true;
	resumed = waitscope_calls_resuming();
}

static void
chained_end(uint32 event)
{
	uint64		entered_ns = now_ns();

	if (previous_chained.end)
		previous_chained.end(event);
	if (!resumed)
		add(event, CHAINED_CALLS, 1);
	last_end_hook_ns = now_ns() - entered_ns;
}

static void
core_begin(uint32 event)
{
	if (previous_core.begin)
		previous_core.begin(event);
	fired = false;
	last_end_hook_ns = 0;
	current_event = event;
	current_request = MyProc != NULL && MyProc->waitStatus == PROC_WAIT_STATUS_WAITING ?
		pg_atomic_read_u64(&MyProc->waitStart) : 0;
	began_ns = now_ns();
}

static void
core_end(uint32 event)
{
	uint64		ended_ns = now_ns() - last_end_hook_ns;
	uint64		ns = ended_ns - began_ns;

	if (current_event != 0 && current_request != 0 && current_request == counted_request)
	{
		add(counted_event, NS, ended_ns - counted_until_ns);
		counted_until_ns = ended_ns;
	}
	else if (wrapped && current_event != 0)
	{
		counted_request = fired && (current_event & 0xFF000000) == PG_WAIT_LOCK ? current_request : 0;
		counted_event = current_event;
		counted_until_ns = ended_ns;
		add(current_event, fired ? CALLS : SILENT_CALLS, 1);
		add(current_event, fired ? NS : SILENT_NS, ns);
		if (!fired && ns >= SLOW_NS)
			add(current_event, SILENT_SLOW_CALLS, 1);
	}
	current_event = 0;
	if (previous_core.end)
		previous_core.end(event);
}

static HookPair
chain(waitscope_hook *begin, waitscope_hook *end, HookPair own)
{
	HookPair	previous = {*begin, *end};

	*begin = own.begin;
	*end = own.end;
	return previous;
}

void
_PG_init(void)
{
	waitscope_hook *begin = dlsym(RTLD_DEFAULT, "wait_event_begin_hook");
	waitscope_hook *end = dlsym(RTLD_DEFAULT, "wait_event_end_hook");

	tallies = mmap(NULL, MAX_EVENTS * sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (tallies == MAP_FAILED)
		elog(ERROR, "could not map the counters: %m");

	previous_chained = chain(&waitscope_begin_hook, &waitscope_end_hook, (HookPair) {chained_begin, chained_end});
	if (begin && end)
		previous_core = chain(begin, end, (HookPair) {core_begin, core_end});
}

/* Returns the counters of one event, or NULLs if that place is unused. */
PG_FUNCTION_INFO_V1(calls_witness_tally);
Datum
calls_witness_tally(PG_FUNCTION_ARGS)
{
	uint32		index = PG_GETARG_UINT32(0);
	uint32		event = index < MAX_EVENTS ? pg_atomic_read_u32(&tallies[index].event) : 0;
	Datum		values[2 + COUNTERS];
	bool		nulls[2 + COUNTERS] = {0};
	TupleDesc	columns;

	if (event == 0)
		PG_RETURN_NULL();
	values[0] = CStringGetTextDatum(pgstat_get_wait_event_type(event));
	values[1] = CStringGetTextDatum(pgstat_get_wait_event(event));
	for (int counter = 0; counter < COUNTERS; counter++)
		values[2 + counter] = Int64GetDatum(pg_atomic_read_u64(&tallies[index].counters[counter]));
	get_call_result_type(fcinfo, NULL, &columns);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}
