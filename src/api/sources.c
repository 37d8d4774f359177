/*
 * SQL functions for sources, storages and catalogs.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "catalog/locks.h"
#include "catalog/streams.h"
#include "common/document.h"
#include "dest/files/files.h"
#include "io/libpq/conninfo.h"
#include "io/libpq/server.h"
#include "io/libpq/service.h"
#include "io/rest/catalog.h"
#include "io/s3/storage.h"
#include "source/discover.h"
#include "stream/define.h"

/* The statement that failed, or any that led to it, may hold a password. */
static void
hide_statement(void *argument)
{
	errhidestmt(true);
	errhidecontext(true);
}

static Oid
mapping_role(const char *typed)
{
	if (typed == NULL)
		return GetUserId();
	return pg_strcasecmp(typed, "public") == 0 ? InvalidOid : role_lookup(typed);
}

/* A storage or catalog may have if_exists among them. */
static List *
given_options(const ServerKind *kind, FunctionCallInfo fcinfo)
{
	const char *json;

	if (kind == &source_kind)
		return conninfo_parse(required_text(fcinfo, 1, "conninfo"));
	json = options_json(fcinfo, 1);
	if (json[0] == '{' && !PG_ARGISNULL(1))
		json = value_to_text(DirectFunctionCall2(jsonb_delete, PG_GETARG_DATUM(1),
												 CStringGetTextDatum(option_name(OPT_IF_EXISTS))),
							 JSONBOID);
	return service_parse_options(kind, json);
}

static Options
call_options(const ServerKind *kind, FunctionCallInfo fcinfo)
{
	Options call = {0};

	if (kind != &source_kind)
		options_set(
			&call, OPT_IF_EXISTS,
			document_text(document_parse(options_json(fcinfo, 1)), option_name(OPT_IF_EXISTS)));
	else if (PG_NARGS() > 2)
		options_set(&call, OPT_IF_EXISTS, optional_text(fcinfo, 2));
	return call;
}

/* A storage must not come to share a folder that way. */
static void
check_service(const ForeignServer *server, const char *service_before)
{
	if (!same_text(service_before, storage_service(server->servername)))
		files_check_moved_storage(server->servername);
}

static void
create_server(const ServerKind *kind, FunctionCallInfo fcinfo)
{
	const ForeignServer *server;
	Options call;
	char *name;

	begin_writing_call(psprintf("incsync_create_%s", kind->noun));
	name = required_text(fcinfo, 0, "name");
	server_check_name(kind, name);
	call = call_options(kind, fcinfo);
	server = option_is(&call, OPT_IF_EXISTS, "error") ? NULL : GetForeignServerByName(name, true);
	if (server != NULL && option_is(&call, OPT_IF_EXISTS, "skip"))
		ereport(NOTICE, (errmsg("%s \"%s\" already exists, skipping", kind->noun,
								server_get(kind, name)->servername)));
	else if (server != NULL && server_is_ours(kind, server))
	{
		const char *service = storage_service(name);

		server_replace(kind, server, given_options(kind, fcinfo));
		check_service(server, service);
	}
	else
		server_create(kind, name, given_options(kind, fcinfo));
}

static void
alter_server(const ServerKind *kind, FunctionCallInfo fcinfo)
{
	ForeignServer *server;
	const char *service;

	begin_writing_call(psprintf("incsync_alter_%s", kind->noun));
	server = server_get(kind, required_text(fcinfo, 0, "name"));
	service = storage_service(server->servername);
	server_alter(kind, server, given_options(kind, fcinfo), mapping_role(optional_text(fcinfo, 2)));
	check_service(server, service);
}

/* Callers' context callbacks are left out, since they quote their statements. */
static Datum
call_without_logging_secrets(void (*function)(const ServerKind *, FunctionCallInfo),
							 const ServerKind *kind, FunctionCallInfo fcinfo)
{
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback callback = {.callback = hide_statement};

	error_context_stack = &callback;
	function(kind, fcinfo);
	error_context_stack = outer;
	PG_RETURN_VOID();
}

/* As with DROP ... CASCADE, owning the server is enough. */
static void
drop_streams_of(const ServerKind *kind, const ForeignServer *server, bool cascade)
{
	List *streams = streams_of_server(server->servername);

	if (streams != NIL && !cascade)
		ereport(ERROR, (errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						errmsg("%s \"%s\" is used by stream \"%s\"%s", kind->noun,
							   server->servername, stream_name(linitial(streams)),
							   list_length(streams) > 1 ? " and others" : ""),
						errhint("Drop its streams first, or pass cascade => true.")));

	foreach_ptr (const Stream, stream, streams)
		stream_lock(stream->id, LOCK_STREAM, false);
	foreach_ptr (const Stream, stream, streams)
	{

		remove_stream(stream);
		ereport(NOTICE, (errmsg("drop cascades to stream \"%s\"", stream_name(stream))));
	}
}

static Datum
drop_server(const ServerKind *kind, FunctionCallInfo fcinfo)
{
	char *name = required_text(fcinfo, 0, "name");
	ForeignServer *server;

	begin_writing_call(psprintf("incsync_drop_%s", kind->noun));
	if (optional_flag(fcinfo, 1) && server_find(kind, name) == NULL)
	{
		ereport(NOTICE, (errmsg("%s \"%s\" does not exist, skipping", kind->noun, name)));
		PG_RETURN_VOID();
	}

	server = server_get(kind, name);
	server_check_droppable(kind, server);
	drop_streams_of(kind, server, optional_flag(fcinfo, 2));
	server_drop(server);
	PG_RETURN_VOID();
}

SQL_FUNCTION(incsync_create_source)
{
	return call_without_logging_secrets(create_server, &source_kind, fcinfo);
}

SQL_FUNCTION(incsync_alter_source)
{
	return call_without_logging_secrets(alter_server, &source_kind, fcinfo);
}

SQL_FUNCTION(incsync_drop_source)
{
	return drop_server(&source_kind, fcinfo);
}

SQL_FUNCTION(incsync_create_storage)
{
	return call_without_logging_secrets(create_server, &storage_kind, fcinfo);
}

SQL_FUNCTION(incsync_alter_storage)
{
	return call_without_logging_secrets(alter_server, &storage_kind, fcinfo);
}

SQL_FUNCTION(incsync_drop_storage)
{
	return drop_server(&storage_kind, fcinfo);
}

SQL_FUNCTION(incsync_create_catalog)
{
	return call_without_logging_secrets(create_server, &catalog_kind, fcinfo);
}

SQL_FUNCTION(incsync_alter_catalog)
{
	return call_without_logging_secrets(alter_server, &catalog_kind, fcinfo);
}

SQL_FUNCTION(incsync_drop_catalog)
{
	return drop_server(&catalog_kind, fcinfo);
}

SQL_FUNCTION(incsync_discover)
{
	const char *pattern = optional_text(fcinfo, 1);
	Reader *reader;

	begin_reading_call();
	InitMaterializedSRF(fcinfo, 0);
	reader = reader_open(optional_text(fcinfo, 0), false);
	foreach_ptr (void, row, discover_tables(reader, pattern ? pattern : "*"))
		return_text_row(fcinfo, row);
	reader->methods->close(reader);
	return (Datum) 0;
}
