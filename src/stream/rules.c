/*
 * Refusing the combinations of options that make no sense.
 */
#include "postgres.h"

#include "common/usersql.h"
#include "run/deletes.h"
#include "source/query.h"
#include "stream/rules.h"
#include "transform/transform.h"

#define VALUE "{" VALUE_VARIABLE "}"
#define RANGE "{" RANGE_VARIABLE "}"

static void
refuse(const Stream *stream, const char *combination, const char *reason, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("stream \"%s\" cannot %s", stream_name(stream), combination),
					errdetail("%s", reason), errhint("%s", hint)));
}

static bool
query_has(const Stream *stream, const char *variable)
{
	return stream_option(stream, OPT_QUERY) != NULL &&
		   query_has_variable(stream_option(stream, OPT_QUERY), variable);
}

static void
require_whole_source(const Stream *stream, const char *action)
{
	if (query_has(stream, VALUE_VARIABLE))
		refuse(
			stream, psprintf("%s, since its query has " VALUE, action),
			"Such a query need not show all rows at once, so a row that it leaves out may not be deleted.",
			"Use " RANGE " in its place.");
}

static void
require_deletes_fit_options(const Stream *stream)
{
	if (!stream_removes_rows(stream) ||
		(stream_appends_events(stream) && option_is(&stream->options, OPT_DELETES, "hard")))
		return;
	require_whole_source(stream, "apply deletes");
	if (stream_writes_files(stream) && option_is(&stream->options, OPT_DELETES, "soft"))
		refuse(stream, "mark deleted rows in files",
			   "A partition is rewritten from the source, which no longer has them.",
			   "Set option deletes to hard or ignore.");
	if (stream_writes_files(stream) && stream_keeping(stream) == KEEP_ROWS)
		refuse(stream, "apply deletes to files that it only adds to",
			   "Only a partition is ever rewritten.",
			   "Put {part_year} and finer variables in the destination, or use mode full.");
	if (stream_keeping(stream) == KEEP_SNAPSHOTS)
		refuse(
			stream, "apply deletes to snapshots",
			"With mode full and write_mode append, a deleted row is one that the next snapshot lacks.",
			"Leave out option deletes, or use write_mode scd2.");
}

/* For a stream with deletes on, or one that is to overwrite. */
void
require_detectable_deletes(const Stream *stream, bool overwriting)
{
	require_deletes_fit_options(stream);
	if (overwriting && (stream_finds_by_key(stream) || stream_keeping(stream) == KEEP_PARTITIONS))
		require_whole_source(stream, "overwrite");
	if (stream_removes_rows(stream) && stream_keeping(stream) == KEEP_ROWS &&
		!stream_follows_log(stream))
		refuse(stream, "apply deletes without a key",
			   "A deleted row cannot be told from a changed one.",
			   "Give an upsert_key, or leave out option deletes.");
}

static void
require_options_fit_destination(const Stream *stream)
{
	const char *destination = stream_option(stream, OPT_DESTINATION);

	if (destination != NULL && destination[0] == '/' && !is_url(destination))
		refuse(stream, psprintf("have the destination %s", destination),
			   "That is neither a table nor a URL.", "For files, put file:// before the path.");
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (option_is_of_files(id) && stream->options.values[id] != NULL &&
			!stream_writes_files(stream))
			refuse(stream, psprintf("have option \"%s\"", option_name(id)),
				   "That is for files, and its destination is a table.",
				   "Leave it out, or give a destination such as file:///path or s3://bucket/path.");
	if (!stream_writes_files(stream))
		return;

	if (option_is(&stream->options, OPT_WRITE_MODE, "scd2"))
		refuse(stream, "write files with write_mode scd2",
			   "Closing a period would change a row in an earlier file.",
			   "Write a table, and export that with a second stream.");
	if (option_is(&stream->options, OPT_WRITE_MODE, "append") &&
		template_has_partitions(destination))
		refuse(stream, "append to partitions", "A partition is rewritten whole.",
			   "Leave out write_mode, or the partition variables.");
	if (option_bool(&stream->options, OPT_SYNC_SEQUENCES))
		refuse(stream, "have option \"sync_sequences\"", "Files have no sequences.",
			   "Leave it out.");
}

static void
require_options_fit_mode(const Stream *stream)
{
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (option_is_of_log(id) && stream->options.values[id] != NULL &&
			!stream_follows_log(stream))
			refuse(stream, psprintf("have option \"%s\"", option_name(id)), "That is for mode log.",
				   "Leave it out, or set it to null.");
	if (!stream_follows_log(stream))
		return;

	if (stream_option(stream, OPT_SOURCE) == NULL)
		refuse(
			stream, "read the log of this database without a source",
			"A log is read through a replication connection.",
			"Add a loopback source with incsync_create_source, which connects to this database, and name that as source.");
	if (stream_option(stream, OPT_QUERY) != NULL)
		refuse(stream, "have a query in mode log", "The log has the changes of tables.",
			   "Use source_table, with the options columns and where, or a transform.");
	if (option_bool(&stream->options, OPT_ROW_SECURITY))
		refuse(stream, "have row_security in mode log", "No policy applies to the log.",
			   "Use option where, or a cursor_column.");
	if (stream_writes_files(stream) &&
		(!stream_appends_events(stream) ||
		 template_has_partitions(stream_option(stream, OPT_DESTINATION))))
		refuse(
			stream, "rewrite files in mode log", "It can only append its events to them.",
			"Leave out write_mode and any partition variables. Or write a table, and export that with a second stream.");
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
		refuse(stream, "wait for a table without a source_table",
			   "Its query does not say which table to wait for.",
			   "Give source_table beside query.");
	if (stream->is_group && stream_option(stream, OPT_QUERY) != NULL &&
		!query_has(stream, "stream_table"))
		refuse(stream, "have the same query for every table",
			   "Its source_table is a pattern, which makes it a group.",
			   "Write {stream_schema}.{stream_table} in the query, in place of a table's name.");
	if (query_has(stream, VALUE_VARIABLE) &&
		(!stream_follows_cursor(stream) || (cursor != NULL && names_xmin(cursor))))
		refuse(stream, "have " VALUE " in its query",
			   "With mode full or cursor xmin, it saves no value of a column.",
			   "Name a cursor_column, or leave the variable out.");
	require_options_fit_mode(stream);
	require_options_fit_destination(stream);
	require_deletes_fit_options(stream);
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

	if (call != NULL && (!stream_writes_files(stream) || call == plan->table->volatile_output) &&
		stream_keeping(stream) != KEEP_PARTITIONS && stream_keeping(stream) != KEEP_LATEST &&
		stream_keeping(stream) != KEEP_SNAPSHOTS)
		refuse(stream,
			   psprintf("have %s in a column with write_mode %s", call,
						stream_option(stream, OPT_WRITE_MODE)),
			   "A row would seem to have changed each time that it is read.",
			   "Add a column " SYNCED_AT_COLUMN
			   " to the destination for the time of writing, or give a column of it a default.");
}

void
require_own_history(const Stream *stream)
{
	ListCell *cell;

	foreach (cell, streams_sharing_destination(stream))
		if (stream_keeping(stream) != KEEP_LATEST || stream_keeping(lfirst(cell)) != KEEP_LATEST)
			refuse(stream,
				   psprintf("share %s with another stream", relation_sql_name(stream->destination)),
				   "With write_mode append or scd2, each would take the other's rows for its own.",
				   "Give each stream its own source_tag, or its own destination.");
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
	ListCell *cell;

	if (plan->table->has_limit && stream_follows_cursor(stream))
		ereport(
			WARNING,
			(errmsg(
				 "the query of stream \"%s\" has a LIMIT, and the checkpoint may pass the rows that it leaves out",
				 stream_name(stream)),
			 errhint("To read less at a time, use option max_run_rows.")));
	if (!query_has(stream, VALUE_VARIABLE))
		return;
	foreach (cell, user_sql_split("query", sql))
	{
		const SqlPiece *piece = lfirst(cell);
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
