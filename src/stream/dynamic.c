/*
 * Creating, changing and dropping dynamic tables.  The caller refreshes in the same transaction.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgtime.h"
#include "utils/lsyscache.h"

#include "catalog/checkpoints.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "dynamic/objects.h"
#include "dynamic/plan.h"
#include "dynamic/query/tables.h"
#include "schedule/edit.h"
#include "schedule/shmem.h"
#include "stream/dynamic.h"
#include "stream/resolve.h"

static void
require_fitting_options(const Options *options)
{
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (options->given[id] && !option_has(id, OF_DYNAMIC | ALSO_DYNAMIC | OF_SCHEDULE))
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					 errmsg("option \"%s\" does not apply to a dynamic table", option_name(id)),
					 errhint("Its query alone says which rows it has.")));
	if (options->values[OPT_QUERY] == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("a dynamic table needs a query"), errhint("Give a SELECT.")));
}

static void
resolve_options(Stream *stream)
{
	require_fitting_options(&stream->options);
	stream->options.given[OPT_OWNER] |= stream->id == 0;
	resolve_owner(stream);
	require_free_name(stream);
	if (stream->options.values[OPT_QUERY_TIMEZONE] == NULL)
		stream->options.values[OPT_QUERY_TIMEZONE] =
			pstrdup(pg_get_timezone_name(session_timezone));
}

/* Its literals mean what they do in this session. */
static Query *
parse_as_typed(const Stream *stream)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	Query *query;

	settings_set("TimeZone", stream_option(stream, OPT_QUERY_TIMEZONE));
	query = binding_parse(stream_option(stream, OPT_QUERY));
	role_leave(caller);
	return query;
}

/* A table that the user has made, say to partition it. */
static void
require_adoptable(const Stream *stream)
{
	char *name = relation_sql_name(stream->destination);
	char kind = get_rel_relkind(stream->destination);

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		get_rel_persistence(stream->destination) != RELPERSISTENCE_PERMANENT ||
		!table_ownercheck(stream->destination, GetUserId()) ||
		streams_sharing_destination(stream) != NIL ||
		spi_query(psprintf("SELECT FROM %s LIMIT 1", name), 0, NULL)->nrows > 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_DUPLICATE_TABLE), errmsg("relation %s already exists", name),
			 errdetail(
				 "Only an empty, permanent table of the stream's owner, which no stream writes to, can become a dynamic table."),
			 errhint("Drop it, or choose another name.")));
}

static void
find_or_create_table(Stream *stream, const Query *query)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	List *columns = binding_columns(query);

	stream->destination = destination_find(stream_name(stream));
	stream->made_destination = !OidIsValid(stream->destination);
	if (stream->made_destination)
		destination_create(stream, stream_name(stream), columns, NIL);
	else
		require_adoptable(stream);
	stream->options.values[OPT_DESTINATION] = relation_sql_name(stream->destination);
	role_leave(caller);
}

/* Without a query, it keeps the one that it has. */
static void
bind_query(const Stream *stream, Query *query)
{
	DynamicRecord *record = dynamic_record_load(stream);
	Oid view = object_find(stream->id, NULL, 0);
	RoleSwitch caller = dynamic_act_as_owner(stream);

	if (query == NULL && !OidIsValid(view) && !record->binds_itself)
		report_unbound(stream, record);
	binding_create(
		stream,
		query ? query
			  : binding_parse(OidIsValid(view) ? binding_definition(view) : record->definition),
		query != NULL);
	role_leave(caller);

	/* A schedule of upstream is checked against these. */
	checkpoint_save_source_facts(
		stream, &(SourceFacts){.gapless = "true",
							   .local_tables = lock_tables_read_by(object_find(stream->id, NULL, 0),
																   &(List *){NIL})});
	record->why_rebuild = "its definition has changed";
	dynamic_record_save(stream, record);
}

void
dynamic_define(const Options *options)
{
	Stream stream = {.options = *options};
	Query *query;

	(void) options_take_call(&stream.options);
	resolve_options(&stream);
	stream.options.values[OPT_MODE] = DYNAMIC_MODE;
	query = parse_as_typed(&stream);
	find_or_create_table(&stream, query);
	stream_insert(&stream);
	bind_query(&stream, query);
	schedule_merge(&stream, options);
	launcher_wakeup_at_commit();
}

/* The caller holds the stream's lock. */
void
dynamic_redefine(const Stream *before, Stream *after)
{
	resolve_options(after);
	stream_update(after, stream_name(before));
	if (!options_stand_alone(&after->options))
	{
		require_result_table(after);
		if (!table_ownercheck(after->destination, after->owner))
			spi_query(psprintf("ALTER TABLE %s OWNER TO %s", relation_sql_name(after->destination),
							   role_sql_name(after->owner)),
					  0, NULL);
		bind_query(after, after->options.given[OPT_QUERY] ? parse_as_typed(after) : NULL);
	}
	schedule_merge(after, &after->options);
	launcher_wakeup_at_commit();
}

/* What stays is an ordinary table. */
void
dynamic_drop(const Stream *stream)
{
	binding_drop(stream);
	binding_drop_index(stream);
}
