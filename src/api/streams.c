/*
 * SQL functions that define streams.
 */
#include "postgres.h"

#include "api/arguments.h"
#include "engine/define.h"

PG_FUNCTION_INFO_V1(incsync_create_stream);
PG_FUNCTION_INFO_V1(incsync_alter_stream);
PG_FUNCTION_INFO_V1(incsync_drop_stream);
PG_FUNCTION_INFO_V1(incsync_reset);

/* The leading arguments of incsync_create_stream. */
static const OptionId argument_options[] = {
	OPT_NAME,		   OPT_SOURCE,	   OPT_SOURCE_TABLE, OPT_DESTINATION,
	OPT_CURSOR_COLUMN, OPT_UPSERT_KEY, OPT_MODE,		 OPT_LOOKBACK,
};

Datum
incsync_create_stream(PG_FUNCTION_ARGS)
{
	Options options = {0};
	int argument;

	begin_writing_call("incsync_create_stream");
	for (argument = 0; argument < lengthof(argument_options); argument++)
		options_set(&options, argument_options[argument], optional_value_as_text(fcinfo, argument));
	refuse_if_given(!PG_ARGISNULL(argument++), "query");
	refuse_if_given(!PG_ARGISNULL(argument++), "transform");
	refuse_if_given(!PG_ARGISNULL(argument++), "schedule");
	options_apply(&options, options_json(fcinfo, argument), SCOPE_STREAM);

	define_stream(&options);
	PG_RETURN_VOID();
}

Datum
incsync_alter_stream(PG_FUNCTION_ARGS)
{
	begin_writing_call("incsync_alter_stream");
	redefine_stream(stream_get_locked(required_text(fcinfo, 0, "stream")), options_json(fcinfo, 1));
	PG_RETURN_VOID();
}

Datum
incsync_drop_stream(PG_FUNCTION_ARGS)
{
	char *name = required_text(fcinfo, 0, "stream");

	begin_writing_call("incsync_drop_stream");
	if (optional_flag(fcinfo, 1) && stream_find(name) == NULL)
		ereport(NOTICE, (errmsg("stream \"%s\" does not exist, skipping", name)));
	else
		stream_delete(stream_get_locked(name));
	PG_RETURN_VOID();
}

Datum
incsync_reset(PG_FUNCTION_ARGS)
{
	begin_writing_call("incsync_reset");
	reset_stream(stream_get_locked(required_text(fcinfo, 0, "stream")),
				 optional_value_as_text(fcinfo, 1));
	PG_RETURN_VOID();
}
