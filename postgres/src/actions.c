/*
 * actions.c
 *	  The SQL functions that reset, sweep, and trace another session.
 *
 * All but the reset of one session are guarded by their EXECUTE privilege.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "extension.h"

PG_FUNCTION_INFO_V1(waitscope_session_id_1_0);
PG_FUNCTION_INFO_V1(waitscope_reset_1_0);
PG_FUNCTION_INFO_V1(waitscope_reset_all_1_0);
PG_FUNCTION_INFO_V1(waitscope_sweep_1_0);
PG_FUNCTION_INFO_V1(waitscope_start_trace_1_1);
PG_FUNCTION_INFO_V1(waitscope_stop_trace_1_1);

Datum
waitscope_session_id_1_0(PG_FUNCTION_ARGS)
{
	uint64_t	session_id;

	ws_require_preloaded();
	if (waitscope_writer_session_id(ws_writer, &session_id) != WAITSCOPE_OK)
		PG_RETURN_NULL();
	PG_RETURN_INT64(session_id);
}

/* The rules of pg_signal_backend().  Returns false if there is no such backend. */
static bool
check_may_reset(int pid)
{
	PGPROC	   *proc = BackendPidGetProc(pid);
	Oid			role;

	if (proc == NULL)
	{
		if (AuxiliaryPidGetProc(pid) != NULL)
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					 errmsg("cannot reset the waits of auxiliary process %d", pid),
					 errhint("Use waitscope_reset_all().")));
		ereport(WARNING, (errmsg("PID %d is not a PostgreSQL backend process", pid)));
		return false;
	}

	role = proc->roleId;
	if (!OidIsValid(role) || superuser_arg(role))
	{
		if (!superuser())
			ereport(ERROR,
					(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					 errmsg("permission denied to reset the waits of process %d", pid),
					 errdetail("Only a superuser may reset a process that is a superuser's or has no role.")));
	}
	else if (!has_privs_of_role(GetUserId(), role) && !has_privs_of_role(GetUserId(), ROLE_PG_SIGNAL_BACKEND))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to reset the waits of process %d", pid),
				 errdetail("It takes the privileges of that process's role, or of \"pg_signal_backend\".")));
	return true;
}

/* Returns whether there was a session to reset. */
Datum
waitscope_reset_1_0(PG_FUNCTION_ARGS)
{
	int			pid = PG_ARGISNULL(0) ? MyProcPid : PG_GETARG_INT32(0);
	uint64_t	session_id;
	waitscope_status status;

	ws_require_preloaded();

	/*
	 * The session is found first.  If it is still live when it is reset, then
	 * it was also the process whose role was checked in between.
	 */
	status = waitscope_segment_find_session(ws_segment, pid, &session_id);
	if ((pid != MyProcPid && !check_may_reset(pid)) || status != WAITSCOPE_OK)
		PG_RETURN_BOOL(false);
	status = waitscope_segment_reset(ws_segment, session_id);
	if (status != WAITSCOPE_NO_SUCH_SESSION)
		ws_check(status);
	PG_RETURN_BOOL(status == WAITSCOPE_OK);
}

Datum
waitscope_reset_all_1_0(PG_FUNCTION_ARGS)
{
	ws_require_preloaded();
	if (ws_segment != NULL)
		ws_check(waitscope_segment_reset_all(ws_segment));
	PG_RETURN_VOID();
}

Datum
waitscope_sweep_1_0(PG_FUNCTION_ARGS)
{
	uint64_t	freed = 0;

	ws_require_preloaded();
	if (ws_segment != NULL)
		ws_check(waitscope_segment_sweep(ws_segment, &freed));
	PG_RETURN_INT64(freed);
}

/* The process that the first argument names.  Its session is 0 if it has none. */
static int
find_target(FunctionCallInfo fcinfo, uint64_t *session_id)
{
	int			pid = PG_GETARG_INT32(0);

	ws_require_preloaded();
	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("the pid must not be null")));
	if (waitscope_segment_find_session(ws_segment, pid, session_id) == WAITSCOPE_OK)
		return pid;
	if (BackendPidGetProc(pid) == NULL && AuxiliaryPidGetProc(pid) == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("PID %d is not a process of this server", pid)));
	*session_id = 0;
	return pid;
}

/* Returns the session's id, by which its trace is read. */
Datum
waitscope_start_trace_1_1(PG_FUNCTION_ARGS)
{
	uint64_t	session_id;
	int			pid = find_target(fcinfo, &session_id);
	Interval   *duration = PG_ARGISNULL(1) ? &(Interval) {0} : PG_GETARG_INTERVAL_P(1);
	double		days = (double) duration->month * DAYS_PER_MONTH + duration->day;
	double		microseconds = days * USECS_PER_DAY + duration->time;
	waitscope_status status;

	if (microseconds <= 0 || microseconds > USECS_PER_DAY)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the duration must be above zero, and at most 24 hours")));
	if (session_id == 0)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot trace process %d: %s", pid,
						ws_reason ? ws_reason : "its capture is off, or there was no memory for its session"),
				 errhint("Only a process that is listed in waitscope_sessions can be traced.")));
	status = waitscope_segment_start_trace(ws_segment, session_id, (uint64) microseconds * 1000);
	if (status != WAITSCOPE_OK)
		ereport(ERROR,
				(errcode(status == WAITSCOPE_INVALID_ARGUMENT || status == WAITSCOPE_NO_SUCH_SESSION ?
						 ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE : ws_error_code(status)),
				 errmsg("cannot trace process %d: %s", pid, waitscope_last_error())));
	PG_RETURN_INT64(session_id);
}

/* Returns whether any of its time was left. */
Datum
waitscope_stop_trace_1_1(PG_FUNCTION_ARGS)
{
	uint64_t	session_id;
	waitscope_status status;

	find_target(fcinfo, &session_id);
	status = session_id == 0 ? WAITSCOPE_END : waitscope_segment_stop_trace(ws_segment, session_id);
	if (status != WAITSCOPE_END && status != WAITSCOPE_NO_SUCH_SESSION)
		ws_check(status);
	PG_RETURN_BOOL(status == WAITSCOPE_OK);
}
