/*
 * Refusing the combinations of options that make no sense.
 */
#include "postgres.h"

#include "common/usersql.h"
#include "run/consistency.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/metadata.h"
#include "run/quarantine.h"
#include "run/schema.h"
#include "schedule/edit.h"
#include "source/mask.h"
#include "source/query.h"
#include "stream/kinds.h"
#include "stream/rules.h"
#include "transform/transform.h"

#define VALUE "{" VALUE_VARIABLE "}"
#define RANGE "{" RANGE_VARIABLE "}"

static void
require_options_fit_methods(const Stream *stream)
{
	const CaptureMethods *capture = capture_of(stream);
	const DestinationMethods *destination = destination_of(stream);
	const char *name = stream_option(stream, OPT_DESTINATION);

	if (name != NULL && name[0] == '/' && stream_writes_table(stream))
		refuse_stream(stream, psprintf("have the destination %s", name),
					  "That is neither a table nor a URL.",
					  "For files, put file:// before the path.");
	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (stream->options.values[id] != NULL && option_has(id, OF_LOG) &&
			!stream_follows_log(stream))
			refuse_stream(stream, psprintf("have option \"%s\"", option_name(id)),
						  "That is for mode log.", "Leave it out, or set it to null.");
		if (stream->options.values[id] != NULL && option_has(id, OF_ICEBERG) &&
			!options_ask_for_iceberg(&stream->options))
			refuse_stream(stream, psprintf("have option \"%s\"", option_name(id)),
						  "That is for Iceberg tables.",
						  "Leave it out, or set option format to iceberg.");
		if (stream->options.values[id] != NULL && option_has(id, OF_FILES) &&
			!destination->takes_file_options)
			refuse_stream(
				stream, psprintf("have option \"%s\"", option_name(id)),
				"That is for files, and its destination is a table.",
				"Leave it out, or give a destination such as file:///path or s3://bucket/path.");
	}
	if (capture->check_options != NULL)
		capture->check_options(stream);
	if (destination->check_options != NULL)
		destination->check_options(stream);
	if (capture->delivers_events && destination->open_events == NULL)
		refuse_stream(stream, "follow the log", "Its destination takes no events.",
					  "Use a cursor_column, or mode full.");
}

/* As far as that shows without the tables. */
void
require_sensible_options(const Stream *stream)
{
	const char *cursor = stream_option(stream, OPT_CURSOR_COLUMN);
	bool has_table = stream_option(stream, OPT_SOURCE_TABLE) != NULL;

	if (!has_table && stream_option(stream, OPT_QUERY) == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("stream \"%s\" needs a source_table", stream_name(stream)),
			 errhint(
				 "Name the table to read, or give a query. incsync_discover lists the tables.")));
	if (!has_table && stream_waits_for_table(stream))
		refuse_stream(stream, "wait for a table without a source_table",
					  "Its query does not say which table to wait for.",
					  "Give source_table beside query.");
	if (stream->is_group && stream_option(stream, OPT_QUERY) != NULL &&
		!query_has_variable(stream_option(stream, OPT_QUERY), "stream_table"))
		refuse_stream(
			stream, "have the same query for every table",
			"Its source_table is a pattern, which makes it a group.",
			"Write {stream_schema}.{stream_table} in the query, in place of a table's name.");
	if (query_has_variable(stream_option(stream, OPT_QUERY), VALUE_VARIABLE) &&
		(!capture_of(stream)->follows_cursor || (cursor != NULL && names_xmin(cursor))))
		refuse_stream(stream, "have " VALUE " in its query",
					  "With mode full or cursor xmin, it saves no value of a column.",
					  "Name a cursor_column, or leave the variable out.");
	require_options_fit_methods(stream);
	(void) mask_rules_parse(stream_option(stream, OPT_MASK), NULL);
	consistency_check_options(stream);
	schema_check_options(stream);
	deletes_check_options(stream);
	quarantine_check_options(stream);
	if (stream_option(stream, OPT_TRANSFORM) != NULL)
		transform_check_syntax(stream_option(stream, OPT_TRANSFORM));
}

void
require_steady_outputs(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	const char *call = plan->table->volatile_output || !plan->transform
						   ? plan->table->volatile_output
						   : plan->transform->volatile_output;

	if (call != NULL &&
		(destination_of(stream)->compares_rows || call == plan->table->volatile_output) &&
		stream_keeping(stream) != KEEP_PARTITIONS && stream_keeping(stream) != KEEP_LATEST &&
		stream_keeping(stream) != KEEP_SNAPSHOTS)
		refuse_stream(
			stream,
			psprintf("have %s in a column with write_mode %s", call,
					 stream_option(stream, OPT_WRITE_MODE)),
			"A row would seem to have changed each time that it is read.",
			"Add a column " SYNCED_AT_COLUMN
			" to the destination for the time of writing, or give a column of it a default.");
}

static List *
sharers_of(const Stream *stream)
{
	const DestinationMethods *destination = destination_of(stream);

	return destination->find_sharers ? destination->find_sharers(stream)
									 : streams_sharing_destination(stream);
}

void
require_own_history(const Stream *stream)
{
	foreach_ptr (const Stream, other, sharers_of(stream))
		if (stream_keeping(stream) != KEEP_LATEST || stream_keeping(other) != KEEP_LATEST)
			refuse_stream(
				stream, psprintf("share %s with another stream", stream_table_name(stream)),
				"With write_mode append or scd2, each would take the other's rows for its own.",
				"Give each stream its own source_tag, or its own destination.");
}

/* A stream must not join one that would remove its rows. */
void
require_no_deleting_neighbour(const Stream *stream)
{
	foreach_ptr (const Stream, other, sharers_of(stream))
		if (stream_removes_rows(other))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("stream \"%s\" cannot share %s with a stream that applies deletes",
						stream_name(stream), stream_table_name(stream)),
				 errdetail("That stream would remove this one's rows."),
				 errhint(
					 "Give each stream its own destination or source_tag, or set option deletes of the other to ignore.")));
}

static void
warn_of_value(const Stream *stream, const char *problem, const char *hint)
{
	ereport(WARNING, (errmsg("the query of stream \"%s\" %s", stream_name(stream), problem),
					  errhint("%s, or use " RANGE ".", hint)));
}

/* Mistakes that are easy to make, and that no run would notice. */
void
warn_of_lossy_query(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	const char *sql = stream_option(stream, OPT_QUERY);
	bool is_exclusive = false;

	if (plan->table->has_limit && capture_of(stream)->follows_cursor)
		ereport(
			WARNING,
			(errmsg(
				 "the query of stream \"%s\" has a LIMIT, and the checkpoint may pass the rows that it leaves out",
				 stream_name(stream)),
			 errhint("To read less at a time, use option max_run_rows.")));
	if (!query_has_variable(stream_option(stream, OPT_QUERY), VALUE_VARIABLE))
		return;
	foreach_ptr (const SqlPiece, piece, user_sql_split("query", sql))
	{
		const char *text = trim_spaces(piece->text);

		is_exclusive |= same_text(piece->variable, VALUE_VARIABLE) && text[0] != '\0' &&
						text[strlen(text) - 1] == '>';
	}
	if (is_exclusive)
		warn_of_value(stream,
					  "has > " VALUE ", which misses a later row with the same cursor value",
					  "Write >=");
	if (strstr(folded_name(sql), "null") == NULL && strstr(folded_name(sql), "coalesce") == NULL &&
		strstr(folded_name(sql), "greatest") == NULL)
		warn_of_value(stream, "may return nothing on the first run, when " VALUE " is NULL",
					  "Add OR " VALUE " IS NULL");
}

/* For a stream that is stored. */
void
require_verifiable(const Stream *stream)
{
	const char *schedule = stream_option(stream, OPT_VERIFY_SCHEDULE);

	if (schedule == NULL)
		return;
	schedule_check(schedule, "{}");
	stream_require_worker_owner(stream);
	if (!destination_of(stream)->compares_rows)
		refuse_stream(stream, "have option verify_schedule with files",
					  "While the source is written, a stale file cannot be told from a wrong one.",
					  "Call incsync_verify after a run.");
	if (stream_keeping(stream) == KEEP_SNAPSHOTS ||
		(stream_follows_log(stream) && stream->group_id == 0 && !stream->is_group &&
		 !stream->is_unchecked && !stream_finds_by_key(stream)))
		refuse_stream(
			stream,
			psprintf("have option verify_schedule with %s",
					 stream_follows_log(stream) ? "events that have no key" : "snapshots"),
			"Those do not say what rows the source has now.", "Leave it out.");
}
