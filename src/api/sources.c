/*
 * SQL functions for sources.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"

#include "api/arguments.h"
#include "catalog/locks.h"
#include "catalog/streams.h"
#include "remote/conninfo.h"
#include "remote/server.h"
#include "source/discover.h"

PG_FUNCTION_INFO_V1(incsync_create_source);
PG_FUNCTION_INFO_V1(incsync_alter_source);
PG_FUNCTION_INFO_V1(incsync_drop_source);
PG_FUNCTION_INFO_V1(incsync_discover);

/* The statement that failed, or any that led to it, may hold a password. */
static void
hide_statement(void *argument)
{
	errhidestmt(true);
	errhidecontext(true);
}

/* Callers' context callbacks are left out, since they quote their statements. */
static void
call_without_logging_secrets(void (*function)(FunctionCallInfo), FunctionCallInfo fcinfo)
{
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback callback = {.callback = hide_statement};

	error_context_stack = &callback;
	function(fcinfo);
	error_context_stack = outer;
}

static void
create_source(FunctionCallInfo fcinfo)
{
	char *name;

	begin_writing_call("incsync_create_source");
	name = required_text(fcinfo, 0, "name");
	server_check_name(name);
	server_create(name, conninfo_parse(required_text(fcinfo, 1, "conninfo")));
}

static Oid
mapping_role(const char *typed)
{
	if (typed == NULL)
		return GetUserId();
	return pg_strcasecmp(typed, "public") == 0 ? InvalidOid : role_lookup(typed);
}

static void
alter_source(FunctionCallInfo fcinfo)
{
	ForeignServer *server;

	begin_writing_call("incsync_alter_source");
	server = server_get(required_text(fcinfo, 0, "name"));
	server_alter(server, conninfo_parse(required_text(fcinfo, 1, "conninfo")),
				 mapping_role(optional_text(fcinfo, 2)));
}

Datum
incsync_create_source(PG_FUNCTION_ARGS)
{
	call_without_logging_secrets(create_source, fcinfo);
	PG_RETURN_VOID();
}

Datum
incsync_alter_source(PG_FUNCTION_ARGS)
{
	call_without_logging_secrets(alter_source, fcinfo);
	PG_RETURN_VOID();
}

/* As with DROP ... CASCADE, owning the source is enough. */
static void
drop_streams_of(const ForeignServer *server, bool cascade)
{
	List *streams = streams_of_source(server->servername);
	ListCell *cell;

	if (streams != NIL && !cascade)
		ereport(ERROR, (errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						errmsg("source \"%s\" is used by stream \"%s\"%s", server->servername,
							   stream_name(linitial(streams)),
							   list_length(streams) > 1 ? " and others" : ""),
						errhint("Drop its streams first, or pass cascade => true.")));

	foreach (cell, streams)
	{
		const Stream *stream = lfirst(cell);

		stream_lock(stream->id, LOCK_STREAM, false);
		stream_delete(stream);
		ereport(NOTICE, (errmsg("drop cascades to stream \"%s\"", stream_name(stream))));
	}
}

Datum
incsync_drop_source(PG_FUNCTION_ARGS)
{
	char *name = required_text(fcinfo, 0, "name");
	ForeignServer *server;

	begin_writing_call("incsync_drop_source");
	if (optional_flag(fcinfo, 1) && server_find(name) == NULL)
	{
		ereport(NOTICE, (errmsg("source \"%s\" does not exist, skipping", name)));
		PG_RETURN_VOID();
	}

	server = server_get(name);
	server_check_droppable(server);
	drop_streams_of(server, optional_flag(fcinfo, 2));
	server_drop(server);
	PG_RETURN_VOID();
}

Datum
incsync_discover(PG_FUNCTION_ARGS)
{
	const char *pattern = optional_text(fcinfo, 1);
	Reader *reader;
	ListCell *cell;

	begin_reading_call();
	InitMaterializedSRF(fcinfo, 0);
	reader = reader_open(optional_text(fcinfo, 0), false);
	foreach (cell, discover_tables(reader, pattern ? pattern : "*"))
		return_text_row(fcinfo, lfirst(cell));
	reader->methods->close(reader);
	return (Datum) 0;
}
