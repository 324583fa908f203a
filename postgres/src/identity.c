/*
 * identity.c
 *	  Who this process's session is.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/backend_status.h"
#include "utils/guc.h"

#include "extension.h"

bool		ws_is_connecting = false;

static bool keeps_text = true;
static const char *client_addr = NULL;

/* The database and role of a process with no client, whose names need the catalog. */
static Oid	named_database = InvalidOid;
static Oid	named_role = InvalidOid;
static NameData database_name;
static NameData role_name;

Oid
ws_session_role(void)
{
	/* Until this process has filled in its entry, that is its predecessor's. */
	if (MyBEEntry != NULL && MyBEEntry->st_procpid == MyProcPid && OidIsValid(MyBEEntry->st_userid))
		return MyBEEntry->st_userid;
	return MyProc != NULL ? MyProc->roleId : InvalidOid;
}

/*
 * An extension that never sets its worker's type leaves whatever was on its
 * stack there.  For a dynamic worker, the postmaster makes most of that "?".
 */
static const char *
worker_type(const BackgroundWorker *worker)
{
	const char *type = worker->bgw_type;
	size_t		length = 0;

	while (length < BGW_MAXLEN - 1 && type[length] >= ' ' && type[length] <= '~' && type[length] != '?')
		length++;
	return length > 0 && type[length] == '\0' ? type : worker->bgw_name;
}

/* For a process that is about to attach. */
void
ws_identity_look_up_client(void)
{
	if (MyProcPort != NULL)
		client_addr = ws_client_address(&MyProcPort->raddr);
}

/* Allocates nothing, takes no lock and raises no error, so it is safe in a hook. */
waitscope_identity
ws_identity(void)
{
	waitscope_identity identity = {
		.size = sizeof(identity),
		.datname = NameStr(database_name),
		.usename = NameStr(role_name),
		.application_name = application_name,
		.started_at_ns = (MyStartTimestamp + WS_UNIX_TO_POSTGRES_USECS) * 1000,
		.dbid = MyDatabaseId,
		.userid = ws_session_role(),
		.flags = keeps_text ? 0 : WAITSCOPE_IDENTITY_HIDES_TEXT,
	};

	if (MyBgworkerEntry != NULL)
		identity.backend_type = worker_type(MyBgworkerEntry);
	else if (MyBackendType != B_INVALID)
		identity.backend_type = GetBackendTypeDesc(MyBackendType);
	if (MyProcPort != NULL)
	{
		identity.client_addr = client_addr;
		identity.datname = MyProcPort->database_name;
		identity.usename = MyProcPort->user_name;
		if (ws_is_connecting)
			identity.application_name = MyProcPort->application_name;
	}
	if (MyProc != NULL)
	{
		identity.procnumber = MyProc - ProcGlobal->allProcs;
		identity.flags |= WAITSCOPE_IDENTITY_HAS_PROCNUMBER;
		if (MyProc->lockGroupLeader != NULL && MyProc->lockGroupLeader != MyProc)
			identity.leader_pid = MyProc->lockGroupLeader->pid;
	}
	return identity;
}

/* Safe in a hook. */
void
ws_identity_refresh(void)
{
	waitscope_identity identity;

	/* A process that is exiting has forgotten who it was. */
	if (ws_writer == NULL || proc_exit_inprogress)
		return;
	identity = ws_identity();
	waitscope_writer_set_identity(ws_writer, &identity);
}

void
ws_identity_set_query_text(bool keep)
{
	keeps_text = keep;
	ws_identity_refresh();
}

/* After SET ROLE or SET SESSION AUTHORIZATION, a setting has the role's name, so no catalog is read. */
void
ws_identity_name_role(Oid role)
{
	if (role == ws_session_role())
		return;
	if (role == GetCurrentRoleId())
		waitscope_statement_name_role(role, GetConfigOption("role", true, false));
	else if (role == GetSessionUserId())
		waitscope_statement_name_role(role, GetConfigOption("session_authorization", true, false));
}

static void
set_name(NameData *name, char *looked_up)
{
	strlcpy(NameStr(*name), looked_up != NULL ? looked_up : "", NAMEDATALEN);
}

/* A process with no client learns its database and role in its first transaction. */
void
ws_identity_look_up_names(void)
{
	if (named_database == MyDatabaseId && named_role == ws_session_role())
		return;
	named_database = MyDatabaseId;
	named_role = ws_session_role();
	set_name(&database_name, OidIsValid(named_database) ? get_database_name(named_database) : NULL);
	set_name(&role_name, OidIsValid(named_role) ? GetUserNameFromId(named_role, true) : NULL);
	ws_identity_refresh();
}
