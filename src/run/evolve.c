/*
 * What a stream does when the columns of its source change.  Filling a new column
 * for old rows is not done here: any pass that has gained a column reads all rows.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "run/evolve.h"
#include "run/schema.h"
#include "source/selection.h"

static ColumnChange *
make_change(const char *name, const char *old_type, const SourceColumn *column)
{
	ColumnChange *change = palloc(sizeof(ColumnChange));

	*change = (ColumnChange){name, old_type, column};
	return change;
}

/* Since the columns were last accepted.  A lost key column is an error under any policy. */
List *
schema_changes(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;

	List *changes = NIL;
	ListCell *name;
	ListCell *type;

	forboth (name, stream->source_columns, type, stream->source_types)
	{
		const SourceColumn *column = source_column_find(plan->output, lfirst(name));

		if (column == NULL || strcmp(column->type_label, lfirst(type)) != 0)
			changes = lappend(changes, make_change(lfirst(name), lfirst(type), column));
	}
	foreach_ptr (const SourceColumn, column, plan->output->columns)
		if (!names_contain(stream->source_columns, column->name))
			changes = lappend(changes, make_change(column->name, NULL, column));
	if (changes != NIL)
		destination_close(destination_open(plan, AccessShareLock));
	return changes;
}

char *
describe_column_change(const ColumnChange *change)
{
	if (change->column == NULL)
		return psprintf("source column \"%s\" is gone", change->name);
	if (change->old_type == NULL)
		return psprintf("source column \"%s\" is new", change->name);
	return psprintf("source column \"%s\" changed from %s to %s", change->name, change->old_type,
					change->column->type_label);
}

char *
schema_accept_hint(const Stream *stream)
{
	return psprintf("To accept that, run: SELECT incsync_alter_stream(%s, '{}');",
					quote_literal_cstr(stream_name(stream)));
}

/* For a destination that writes the columns that the stream has accepted. */
Warning *
column_change_warning(const StreamPlan *plan, const ColumnChange *change, bool follows)
{
	char *description = describe_column_change(change);

	if (follows)
		return change->column ? make_routine_warning(description) : make_warning(description, NULL);
	return make_warning(
		psprintf("%s%s", description, change->old_type ? "" : ", and is not written"),
		schema_accept_hint(plan->stream));
}

static Warning *
change_column(const StreamPlan *plan, const ColumnChange *change, bool follows)
{
	const DestinationMethods *destination = destination_of(plan->stream);

	return destination->change_column ? destination->change_column(plan, change, follows)
									  : column_change_warning(plan, change, follows);
}

/* For the changes that the destination has not followed. */
List *
schema_warnings(const StreamPlan *plan)
{
	List *warnings = NIL;

	foreach_ptr (const ColumnChange, change, schema_changes(plan))
	{
		Warning *warning = stream_schema_policy_is(plan->stream, "ignore")
							   ? change_column(plan, change, false)
							   : make_warning(describe_column_change(change), NULL);

		if (warning != NULL)
			warnings = lappend(warnings, warning);
	}
	return warnings;
}

static void
report_changes(const StreamPlan *plan, List *changes)
{
	const Stream *stream = plan->stream;
	ListCell *cell;

	foreach (cell, changes)
		lfirst(cell) = describe_column_change(lfirst(cell));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the columns of %s have changed: %s", source_table_label(plan->output),
						   join_strings(changes, "; ")),
					errdetail("Option on_schema_change is fail."),
					errhint("Change the destination as needed. %s", schema_accept_hint(stream))));
}

/* Takes the columns as they now are.  Saves nothing. */
void
schema_accept(Stream *stream, const StreamPlan *plan)
{
	stream->source_columns = source_column_names(plan->output->columns);
	stream->source_types = source_column_types(plan->output->columns);
	stream->excluded_columns = selection_exclusions(plan->table);
}

/*
 * Changing no option at all accepts the source's columns as they now are, unless a run is
 * to follow them.
 */
bool
definition_accepts_columns(const Stream *stream)
{
	const bool *given = stream->options.given;

	return given[OPT_SOURCE] || given[OPT_SOURCE_TABLE] || given[OPT_DESTINATION] ||
		   (!options_any_given(&stream->options, SCOPE_STREAM) &&
			!stream_schema_policy_is(stream, "evolve"));
}

bool
definition_reshapes_rows(const Stream *stream)
{
	const bool *given = stream->options.given;

	return given[OPT_QUERY] || given[OPT_COLUMNS] || given[OPT_EXCLUDE_COLUMNS] ||
		   given[OPT_TRANSFORM] || given[OPT_MASK];
}

/* Act on any changes as the stream's policy says.  Returns whether that has changed the stream. */
bool
schema_evolve(const StreamPlan *plan, Run *run)
{
	Stream stream = *plan->stream;
	List *changes = schema_changes(plan);
	bool follows = stream_schema_policy_is(&stream, "evolve");
	List *warnings = NIL;

	if (changes != NIL && stream_schema_policy_is(&stream, "fail"))
		report_changes(plan, changes);
	foreach_ptr (const ColumnChange, change, follows ? changes : NIL)
		if (change->column != NULL)
			schema_require_seen(plan, change->column);
	foreach_ptr (const ColumnChange, change, changes)
		warnings = lappend(warnings, change_column(plan, change, follows));
	run_report_each(run, warnings);

	stream.excluded_columns = selection_exclusions(plan->table);
	if (changes != NIL && follows)
		schema_accept(&stream, plan);
	else if (same_text(join_identifiers(stream.excluded_columns),
					   join_identifiers(plan->stream->excluded_columns)))
		return false;
	stream_save_source_columns(&stream);
	return true;
}
