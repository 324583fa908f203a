/*
 * extension.h
 *	  What the files of the extension share.
 *
 * The library never calls back into code that can raise an error, so no
 * ereport() unwinds through it.
 */
#ifndef WAITSCOPE_EXTENSION_H
#define WAITSCOPE_EXTENSION_H

#include "access/xact.h"
#include "datatype/timestamp.h"
#include "libpq/pqcomm.h"
#if PG_VERSION_NUM >= 160000
#include "nodes/queryjumble.h"
#else
#include "utils/queryjumble.h"
#endif
#include "storage/lock.h"

#include "waitscope.h"

#ifdef EXEC_BACKEND
#error "waitscope needs a server whose processes are forked from the postmaster"
#endif

#define WS_CLASS_OF(event)	((event) & 0xFF000000U)
/* No class has more built-in events than this. */
#define WS_MAX_BUILTIN_EVENTS 256
#define WS_UNIX_TO_POSTGRES_USECS ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

/* A subject's type is the lock's plus one, since 0 means none.  Two more say what a transaction is awaited for. */
#define WS_SUBJECT_OF(lock_type)		((lock_type) + 1)
#define WS_SUBJECT_TRANSACTION_FOR_ROW	128
#define WS_SUBJECT_TRANSACTION_FOR_KEY	129

#define WS_IS_REQUEST(event) (WS_CLASS_OF(event) == PG_WAIT_LOCK || (event) == WAIT_EVENT_SYNC_REP)

static inline void
ws_copy_lock_tag(const LOCKTAG *tag, uint32 fields[4])
{
	fields[0] = tag->locktag_field1;
	fields[1] = tag->locktag_field2;
	fields[2] = tag->locktag_field3;
	fields[3] = tag->locktag_field4;
}

/* These stay inside the module, and so are reached without its GOT. */
#pragma GCC visibility push(hidden)

/* init.c */
extern void ws_require_preloaded(void);

/* state.c */
extern waitscope_segment *ws_segment;	/* NULL if there is none */
extern const char *ws_reason;	/* why nothing is collected, or NULL */
extern const char *ws_source_name;
extern waitscope_writer *ws_writer; /* NULL until this process first collects */
extern int	ws_level;			/* the level that is in force */
extern waitscope_statement *ws_statement; /* its writer's, or ws_no_statement */
extern waitscope_statement ws_no_statement;

extern void ws_refuse(const char *reason);
extern int	ws_error_code(waitscope_status status);
extern void ws_check(waitscope_status status);

/* settings.c */
typedef enum WsSource
{
	WS_SOURCE_AUTO,
	WS_SOURCE_HOOKS,
	WS_SOURCE_CALLS,
} WsSource;

extern int	ws_source_setting;
extern int	ws_capture;
extern bool ws_capture_is_chosen;	/* by this client, who has yet to hear how that went */
extern bool ws_monotonic_clock;
extern int	ws_ring_kb;
extern int	ws_max_memory_kb;
extern char *ws_directory;
extern int	ws_max_queries;
extern bool ws_query_text;
extern int	ws_log_min_duration;
extern int	ws_keep_slow;
extern int	ws_blockers_after;
extern int	ws_history_seconds;
extern int	ws_retention_seconds;
extern int	ws_max_disk_mb;
extern char *ws_history_directory;

/* They run before their variable changes, and must not fail. */
typedef struct WsAssignHooks
{
	void		(*capture) (int level, void *extra);
	void		(*query_text) (bool keep, void *extra);
	void		(*log_min_duration) (int milliseconds, void *extra);
	void		(*keep_slow) (int milliseconds, void *extra);
} WsAssignHooks;

extern void ws_define_settings(WsAssignHooks assign);

/* segment.c */
extern void ws_segment_init(void);

/* source.c */
extern bool ws_source_is_calls;

extern void ws_source_init(void);
extern void ws_source_chain(waitscope_hook begin, waitscope_hook end,
							waitscope_hook *previous_begin, waitscope_hook *previous_end);
extern bool ws_source_unchain(waitscope_hook begin, waitscope_hook end,
							  waitscope_hook previous_begin, waitscope_hook previous_end);
extern bool ws_source_start(void);

/* names.c */
extern bool ws_names_wanted;	/* an event was seen that may lack a name */

extern void ws_visit_builtin_events(void (*visit) (uint32 event, const char *name));
extern void ws_publish_builtin_names(void);
extern const char *ws_query_ids(void);
extern void ws_publish_query_ids(void);
extern void ws_note_event(uint32 event);
extern void ws_note_earlier_tranches(void);
extern void ws_publish_tranche_names(void);
extern void ws_publish_custom_names(void);
extern const char *ws_event_type(uint32 event);
extern const char *ws_event_name(uint32 event);

/* session.c */
extern void ws_session_init(void);
extern void ws_session_set_capture(int level);
extern void ws_session_keep_slow(int milliseconds);

/* identity.c */
extern bool ws_is_connecting;	/* a client that has yet to get its own settings */

extern Oid	ws_session_role(void);
extern waitscope_identity ws_identity(void);
extern void ws_identity_look_up_client(void);
extern void ws_identity_name_role(Oid role);
extern void ws_identity_refresh(void);
extern void ws_identity_set_query_text(bool keep);
extern void ws_identity_look_up_names(void);

/* context.c */
extern void ws_context_start(bool runs_statements);

/* load.c */
extern void ws_load_init(void);
extern bool ws_process_is_load(void);
extern bool ws_wait_is_load(uint32 event);
extern void ws_judge_background_workers(void);

/* requests.c */
extern void ws_describe_request(uint32 event, waitscope_wait_context *context);
extern uint64_t ws_pending_request(void);

/* messages.c */
extern void ws_messages_start(void);

/* transactions.c */
extern void ws_transactions_init(void);
extern void ws_client_transaction_event(XactEvent event);

/* jobs.c */
extern void ws_jobs_start(void);
extern void ws_jobs_transaction_event(XactEvent event);
extern bool ws_job_is_starting(void);

/* slowlog.c */
extern void ws_slow_log_set_threshold(int milliseconds);
extern void ws_slow_log_write(void);

/* encoding.c */
extern const char *ws_to_utf8(const char *text, int *length);
extern text *ws_from_utf8(const char *utf8, int length);

/* warnings.c */
extern void ws_warnings_init(void);
extern void ws_log_new_warnings(void);
extern void ws_note_capture(int level, bool is_given);
extern void ws_warn_after_setting(int level);

/* worker.c */
extern bool ws_worker_has_slot;

extern void ws_worker_init(void);

/* relations.c */
extern void ws_relations_init(void);
extern bool ws_is_naming_process(void);
extern void ws_name_relations(waitscope_monitor *monitor);

/* blockers.c */
extern void ws_blockers_start(waitscope_monitor *monitor);

/* processes.c */
extern void ws_processes_init(void);
extern bool ws_publish_role(void);
extern PGPROC *ws_find_process(int pid);
extern void ws_visit_background_workers(void (*visit) (int pid, bool says_idle, TimestampTz since));
extern const char *ws_client_address(const SockAddr *client);
extern void ws_describe_process(waitscope_blocker *process, void *arg);

/* explain.c */
extern void ws_explain_init(void);

#pragma GCC visibility pop

#endif							/* WAITSCOPE_EXTENSION_H */
