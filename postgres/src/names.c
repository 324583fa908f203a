/*
 * names.c
 *	  Publishing the server's names for events and locks.
 *
 * The postmaster publishes the built-in ones.  Tranches are known process by
 * process, and looking up a custom event takes a lock, so those are published
 * later, at safe points, by whoever knows them.
 */
#include "postgres.h"

#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "extension.h"

#define BUFFER_PIN_CLASS	0x04000000U
#define EVENT_ID(event)		((event) & 0xFFFFU)

bool		ws_names_wanted = false;

/* Tranches are numbered in order, so all below one that exists do too.  No other is asked about. */
static uint32 tranche_limit = LWTRANCHE_FIRST_USER_DEFINED;
static uint8 published_tranches[(PG_UINT16_MAX + 1) / 8];

/* How to read each type of lock's tag.  {r} is a relation in the second field. */
static const char *const lock_formats[LOCKTAG_LAST_TYPE + 1] = {
	[LOCKTAG_RELATION] = "relation {r} of database {0}",
	[LOCKTAG_RELATION_EXTEND] = "extension of relation {r} of database {0}",
	[LOCKTAG_DATABASE_FROZEN_IDS] = "frozen ids of database {0}",
	[LOCKTAG_PAGE] = "page {2} of relation {r} of database {0}",
	[LOCKTAG_TUPLE] = "tuple ({2},{3}) of relation {r} of database {0}",
	[LOCKTAG_TRANSACTION] = "transaction {0}",
	[LOCKTAG_VIRTUALTRANSACTION] = "virtual transaction {0}/{1}",
	[LOCKTAG_SPECULATIVE_TOKEN] = "speculative token {1} of transaction {0}",
	[LOCKTAG_OBJECT] = "object {2} of class {1} of database {0}",
	[LOCKTAG_USERLOCK] = "user lock [{0},{1},{2}]",
	[LOCKTAG_ADVISORY] = "advisory lock [{0},{1},{2},{3}]",
#if PG_VERSION_NUM >= 160000
	[LOCKTAG_APPLY_TRANSACTION] = "remote transaction {2} of subscription {1} of database {0}",
#endif
};

static bool
is_tranche(uint32 event)
{
	return WS_CLASS_OF(event) == PG_WAIT_LWLOCK && EVENT_ID(event) >= LWTRANCHE_FIRST_USER_DEFINED;
}

#if PG_VERSION_NUM >= 170000

/* This process's copy of the custom events' names, by id. */
static char *custom_names[WS_MAX_BUILTIN_EVENTS];

static bool
is_custom(uint32 event)
{
	return event != PG_WAIT_EXTENSION &&
		(WS_CLASS_OF(event) == PG_WAIT_EXTENSION || WS_CLASS_OF(event) == PG_WAIT_INJECTIONPOINT);
}

static const char *
custom_name(uint32 event)
{
	return EVENT_ID(event) < lengthof(custom_names) ? custom_names[EVENT_ID(event)] : NULL;
}

/*
 * Asking for the name of an id that nobody has taken is an error, so go the
 * other way: registering a name that exists returns its id.
 */
static void
publish_custom_class(uint32 class, uint32 (*event_of) (const char *name))
{
	int			count;
	char	  **names = GetWaitEventCustomNames(class, &count);

	for (int i = 0; i < count; i++)
	{
		uint32		event = event_of(names[i]);

		if (custom_name(event) == NULL && EVENT_ID(event) < lengthof(custom_names) &&
			waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_CUSTOM_EVENT, event, names[i]) != WAITSCOPE_BUSY)
			custom_names[EVENT_ID(event)] = MemoryContextStrdup(TopMemoryContext, names[i]);
		pfree(names[i]);
	}
	pfree(names);
}

#else
#define is_custom(event) false
#define custom_name(event) ((const char *) NULL)
#endif

/* Event 0 stands for those that a session had no room to tell apart. */
const char *
ws_event_type(uint32 event)
{
	return event == 0 ? "Overflow" : pgstat_get_wait_event_type(event);
}

/* Takes no lock and raises no error. */
const char *
ws_event_name(uint32 event)
{
	const char *name;

	if (event == 0)
		return "Overflow";
	if (event == WAITSCOPE_EVENT_SEGMENT_LOCK)
		return "WaitscopeLock";
	name = is_custom(event) ? custom_name(event) : pgstat_get_wait_event(event);
	return name != NULL ? name : "Extension";
}

void
ws_visit_builtin_events(void (*visit) (uint32 event, const char *name))
{
	static const struct
	{
		uint32		class;
		uint32		count;
	}			classes[] = {
		{PG_WAIT_LWLOCK, LWTRANCHE_FIRST_USER_DEFINED},
		{PG_WAIT_LOCK, LOCKTAG_LAST_TYPE + 1},
		{BUFFER_PIN_CLASS, 1},
		{PG_WAIT_ACTIVITY, WS_MAX_BUILTIN_EVENTS},
		{PG_WAIT_CLIENT, WS_MAX_BUILTIN_EVENTS},
		{PG_WAIT_EXTENSION, 1},
		{PG_WAIT_IPC, WS_MAX_BUILTIN_EVENTS},
		{PG_WAIT_TIMEOUT, WS_MAX_BUILTIN_EVENTS},
		{PG_WAIT_IO, WS_MAX_BUILTIN_EVENTS},
	};

	for (size_t i = 0; i < lengthof(classes); i++)
		for (uint32 event = classes[i].class; event < classes[i].class + classes[i].count; event++)
		{
			const char *name = pgstat_get_wait_event(event);

			/* The numbers have gaps. */
			if (name != NULL && name[0] != '<' && strcmp(name, "unknown wait event") != 0)
				visit(event, name);
		}
}

static void
publish_builtin_event(uint32 event, const char *name)
{
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_CLASS, event >> 24, pgstat_get_wait_event_type(event));
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_EVENT, event, name);
}

static void
publish_subject(int subject_type, LockTagType lock_type, const char *format)
{
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_SUBJECT, subject_type, LockTagTypeNames[lock_type]);
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_SUBJECT_FORMAT, subject_type, format);
}

void
ws_publish_builtin_names(void)
{
	ws_visit_builtin_events(publish_builtin_event);
	publish_builtin_event(WAITSCOPE_EVENT_SEGMENT_LOCK, ws_event_name(WAITSCOPE_EVENT_SEGMENT_LOCK));
#if PG_VERSION_NUM >= 170000
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_CLASS, PG_WAIT_INJECTIONPOINT >> 24,
							   pgstat_get_wait_event_type(PG_WAIT_INJECTIONPOINT));
#endif
	/* What pg_stat_activity shows for those that have no name. */
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_UNNAMED_EVENT, PG_WAIT_LWLOCK >> 24, "extension");
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_UNNAMED_EVENT, PG_WAIT_EXTENSION >> 24, "Extension");

	for (int type = 0; type <= LOCKTAG_LAST_TYPE; type++)
		publish_subject(WS_SUBJECT_OF(type), type, lock_formats[type]);
	publish_subject(WS_SUBJECT_TRANSACTION_FOR_ROW, LOCKTAG_TRANSACTION,
					"transaction {0} for tuple ({2},{3}) of relation {r}");
	publish_subject(WS_SUBJECT_TRANSACTION_FOR_KEY, LOCKTAG_TRANSACTION, "transaction {0} for a key in relation {r}");
	for (LOCKMODE mode = AccessShareLock; mode <= AccessExclusiveLock; mode++)
		waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_MODE, mode, GetLockmodeName(DEFAULT_LOCKMETHOD, mode));
}

const char *
ws_query_ids(void)
{
	return IsQueryIdEnabled() ? "on" : "off";
}

void
ws_publish_query_ids(void)
{
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_QUERY_IDS, 0, ws_query_ids());
}

static bool
is_tranche_published(uint32 id)
{
	return (published_tranches[id / 8] >> (id % 8)) & 1;
}

/* Remembers that an event may need a name.  Runs in a hook. */
void
ws_note_event(uint32 event)
{
	if (is_tranche(event) && !is_tranche_published(EVENT_ID(event)))
	{
		tranche_limit = Max(tranche_limit, EVENT_ID(event) + 1);
		ws_names_wanted = true;
	}
	else if (is_custom(event) && custom_name(event) == NULL)
		ws_names_wanted = true;
}

/* For the worker, which names the tranches that were made at the start, whoever waits for them. */
void
ws_note_earlier_tranches(void)
{
	uint32		next = LWLockNewTrancheId();

	tranche_limit = Min(next, PG_UINT16_MAX + 1);
}

/* Needs nothing of the server's shared memory, so it is safe at exit. */
void
ws_publish_tranche_names(void)
{
	for (uint32 id = LWTRANCHE_FIRST_USER_DEFINED; id < tranche_limit; id++)
	{
		const char *name;

		if (is_tranche_published(id))
			continue;
		name = GetLWLockIdentifier(PG_WAIT_LWLOCK, id);
		if (strcmp(name, "extension") != 0 &&
			waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_CUSTOM_EVENT, PG_WAIT_LWLOCK | id, name) != WAITSCOPE_BUSY)
			published_tranches[id / 8] |= 1 << (id % 8);
	}
}

/* Publishes every custom name that this process can find. */
void
ws_publish_custom_names(void)
{
	ws_names_wanted = false;
	ws_publish_tranche_names();
#if PG_VERSION_NUM >= 170000
	publish_custom_class(PG_WAIT_EXTENSION, WaitEventExtensionNew);
	publish_custom_class(PG_WAIT_INJECTIONPOINT, WaitEventInjectionPointNew);
#endif
}
