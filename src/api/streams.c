/*
 * SQL functions that define streams.
 */
#include "postgres.h"

#include "funcapi.h"
#include "stream/script.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "common/error.h"
#include "stream/define.h"
#include "stream/dynamic.h"
#include "stream/kinds.h"
#include "stream/rediscover.h"
#include "stream/repeat.h"
#include "stream/reset.h"
#include "worker/dispatch.h"
#include "worker/logs.h"

/* The leading arguments of incsync_create_stream. */
static const OptionId argument_options[] = {
	OPT_NAME,		OPT_SOURCE, OPT_SOURCE_TABLE, OPT_DESTINATION, OPT_CURSOR_COLUMN,
	OPT_UPSERT_KEY, OPT_MODE,	OPT_LOOKBACK,	  OPT_QUERY,	   OPT_TRANSFORM,
};

typedef struct Change
{
	const Stream *stream;
	const Options *options;
} Change;

static const Stream *
redefine(void *argument)
{
	const Change *change = argument;

	return redefine_stream(change->stream, change->options) ? stream_reload(change->stream->id)
															: NULL;
}

static const Stream *
define_dynamic_table(void *options)
{
	dynamic_define(options);
	return stream_get(option_text(options, OPT_NAME));
}

/* With if_exists update, it does not wait for a run unless something differs. */
static void
change_stream(const char *name, const Options *changes, bool is_definition, bool is_dynamic)
{
	bool is_repeated = option_is(changes, OPT_IF_EXISTS, "update");
	const Stream *stream = NULL;
	Options reduced;

	for (int has_lock = !is_repeated; has_lock <= 1; has_lock++)
	{
		stream = has_lock ? stream_get_locked(name) : stream_get(name);
		reduced = *changes;
		if (is_repeated && !(is_definition ? reduce_definition(stream, &reduced, is_dynamic)
										   : reduce_changes(stream, &reduced)))
			return;
	}
	if (stream_is_dynamic(stream))
		define_and_fill(redefine, &(Change){stream, &reduced});
	else
		(void) redefine_stream(stream, &reduced);
}

/* Returns whether the stream exists, and has been dealt with as option if_exists says. */
static bool
define_again(const Options *options, bool is_dynamic)
{
	const char *name = option_text(options, OPT_NAME);

	if (option_is(options, OPT_IF_EXISTS, "error") || name == NULL || stream_find(name) == NULL)
		return false;
	if (option_is(options, OPT_IF_EXISTS, "update"))
		change_stream(name, options, true, is_dynamic);
	else
		ereport(NOTICE, (errmsg("stream \"%s\" already exists, skipping", name)));
	return true;
}

SQL_FUNCTION(incsync_create_stream)
{
	Options options = {0};
	int argument;

	begin_writing_call("incsync_create_stream");
	for (argument = 0; argument < lengthof(argument_options); argument++)
		options_set(&options, argument_options[argument], optional_value_as_text(fcinfo, argument));
	if (!PG_ARGISNULL(argument))
		options_set(&options, OPT_SCHEDULE, optional_text(fcinfo, argument));
	options_apply(&options, options_json(fcinfo, argument + 1), SCOPE_STREAM);

	if (!define_again(&options, false))
		define_stream(&options);
	PG_RETURN_VOID();
}

SQL_FUNCTION(incsync_create_dynamic_table)
{
	static const OptionId arguments[] = {OPT_NAME, OPT_QUERY, OPT_SCHEDULE, OPT_REFRESH_MODE};
	Options options = {0};

	begin_writing_call("incsync_create_dynamic_table");
	for (int i = 0; i < lengthof(arguments); i++)
		if (!PG_ARGISNULL(i))
			options_set(&options, arguments[i], optional_value_as_text(fcinfo, i));
	options_apply(&options, options_json(fcinfo, lengthof(arguments)), SCOPE_STREAM);

	if (define_again(&options, true))
		PG_RETURN_VOID();
	define_and_fill(define_dynamic_table, &options);
	PG_RETURN_VOID();
}

SQL_FUNCTION(incsync_alter_stream)
{
	Options changes = {0};
	const char *name;

	begin_writing_call("incsync_alter_stream");
	name = stream_name(stream_get(required_text(fcinfo, 0, "stream")));
	options_apply(&changes, options_json(fcinfo, 1), SCOPE_STREAM);
	change_stream(name, &changes, false, false);
	PG_RETURN_VOID();
}

SQL_FUNCTION(incsync_definitions)
{
	const char *pattern = optional_text(fcinfo, 0);

	begin_reading_call();
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach_ptr (const char, statement, script_of_streams(pattern ? pattern : "*"))
		return_text_row(fcinfo, &statement);
	return (Datum) 0;
}

SQL_FUNCTION(incsync_drop_stream)
{
	char *name = required_text(fcinfo, 0, "stream");

	begin_writing_call("incsync_drop_stream");
	if (optional_flag(fcinfo, 1) && stream_find(name) == NULL)
		ereport(NOTICE, (errmsg("stream \"%s\" does not exist, skipping", name)));
	else
	{
		/* In the order in which a round takes the two. */
		if (stream_get(name)->group_id != 0)
			(void) stream_get_locked(stream_name(stream_reload(stream_get(name)->group_id)));
		drop_stream(stream_get_locked(name));
	}
	PG_RETURN_VOID();
}

SQL_FUNCTION(incsync_draft_transform)
{
	char *sql = required_text(fcinfo, 1, "transform");

	begin_writing_call("incsync_draft_transform");
	PG_RETURN_INT32(draft_transform(stream_get_locked(required_text(fcinfo, 0, "stream")), sql));
}

SQL_FUNCTION(incsync_publish_transform)
{
	const Stream *stream;
	Revision *revision;

	begin_writing_call("incsync_publish_transform");
	stream = stream_get_locked(required_text(fcinfo, 0, "stream"));
	revision = required_revision(stream_name(stream),
								 PG_ARGISNULL(1) ? NEWEST_REVISION : PG_GETARG_INT32(1));
	publish_transform(stream, revision, PG_ARGISNULL(2) || PG_GETARG_BOOL(2));
	PG_RETURN_INT32(revision->number);
}

SQL_FUNCTION(incsync_reset)
{
	const Stream *head;
	const List *streams;

	begin_writing_call("incsync_reset");
	head = stream_get_locked(required_text(fcinfo, 0, "stream"));
	streams = streams_meant_by(head);
	foreach_ptr (const Stream, stream, streams)
	{
		Stream *locked = stream_lock_and_reload(stream);

		locked->is_one_of_many = list_length(streams) > FEW_MEMBERS;
		reset_stream(locked, optional_value_as_text(fcinfo, 1));
	}
	if (list_length(streams) > FEW_MEMBERS)
		ereport(NOTICE, (errmsg("stream \"%s\": the checkpoints of its %d members were reset",
								stream_name(head), list_length(streams))));
	PG_RETURN_VOID();
}

typedef struct Rediscovery
{
	const Stream *stream;
	List *discoveries;
} Rediscovery;

static void
rediscover_one(void *argument)
{
	Rediscovery *rediscovery = argument;

	rediscovery->discoveries =
		rediscover(stream_get_locked(stream_name(rediscovery->stream)), false);
}

/* One source that is down does not keep the others from being searched. */
static List *
rediscover_or_report(const Stream *stream)
{
	Rediscovery rediscovery = {stream};
	ErrorData *error = catch_all_but_cancel(rediscover_one, &rediscovery);
	Discovery *failure = palloc(sizeof(Discovery));

	if (error == NULL)
		return rediscovery.discoveries;

	ereport(WARNING, (errcode(error->sqlerrcode),
					  errmsg("could not look for the tables of stream \"%s\": %s",
							 stream_name(stream), error->message)));
	*failure = (Discovery){stream_name(stream), stream_option(stream, OPT_SOURCE_TABLE), "failed",
						   error_summary(error)};
	return list_make1(failure);
}

SQL_FUNCTION(incsync_rediscover)
{
	begin_writing_call("incsync_rediscover");
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (const Stream, stream, streams_matching(required_text(fcinfo, 0, "pattern")))
	{
		if (!stream->is_group && (stream->group_id != 0 || !stream_waits_for_table(stream)))
			continue;
		foreach_ptr (const Discovery, discovery, rediscover_or_report(stream))
			return_text_row(fcinfo, (const char *[]){discovery->stream, discovery->table,
													 discovery->change, discovery->detail});
	}
	return (Datum) 0;
}
