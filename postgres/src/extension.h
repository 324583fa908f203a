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
#if PG_VERSION_NUM >= 160000
#include "nodes/queryjumble.h"
#else
#include "utils/queryjumble.h"
#endif

#include "waitscope.h"

#ifdef EXEC_BACKEND
#error "waitscope needs a server whose processes are forked from the postmaster"
#endif

#define WS_CLASS_OF(event)	((event) & 0xFF000000U)
#define WS_UNIX_TO_POSTGRES_USECS ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

/* These stay inside the module, and so are reached without its GOT. */
#pragma GCC visibility push(hidden)

/* init.c */
extern void ws_require_preloaded(void);

/* state.c */
extern waitscope_segment *ws_segment;	/* NULL if there is none */
extern const char *ws_reason;	/* why nothing is collected, or NULL */
extern const char *ws_source_name;
extern waitscope_writer *ws_writer; /* NULL until this process first collects */

extern void ws_refuse(const char *reason);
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
extern bool ws_monotonic_clock;
extern int	ws_ring_kb;
extern int	ws_max_memory_kb;
extern char *ws_directory;
extern int	ws_max_queries;
extern bool ws_query_text;
extern int	ws_log_min_duration;
extern int	ws_blockers_after;
extern int	ws_history_seconds;

/* They run before their variable changes, and must not fail. */
typedef struct WsAssignHooks
{
	void		(*capture) (int level, void *extra);
	void		(*query_text) (bool keep, void *extra);
	void		(*log_min_duration) (int milliseconds, void *extra);
} WsAssignHooks;

extern void ws_define_settings(WsAssignHooks assign);

/* segment.c */
extern void ws_segment_init(void);
extern void ws_note_client(void);

/* source.c */
extern bool ws_source_is_calls;

extern void ws_source_init(void);
extern void ws_source_chain(waitscope_hook begin, waitscope_hook end,
							waitscope_hook *previous_begin, waitscope_hook *previous_end);
extern bool ws_source_start(void);

/* names.c */
extern bool ws_names_wanted;	/* an event was seen that may lack a name */

extern void ws_visit_builtin_events(void (*visit) (uint32 event, const char *name));
extern void ws_publish_builtin_names(void);
extern const char *ws_query_ids(void);
extern void ws_publish_query_ids(void);
extern void ws_note_event(uint32 event);
extern void ws_publish_tranche_names(void);
extern void ws_publish_custom_names(void);
extern const char *ws_event_type(uint32 event);
extern const char *ws_event_name(uint32 event);

/* session.c */
extern int	ws_level;			/* the level that it has asked for */

extern void ws_session_init(void);
extern void ws_session_set_capture(int level);
extern void ws_session_set_query_text(bool keep);
extern void ws_session_refresh_identity(void);

/* context.c */
extern void ws_context_start(bool runs_statements);

/* statements.c */
extern void ws_statements_init(void);
extern void ws_statements_start(void);
extern void ws_statements_transaction_event(XactEvent event);
extern uint32 ws_statements_activity(uint32 event);

/* slowlog.c */
extern void ws_slow_log_set_threshold(int milliseconds);
extern void ws_slow_log_write(void);

/* encoding.c */
extern const char *ws_to_utf8(const char *text, int *length);
extern text *ws_from_utf8(const char *utf8, int length);

/* worker.c */
extern void ws_worker_init(void);

/* blockers.c */
extern void ws_report_blockers(waitscope_monitor *monitor, int pid);

/* explain.c */
extern void ws_explain_init(void);

#pragma GCC visibility pop

#endif							/* WAITSCOPE_EXTENSION_H */
