/*
 * A table as a destination: opening it, and writing a chunk to it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "dest/table/duplicates.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "dest/table/apply.h"
#include "dest/table/deferral.h"
#include "dest/table/key.h"
#include "dest/table/sequences.h"
#include "dest/table/table.h"
#include "run/joint.h"
#include "run/order.h"
#include "run/quarantine.h"
#include "site/site.h"
#include "source/types.h"

Keeping
table_keeping(const Stream *stream)
{
	if (option_is(&stream->options, OPT_WRITE_MODE, "merge") && stream->key_columns == NIL &&
		stream->compared_columns != NIL)
		return KEEP_DUPLICATES;
	if (!option_is(&stream->options, OPT_WRITE_MODE, "append"))
		return option_is(&stream->options, OPT_WRITE_MODE, "scd2") ? KEEP_PERIODS : KEEP_LATEST;

	return stream->key_columns != NIL ? KEEP_VERSIONS : KEEP_ROWS;
}

void
report_own_source(const StreamPlan *plan)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("stream \"%s\" would write to its own source table %s",
						   stream_name(plan->stream), plan->table->sql_name),
					errhint("Name another table as destination, or give a source.")));
}

void
plan_check_not_own_source(const StreamPlan *plan)
{
	if (plan->reader->source == NULL && OidIsValid(plan->table->oid) &&
		plan->stream->destination == plan->table->oid)
		report_own_source(plan);
}

/* Whether values that differ at the source also differ in the destination's index. */
static bool
key_column_keeps_distinct(const SourceColumn *column, const Target *target, const KeyColumn *key)
{
	Form_pg_attribute attribute = target_attribute(target, key->column);
	const TableName *loose = &key->index->loose_collation;
	int32 typmod = attribute->atttypmod;
	Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);

	if (loose->table != NULL && !(same_text(loose->schema, column->collation.schema) &&
								  same_text(loose->table, column->collation.table)))
		return false;
	if (column_is_carried(target, attribute))
		return column_has_type_of(target, attribute, column);
	if (type == TEXTOID || (type == VARCHAROID && typmod == -1))
		return true;
	if (type_is_integer(type) && type_is_integer(column->base_type))
		return true;
	return column_has_base_type(column, type) && (typmod == -1 || typmod == column->base_typmod);
}

static bool
key_keeps_distinct(const StreamPlan *plan, const Target *target)
{
	foreach_ptr (const KeyColumn, key, target->key)
	{
		const SourceColumn *origin =
			plan_origin(plan, shape_column_name(&target->shape, key->column));

		if (origin != NULL && !key_column_keeps_distinct(origin, target, key))
			return false;
	}
	return true;
}

/* With the columns that flow. */
Target *
plan_open_matched_target(const StreamPlan *plan, LOCKMODE lock)
{
	Target *target = target_open_for(plan, lock);
	List *incoming = source_column_names(plan->output->columns);

	target_match_columns(target, incoming, &plan->provenance);
	target->base = (Destination){target->sql_name, &target->shape,
								 .methods = destination_of(plan->stream), .plan = plan};
	foreach_ptr (char, name, incoming)
		if (!target_has_column(target, name))
			target->base.lacking = lappend(target->base.lacking, name);
	return target;
}

/* Ready to be written. */
Target *
plan_open_target(const StreamPlan *plan, LOCKMODE lock)
{
	Target *target;

	plan_check_not_own_source(plan);
	target = plan_open_matched_target(plan, lock);
	target_find_key_index(target);
	target_check_privileges(target);
	if (target->is_for_writing)
		target_check_masks(target);
	target->base.keeps_keys_distinct = key_keeps_distinct(plan, target);
	target->base.takes_rows_again = stream_finds_by_key(plan->stream);
	return target;
}

Destination *
table_open_destination(const StreamPlan *plan, LOCKMODE lock)
{
	return &plan_open_target(plan, lock)->base;
}

void
table_close_destination(Destination *destination)
{
	target_close((Target *) destination);
}

WriteMethod
target_write_method(const Target *target, const Pass *pass)
{
	const StreamPlan *plan = target->base.plan;
	bool keys_are_unique = plan_rows_have_own_keys(plan, &target->base) &&
						   !(plan->transform && plan->transform->may_repeat);

	if (stream_keeping(plan->stream) == KEEP_DUPLICATES)
		return choose_write_method(target, pass->into_empty, false);
	if (!stream_finds_by_key(plan->stream))
		return choose_write_method(target, !pass_compares_without_key(plan, pass), false);

	/* In a merged table, the unique index tells if a key does come twice. */
	if (stream_keeps_history(plan->stream) && !plan_copies_each_key_once(plan, &target->base))
		return choose_write_method(target, false, keys_are_unique);
	return choose_write_method(target, pass->into_empty, keys_are_unique);
}

typedef struct TableSinks
{
	SinkMaker base;
	const Target *target;
	WriteMethod method;
	RowFocus *focus;
} TableSinks;

static Sink *
open_another_sink(SinkMaker *maker)
{
	const TableSinks *sinks = (TableSinks *) maker;

	return table_sink_open(sinks->target, sinks->method, sinks->focus);
}

/* Rows that only trade unique values must not be taken for bad ones. */
static Sink *
open_sink_of_chunk(const Target *target, Chunk *chunk, Quarantine *quarantine)
{
	WriteMethod method =
		chunk->writes_at_once ? WRITE_AT_ONCE : target_write_method(target, chunk->pass);
	bool merges = stream_keeping(target->stream) == KEEP_LATEST;
	TableSinks *sinks;

	if (quarantine == NULL)
		return table_sink_open(target, method, chunk->rows.focus);
	sinks = palloc(sizeof(TableSinks));
	*sinks = (TableSinks){
		{.open = open_another_sink,
		 .needs_all_rows = chunk->writes_at_once || target_refers_to_itself(target) ||
						   (!merges && (method == WRITE_MERGE || method == WRITE_COPY_AND_MERGE)),
		 .quarantine = quarantine},
		target,
		merges && quarantine->takes_conflicts ? WRITE_AT_ONCE : method,
		chunk->rows.focus};
	chunk->rows.maker = &sinks->base;
	return &sinks->base.totals;
}

/* quarantine may be NULL. */
void
table_write_through_sink(Destination *destination, Chunk *chunk, Quarantine *quarantine)
{
	Sink *sink = open_sink_of_chunk((Target *) destination, chunk, quarantine);
	bool has_own_keys = plan_rows_have_own_keys(destination->plan, destination);

	chunk->rows.keeps_order = !has_own_keys;
	chunk_move_rows(chunk, sink);
	if (sink->superseded > 0 && has_own_keys && destination->plan->transform != NULL)
		run_warn(
			chunk->attempt->run,
			"the transform makes several rows with the same key out of one, and only one of them is kept",
			"Join on unique columns, or give the stream an upsert_key that tells the rows apart.");
}

void
table_write_rows(Destination *destination, Chunk *chunk)
{
	const Target *target = (Target *) destination;
	Quarantine *quarantine = quarantine_open(chunk);

	if (stream_keeping(target->stream) == KEEP_DUPLICATES &&
		(!chunk->pass->into_empty || target_has_foreign_keys(target)))
		duplicates_write(chunk, quarantine);
	else
		table_write_through_sink(destination, chunk, quarantine);
}

static bool
is_of_family(const Target *target, const char *sql_name)
{
	foreach_ptr (const RemoteRelative, relative, target->remote ? target->remote->family : NIL)
		if (same_text(relative->sql_name, sql_name))
			return true;
	foreach_oid (relid, target->remote ? NIL : find_all_inheritors(target->oid, NoLock, NULL))
		if (same_text(relation_sql_name(relid), sql_name))
			return true;
	return false;
}

bool
table_rows_depend_on_each_other(const Stream *stream, const ErrorData *error)
{
	bool is_reference = error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION;
	bool is_found = error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
					error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION;
	RoleSwitch caller;
	Target *target;

	if (!stream_finds_by_key(stream) || error->schema_name == NULL || error->table_name == NULL ||
		!(is_reference || is_found))
		return false;
	caller = stream_act_as_owner(stream);
	target = target_open(stream, AccessShareLock);
	foreach_ptr (const ForeignKey, key, is_reference ? foreign_keys_into(target, target->oid) : NIL)
		is_found |= same_text(key->name, error->constraint_name) &&
					is_of_family(target, site_respell_name(key->referring_name));
	is_found &=
		is_of_family(target, quote_qualified_identifier(error->schema_name, error->table_name));
	target_close(target);
	role_leave(caller);
	return is_found;
}

EventSink *
table_open_events(Destination *destination, Chunk *chunk)
{
	const Stream *stream = destination->plan->stream;
	TableEvents *sink = palloc(sizeof(TableEvents));

	*sink = (TableEvents){
		.target = (Target *) destination,
		.keys_are_unique = plan_rows_have_own_keys(destination->plan, destination),
		.writes_at_once =
			chunk->writes_at_once || (chunk->attempt->run->sifting == SIFT_CONFLICTS &&
									  stream_keeping(stream) == KEEP_LATEST),
		.remover = remover_create((Target *) destination,
								  option_is(&stream->options, OPT_DELETES, "soft"), true),
		.focus = &chunk->attempt->focus};
	sink->remover->making_room = chunk->makes_room ? chunk->attempt->run : NULL;
	return table_events_open(sink);
}

/* At a commit, their errors could be neither explained nor retried. Only a caller's own transaction
 * may leave them for that. */
void
table_check_rows(const Destination *destination, const Run *run)
{
	const Target *target = (const Target *) destination;
	bool has_deferrable = false;

	if (run_is_writing_jointly(run) && !run->joint->round->puts_off_nothing)
		return;
	foreach_ptr (const RemoteTrigger, trigger, target->remote ? target->remote->triggers : NIL)
		has_deferrable |= trigger->is_deferrable;
	if (has_deferrable)
		(void) site_query(target->server, SITE_WRITES, "SET CONSTRAINTS ALL IMMEDIATE");
	else if (target->remote == NULL && run->request->host != NULL)
		AfterTriggerSetState(&(ConstraintsSetStmt){T_ConstraintsSetStmt});
}

/* The rows of a pass only add to the table, but events may empty it. */
void
table_finish_chunk(Destination *destination, Chunk *chunk)
{
	const Target *target = (Target *) destination;
	Checkpoint *checkpoint = chunk->attempt->checkpoint;
	bool has_events = chunk->pass == NULL;

	table_check_rows(destination, chunk->attempt->run);
	if (target_refers_to_itself(target) &&
		(target->server != NULL || !foreign_key_is_put_off(target->oid, target->oid)) &&
		checkpoint_load(target->stream)->actions != checkpoint->actions)
		chunk->attempt->run->has_disturbed_itself = true;

	if ((has_events || (chunk->is_last && chunk->range == NULL)) &&
		option_bool(&target->stream->options, OPT_SYNC_SEQUENCES))
		sequences_advance(target, shape_column_names(&target->shape));
	if ((has_events && chunk->counts.deleted > 0) || !checkpoint->destination_has_rows)
		checkpoint->destination_has_rows = !table_is_empty(destination);
}

const DestinationMethods table_destination = {
	TABLE_METHODS,
	.write_together = table_write_together,
	.may_skip_references = table_may_skip_references,
	.check_references = table_check_references,
	.definition_versions = table_definition_versions,
	.rows_version = table_rows_version,
	.check_deletes = table_deletes_check,
	.complete = table_define_complete,
};
