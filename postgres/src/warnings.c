/*
 * warnings.c
 *	  Telling the log that figures are incomplete, and a client that it does not
 *	  get the capture level that it set.
 *
 * A level that the client did not choose, by SET or in its connection's, role's
 * or database's settings, is the administrator's business, and goes to the log.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "extension.h"

/* The library's messages fit. */
#define MESSAGE_BYTES 1024

static uint32 lack = WAITSCOPE_LACKS_NOTHING;
static char refusal[256];		/* why, which names no path */
static bool is_connected = false;

/* For the postmaster as it starts, and from then on for the worker. */
void
ws_log_new_warnings(void)
{
	char		warning[MESSAGE_BYTES];

	while (waitscope_segment_next_warning(ws_segment, sizeof(warning), warning) == WAITSCOPE_OK)
		ereport(LOG, (errmsg("waitscope: warning: %s", warning)));
}

static void
lack_nothing(int code, Datum arg)
{
	waitscope_segment_set_lack(ws_segment, WAITSCOPE_LACKS_NOTHING);
}

/* Notes how a try for a level came out, straight after it.  Raises no error. */
void
ws_note_capture(int level, bool is_given)
{
	static bool has_lacked = false;

	if (is_given || level == WAITSCOPE_LEVEL_OFF || ws_reason != NULL)
		lack = WAITSCOPE_LACKS_NOTHING;
	else if (!proc_exit_inprogress)
	{
		lack = ws_writer == NULL ? WAITSCOPE_LACKS_SESSION : WAITSCOPE_LACKS_RING;
		strlcpy(refusal, waitscope_last_error(), sizeof(refusal));
		if (!has_lacked)
			on_proc_exit(lack_nothing, 0);
		has_lacked = true;
	}
	if (has_lacked)
		waitscope_segment_set_lack(ws_segment, lack);
}

static void
warn_client(int level)
{
	bool		is_chosen = ws_capture_is_chosen;

	ws_capture_is_chosen = false;
	if (!is_chosen || level == WAITSCOPE_LEVEL_OFF || whereToSendOutput != DestRemote ||
		(ws_reason == NULL && lack == WAITSCOPE_LACKS_NOTHING))
		return;

	/* Otherwise a report ends by serving a pending cancel, with an error. */
	HOLD_INTERRUPTS();
	ereport(WARNING,
			(errcode(ERRCODE_WARNING),
			 lack == WAITSCOPE_LACKS_RING ?
			 errmsg("waitscope collects statistics in this session, but no trace") :
			 errmsg("waitscope is not collecting in this session"),
			 ws_reason == NULL ? errdetail("The reason given was: %s.", refusal) : 0,
			 errhint("The view waitscope_warnings says what to do.")));
	RESUME_INTERRUPTS();
}

/* For the assign hook, which also runs where nothing may be reported: as a transaction aborts or commits. */
void
ws_warn_after_setting(int level)
{
	if (is_connected && IsTransactionState())
		warn_client(level);
}

static void
connected(void *arg)
{
	is_connected = true;
	warn_client(ws_capture);
}

/* Call it before ws_session_init(): the callback that is registered first runs last. */
void
ws_warnings_init(void)
{
	static MemoryContextCallback on_connected = {.func = connected};

	MemoryContextRegisterResetCallback(PostmasterContext, &on_connected);
}
