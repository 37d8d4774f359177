/*
 * What a stream does when the columns of its source change.  Filling a new column
 * for old rows is not done here: any pass that has gained a column reads all rows.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/settings.h"
#include "dynamic/binding.h"
#include "run/evolve.h"
#include "schema/alter.h"
#include "source/selection.h"
#include "source/widen.h"

typedef struct ColumnChange
{
	const char *name;
	const char *old_type;		/* NULL if it is new */
	const SourceColumn *column; /* NULL if it is gone */

	/* Its namesake in the destination. */
	bool is_stored;
	FormData_pg_attribute stored;
} ColumnChange;

static ColumnChange *
make_change(const Target *target, const char *name, const char *old_type,
			const SourceColumn *column)
{
	ColumnChange *change = palloc(sizeof(ColumnChange));
	int attnum = target ? get_attnum(RelationGetRelid(target->relation), name) : 0;

	*change = (ColumnChange){name, old_type, column, attnum > 0};
	if (change->is_stored)
		memcpy(&change->stored, TupleDescAttr(RelationGetDescr(target->relation), attnum - 1),
			   ATTRIBUTE_FIXED_PART_SIZE);
	return change;
}

/* Since the columns were last accepted.  A lost key column is an error under any policy. */
static List *
find_changes(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	Target *target = stream_writes_files(stream) ? NULL : plan_open_target(plan, AccessShareLock);
	List *changes = NIL;
	ListCell *name;
	ListCell *type;
	ListCell *cell;

	forboth (name, stream->source_columns, type, stream->source_types)
	{
		const SourceColumn *column = source_column_find(plan->output, lfirst(name));

		if (column == NULL || strcmp(column->type_label, lfirst(type)) != 0)
			changes = lappend(changes, make_change(target, lfirst(name), lfirst(type), column));
	}
	foreach (cell, plan->output->columns)
	{
		const SourceColumn *column = lfirst(cell);

		if (!names_contain(stream->source_columns, column->name))
			changes = lappend(changes, make_change(target, column->name, NULL, column));
	}
	if (target != NULL)
		target_close(target);
	return changes;
}

static char *
describe_change(const ColumnChange *change)
{
	if (change->column == NULL)
		return psprintf("source column \"%s\" is gone", change->name);
	if (change->old_type == NULL)
		return psprintf("source column \"%s\" is new", change->name);
	return psprintf("source column \"%s\" changed from %s to %s", change->name, change->old_type,
					change->column->type_label);
}

static char *
accept_hint(const Stream *stream)
{
	return psprintf("To accept that, run: SELECT incsync_alter_stream(%s, '{}');",
					quote_literal_cstr(stream_name(stream)));
}

/* Returns whether the stored column is too narrow for the source's, and sets what it should be. */
static bool
needs_widening(const StreamPlan *plan, const ColumnChange *change, NewColumn *wider)
{
	const FormData_pg_attribute *stored = &change->stored;
	LocalType both = type_holding_both((LocalType){stored->atttypid, stored->atttypmod},
									   local_type_of(plan->reader, change->column));

	*wider = (NewColumn){change->name, both.type, both.typmod, stored->attcollation};
	return !stored->attgenerated &&
		   (both.type != stored->atttypid || both.typmod != stored->atttypmod);
}

static Warning *
warn_of_gone_column(const ColumnChange *change, const char *hint)
{
	return make_warning(psprintf("%s, so its copy is no longer updated", describe_change(change)),
						hint);
}

static Warning *
warn_of_change(const StreamPlan *plan, const ColumnChange *change)
{
	const Stream *stream = plan->stream;
	char *destination;
	NewColumn wider;

	if (stream_writes_files(stream))
		return make_warning(psprintf("%s%s", describe_change(change),
									 change->old_type ? "" : ", and is not written"),
							accept_hint(stream));
	destination = relation_sql_name(stream->destination);
	if (change->old_type == NULL && !change->is_stored)
		return make_warning(
			psprintf("new source column \"%s\" is not copied", change->name),
			psprintf("To copy it, add it to %s, or set on_schema_change to evolve. %s", destination,
					 accept_hint(stream)));
	if (change->old_type == NULL || !change->is_stored)
		return NULL;
	if (change->column == NULL)
		return warn_of_gone_column(change, accept_hint(stream));
	if (needs_widening(plan, change, &wider) ||
		!column_can_be_assigned(change->column, getBaseType(change->stored.atttypid)))
		return make_warning(psprintf("%s, which its copy may not hold", describe_change(change)),
							psprintf("Change its type in %s, or set on_schema_change to evolve. %s",
									 destination, accept_hint(stream)));
	return NULL;
}

/* For the changes that the destination has not followed. */
List *
schema_warnings(const StreamPlan *plan)
{
	List *warnings = NIL;
	ListCell *cell;

	foreach (cell, find_changes(plan))
	{
		Warning *warning = stream_schema_policy_is(plan->stream, "ignore")
							   ? warn_of_change(plan, lfirst(cell))
							   : make_warning(describe_change(lfirst(cell)), NULL);

		if (warning != NULL)
			warnings = lappend(warnings, warning);
	}
	return warnings;
}

static Warning *
add_column(const StreamPlan *plan, const SourceColumn *column)
{
	LocalType local = local_type_of(plan->reader, column);
	NewColumn added = {column->name, local.type, local.typmod, local_collation_of(column)};

	/* The rows that are there already would violate a domain's NOT NULL. */
	if (DomainHasConstraints(added.type))
		added.type = getBaseTypeAndTypmod(added.type, &added.typmod);
	destination_add_column(plan->stream->destination, &added);
	return make_routine_warning(psprintf("added column \"%s\" of type %s to %s", added.name,
										 format_type_with_typemod(added.type, added.typmod),
										 relation_sql_name(plan->stream->destination)));
}

static Warning *
widen_column(const StreamPlan *plan, const ColumnChange *change)
{
	Oid table = plan->stream->destination;
	NewColumn wider;
	bool is_narrow = needs_widening(plan, change, &wider);
	int level;

	if (!column_can_be_assigned(change->column, getBaseType(wider.type)))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("%s, and no wider type holds both", describe_change(change)),
						errhint("Change the type of its copy in %s: text holds any value.",
								relation_sql_name(table))));
	if (!is_narrow)
		return NULL;

	level = settings_push_lock_timeout(MENDING_LOCK_TIMEOUT);
	binding_release_table(table);
	settings_pop(level);
	destination_widen_column(table, &wider, plan->reader->writers_zone);
	return make_routine_warning(psprintf("widened column \"%s\" of %s to %s", wider.name,
										 relation_sql_name(table),
										 format_type_with_typemod(wider.type, wider.typmod)));
}

static Warning *
follow_change(const StreamPlan *plan, const ColumnChange *change)
{
	if (stream_writes_files(plan->stream))
		return change->column ? make_routine_warning(describe_change(change))
							  : make_warning(describe_change(change), NULL);
	if (!change->is_stored)
		return change->old_type == NULL ? add_column(plan, change->column) : NULL;
	if (change->column != NULL)
		return widen_column(plan, change);

	if (change->stored.attnotnull && !change->stored.atthasdef && !change->stored.attidentity)
		destination_allow_nulls(plan->stream->destination, change->name);
	return warn_of_gone_column(change, NULL);
}

static void
report_changes(const StreamPlan *plan, List *changes)
{
	const Stream *stream = plan->stream;
	ListCell *cell;

	foreach (cell, changes)
		lfirst(cell) = describe_change(lfirst(cell));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the columns of %s have changed: %s", source_table_label(plan->output),
						   join_strings(changes, "; ")),
					errdetail("Option on_schema_change is fail."),
					errhint("Change the destination as needed. %s", accept_hint(stream))));
}

/* Takes the columns as they now are.  Saves nothing. */
void
schema_accept(Stream *stream, const StreamPlan *plan)
{
	stream->source_columns = source_column_names(plan->output->columns);
	stream->source_types = source_column_types(plan->output->columns);
	stream->excluded_columns = selection_exclusions(plan->table);
}

/* Its values stay, which someone who has just left out a secret must learn. */
static void
warn_of_abandoned_column(const Stream *stream, const char *name)
{
	char *table = relation_sql_name(stream->destination);

	ereport(WARNING,
			(errmsg("column \"%s\" of %s is no longer updated, and keeps its values", name, table),
			 errhint("To remove them, run: ALTER TABLE %s DROP COLUMN %s;", table,
					 quote_identifier(name))));
}

/* For changes that the user has made to the stream itself.  Saves nothing. */
void
schema_follow_definition(Stream *stream, const StreamPlan *plan)
{
	ListCell *cell;

	foreach (cell, find_changes(plan))
	{
		const ColumnChange *change = lfirst(cell);
		const Warning *outcome =
			stream_schema_policy_is(stream, "evolve") ? follow_change(plan, change) : NULL;

		if (change->column == NULL && change->is_stored)
			warn_of_abandoned_column(stream, change->name);
		else if (outcome != NULL)
			ereport(NOTICE, (errmsg_internal("%s", outcome->message)));
		else if (change->old_type == NULL && !change->is_stored)
			ereport(WARNING, (errmsg("column \"%s\" is not copied, since %s lacks it", change->name,
									 relation_sql_name(stream->destination)),
							  errhint("Add it there, and the next run fills it.")));
	}
	schema_accept(stream, plan);
}

static List *
act_on_changes(const StreamPlan *plan, List *changes)
{
	List *warnings = NIL;
	ListCell *cell;

	if (changes != NIL && stream_schema_policy_is(plan->stream, "fail"))
		report_changes(plan, changes);
	foreach (cell, changes)
	{
		Warning *warning = stream_schema_policy_is(plan->stream, "evolve")
							   ? follow_change(plan, lfirst(cell))
							   : warn_of_change(plan, lfirst(cell));

		if (warning != NULL)
			warnings = lappend(warnings, warning);
	}
	return warnings;
}

/* Act on any changes as the stream's policy says.  Returns whether that has changed the stream. */
bool
schema_evolve(const StreamPlan *plan, List **warnings)
{
	Stream stream = *plan->stream;
	List *changes = find_changes(plan);

	*warnings = act_on_changes(plan, changes);
	stream.excluded_columns = selection_exclusions(plan->table);
	if (changes != NIL && stream_schema_policy_is(&stream, "evolve"))
		schema_accept(&stream, plan);
	else if (same_text(join_identifiers(stream.excluded_columns),
					   join_identifiers(plan->stream->excluded_columns)))
		return false;
	stream_save_source_columns(&stream);
	return true;
}
