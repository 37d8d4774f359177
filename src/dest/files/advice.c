/*
 * Telling the user of a valid definition whose files are likely not what was meant.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"

#include "common/document.h"
#include "dest/files/files.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "source/query.h"

#define EXAMPLE_DECIMAL "decimal(38,10)"
#define MANY_FILES 100
#define SMALL_FILE_BYTES (1024 * 1024L)

/* The group that one kind of advice was last given for, and in which statement. */
typedef struct LastAdvice
{
	int32 group_id;
	TimestampTz statement;
} LastAdvice;

/* Members are defined one by one, and the first that needs some advice speaks for the rest. */
static bool
is_first_of_group(LastAdvice *last, const Stream *stream)
{
	LastAdvice previous = *last;

	*last = (LastAdvice){stream->group_id, GetCurrentStatementStartTimestamp()};
	return stream->group_id == 0 || previous.group_id != last->group_id ||
		   previous.statement != last->statement;
}

static char *
alter_command(const char *stream, const char *options)
{
	return psprintf("SELECT incsync_alter_stream(%s, %s);", quote_literal_cstr(stream),
					quote_literal_cstr(options));
}

/* The option is replaced whole, so the command repeats the types that it has. */
static char *
column_types_hint(const StreamPlan *plan, const List *strings)
{
	List *members = NIL;

	foreach_ptr (const SourceColumn, column, plan->output->columns)
	{
		const char *type = column_type_given(&plan->stream->options, column->name);

		if (list_member_ptr(strings, column))
			type = OidIsValid(column->element.type) ? EXAMPLE_DECIMAL "[]" : EXAMPLE_DECIMAL;
		if (type != NULL)
			members = lappend(members, document_text_member(quote_identifier(column->name), type));
	}
	return psprintf(
		"To write numbers, give option column_types a decimal that holds all values, or double, as in: %s",
		alter_command(stream_name(plan->stream),
					  psprintf("{\"column_types\": %s}", document_object(members))));
}

/* Whether the stored definition has made strings of it too.  before may be NULL. */
static bool
was_string(const Stream *before, const SourceColumn *column)
{
	ListCell *name;
	ListCell *type;

	if (before == NULL || !names_folder(before) ||
		!numbers_become_strings(&before->options, column))
		return false;
	forboth (name, before->source_columns, type, before->source_types)
		if (same_text(lfirst(name), column->name))
			return same_text(lfirst(type), column->type_label);
	return false;
}

static void
report_numbers_as_strings(const Stream *before, const Export *export)
{
	static LastAdvice last;
	const Stream *stream = export->plan->stream;
	List *strings = NIL;

	foreach_ptr (SourceColumn, column, export->outputs)
		if (numbers_become_strings(&stream->options, column) && !was_string(before, column))
			strings = lappend(strings, column);
	if (strings == NIL || !is_first_of_group(&last, stream))
		return;
	ereport(
		NOTICE,
		(errmsg("stream \"%s\" writes numeric columns to Parquet as strings: %s",
				stream_name(stream), join_identifiers(source_column_names(strings))),
		 errdetail(
			 "Without option column_types, only a numeric(p,s) of up to %d digits becomes a decimal.%s",
			 MAX_DECIMAL_DIGITS,
			 stream->group_id != 0
				 ? " Other members may have such columns too: incsync_explain shows them for the group."
				 : ""),
		 errhint("%s", column_types_hint(export->plan, strings))));
}

/* Also under two names. */
static bool
is_partitioned_by_cursor(const Export *export)
{
	const SourceColumn *column = export->column;
	const SourceColumn *cursor = export->plan->cursor->column;

	if (column == NULL || cursor == NULL)
		return false;
	return same_text(column->original_name, cursor->original_name) ||
		   (OidIsValid(column->place_in_query.table) &&
			column->place_in_query.table == cursor->place_in_query.table &&
			column->place_in_query.number == cursor->place_in_query.number);
}

/* A scheduled run looks for deletes only now and then, unless delete_interval says otherwise. */
static char *
duplicates_hint(const Stream *stream)
{
	const char *advice = "If rows are updated, set partition_column to a column that never changes";
	bool is_of_group =
		stream->group_id != 0 && !names_contain(stream->overridden, option_name(OPT_DELETES));

	if (query_has_variable(stream_option(stream, OPT_QUERY), VALUE_VARIABLE))
		return psprintf("%s.", advice);
	return psprintf(
		"%s, or turn on deletes: %s", advice,
		alter_command(stream_name(is_of_group ? stream_reload(stream->group_id) : stream),
					  "{\"deletes\": \"hard\", \"delete_interval\": 0}"));
}

static void
warn_of_duplicates(const Export *export)
{
	static LastAdvice last;
	const Stream *stream = export->plan->stream;
	const bool *given = stream->options.given;

	if (!(given[OPT_DESTINATION] || given[OPT_CURSOR_COLUMN] || given[OPT_PARTITION_COLUMN] ||
		  given[OPT_DELETES] || given[OPT_MODE]) ||
		!is_partitioned_by_cursor(export) || stream_applies_deletes(stream) ||
		!is_first_of_group(&last, stream))
		return;
	ereport(
		WARNING,
		(errmsg(
			 "stream \"%s\" is partitioned by its cursor column \"%s\", so updates can leave duplicates",
			 stream_name(stream), export->label),
		 errdetail(
			 "An update moves the row to a later partition, and the earlier one keeps the old version.%s",
			 stream->group_id != 0 ? " The same may hold for other members of its group." : ""),
		 errhint("%s", duplicates_hint(stream))));
}

/* For a definition that is about to be stored.  before is the stored one, or NULL. */
void
advise_on_definition(const Stream *before, const Export *export)
{
	report_numbers_as_strings(before, export);
	warn_of_duplicates(export);
}

/* As the stream adds that many.  It looks once for each hundred. */
void
warn_of_small_files(const Files *files, int64 first_number, int count)
{
	const Stream *stream = files->stream;
	const char *instead =
		"An Iceberg table merges its own files: give a new stream format iceberg.";
	int small = count;

	if (files->attempt->checkpoint->value == NULL ||
		first_number / MANY_FILES == (first_number + count) / MANY_FILES)
		return;
	foreach_ptr (const StoredFile, file, files_load_expected(stream))
		small += file->bytes < SMALL_FILE_BYTES;
	if (small < MANY_FILES)
		return;
	run_warn(
		files->attempt->run,
		psprintf("the folder has %d small files, which slow its readers", small),
		option_is(&stream->options, OPT_WRITE_MODE, "append")
			? psprintf("Run the stream less often. %s", instead)
			: psprintf(
				  "To replace them with the rows that the source has now, run: SELECT incsync_run(%s, overwrite => true); %s",
				  quote_literal_cstr(stream_name(stream)), instead));
}

/* Files have the columns that the stream has accepted, so there is nothing to alter. */
Warning *
files_change_column(const StreamPlan *plan, const ColumnChange *change, bool follows)
{
	Warning *warning = column_change_warning(plan, change, follows);

	if (follows && change->column != NULL &&
		numbers_become_strings(&plan->stream->options, change->column))
	{
		warning->message =
			psprintf("%s, and is written to Parquet as a string unless column_types names it",
					 warning->message);
		warning->hint =
			column_types_hint(plan, list_make1(unconstify(SourceColumn *, change->column)));
	}
	return warning;
}
