/*
 * What follows from giving a stream a mask, or another one.
 *
 * The next run reads all rows again, but that brings only those that the source still has, and
 * would add a row whose key is now a hash beside the old one. So the stored values are masked in
 * place, in the transaction that changes the rule.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/checkpoints.h"
#include "catalog/runs.h"
#include "common/error.h"
#include "common/list.h"
#include "run/consistency.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/schema.h"
#include "source/mask.h"
#include "source/selection.h"
#include "stream/remask.h"

typedef struct Comparison
{
	const Stream *before;
	StreamPlan *plan;
	List *changes; /* of Remasking */
	bool reveals_key;
	bool computes_from_hidden; /* the transform, from a column that is newly masked */
} Comparison;

static void
warn_of_unmatched_rule(const char *pattern, const char *place, const List *names)
{
	ereport(WARNING,
			(errmsg("mask rule \"%s\" matches no column of %s yet", pattern, place),
			 errhint("Its nearest column is %s.", quote_identifier(nearest_name(pattern, names)))));
}

void
remark_on_mask(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	bool is_own = stream->group_id == 0 || names_contain(stream->overridden, option_name(OPT_MASK));
	TableName name = plan_table_name(plan);

	foreach_ptr (
		const char, pattern,
		is_own && (stream->options.given[OPT_MASK] || stream->options.given[OPT_SOURCE_TABLE])
			? mask_rules_unmatched(mask_rules_parse(stream_option(stream, OPT_MASK), NULL), &name,
								   plan->table)
			: NIL)
		warn_of_unmatched_rule(pattern, source_table_label(plan->table),
							   source_column_names(plan->table->columns));
}

void
remark_on_mask_of_group(const Stream *group)
{
	const List *rules = group->options.given[OPT_MASK]
							? mask_rules_parse(stream_option(group, OPT_MASK), NULL)
							: NIL;
	List *unmatched = mask_rules_unmatched(rules, &(TableName){0}, &(SourceTable){0});
	List *names = NIL;

	foreach_ptr (const Stream, member, unmatched ? streams_of_group(group) : NIL)
	{
		SourceTable table = {0};

		foreach_ptr (char, name, member->source_columns)
		{
			table.columns = lappend(table.columns, palloc(sizeof(SourceColumn)));
			*(SourceColumn *) llast(table.columns) = (SourceColumn){name};
		}
		names = list_concat(names, member->source_columns);
		unmatched = list_difference_ptr(
			unmatched,
			list_difference_ptr(
				unmatched,
				mask_rules_unmatched(
					rules, linitial(table_name_spellings(stream_option(member, OPT_SOURCE_TABLE))),
					&table)));
		if (unmatched == NIL)
			return;
	}
	foreach_ptr (const char, pattern, names ? unmatched : NIL)
		warn_of_unmatched_rule(pattern, psprintf("group \"%s\"", stream_name(group)), names);
}

/* To edit the mask for another reason is no decision about a column that a rename has taken out of
 * it. */
void
require_rules_for_renamed_columns(const StreamPlan *plan)
{
	const Stream *before = stream_reload(plan->stream->id);
	const List *old_rules = mask_rules_parse(stream_option(before, OPT_MASK), NULL);
	const List *rules = mask_rules_parse(stream_option(plan->stream, OPT_MASK), NULL);
	TableName table = plan_table_name(plan);

	foreach_ptr (const SourceColumn, column, rules ? plan->table->columns : NIL)
	{
		const char *former_name =
			selection_masked_as(plan->table, column, before->excluded_columns);

		if (former_name != NULL && !mask_rules_decide(old_rules, &table, column) &&
			!mask_rules_decide(rules, &table, column))
			report_unmasked_by_rename(column, former_name);
	}
}

/* A column or its table may have been renamed since, and then only the stream's record tells. */
static Mask
former_mask(const Comparison *comparison, const SourceColumn *column)
{
	const List *rules = mask_rules_parse(stream_option(comparison->before, OPT_MASK), NULL);
	const char *former_name =
		selection_masked_as(comparison->plan->table, column, comparison->before->excluded_columns);
	TableName table = plan_table_name(comparison->plan);
	const Mask *mask = mask_rule_for(rules, &table, former_name ? former_name : column->name,
									 column->original_name);

	if (former_name != NULL && (mask == NULL || mask->kind == MASK_KEEP))
		mask = mask_rule_for(rules, &(TableName){0}, former_name, NULL);
	return mask ? *mask : (Mask){MASK_KEEP};
}

static bool
hides_otherwise(const SourceColumn *column, Mask former)
{
	if (column_is_hashed(column))
		return former.kind == MASK_KEEP;
	return column->mask != NULL && (column->mask->kind != former.kind ||
									!same_text(column->mask->constant, former.constant));
}

static bool
is_used_by_computed_output(const Transform *transform, int attnum)
{
	foreach_ptr (const SourceColumn, output, transform ? transform->outputs : NIL)
		if (output->origin == NULL &&
			bms_is_member(attnum,
						  list_nth(transform->used_by_output, foreach_current_index(output))))
			return true;
	return false;
}

static void
compare_masks(Comparison *comparison)
{
	const StreamPlan *plan = comparison->plan;

	foreach_ptr (SourceColumn, column, plan->table->columns)
	{
		Mask former = former_mask(comparison, column);

		comparison->reveals_key |= former.kind == MASK_HASH && column->mask == NULL &&
								   list_member_ptr(plan_source_key(plan), column);
		if (former.kind != MASK_KEEP && column->mask == NULL)
			ereport(WARNING, (errmsg("stream \"%s\" no longer masks column \"%s\"",
									 stream_name(plan->stream), column->name),
							  plan->stream->group_id != 0
								  ? errdetail("A member's own mask takes the place of its group's.")
								  : 0));
		if (!hides_otherwise(column, former))
			continue;
		comparison->computes_from_hidden |=
			is_used_by_computed_output(plan->transform, foreach_current_index(column) + 1);
		foreach_ptr (const SourceColumn, output, plan->output->columns)
		{
			if (plan_origin(plan, output->name) != column)
				continue;
			comparison->changes = lappend(comparison->changes, palloc(sizeof(Remasking)));
			*(Remasking *) llast(comparison->changes) = (Remasking){output->name, column};
		}
	}
}

static void
mask_in_place(void *argument)
{
	const Comparison *comparison = argument;

	destination_of(comparison->plan->stream)->mask_stored(comparison->plan, comparison->changes);
}

static void
mask_as_stream_writes(void *argument)
{
	write_as_stream_asks(((Comparison *) argument)->plan->stream, mask_in_place, argument);
}

/* The detail of a constraint's error has the row. */
static void
mask_or_refuse(Comparison *comparison)
{
	ErrorData *error = catch_all_but_cancel(mask_as_stream_writes, comparison);

	if (error != NULL &&
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
		refuse_stream(
			comparison->plan->stream, "mask the rows that it has stored",
			psprintf("A constraint refuses that: %s.", error->message),
			"Drop the constraint, and add it again afterwards if the masked rows meet it.");
	if (error != NULL)
		ReThrowError(error);
}

static void
warn_of_what_stays(const Comparison *comparison)
{
	const Stream *stream = comparison->plan->stream;
	bool keeps_old_rows = stream_keeping(stream) == KEEP_PARTITIONS
							  ? !stream_removes_rows(stream)
							  : !option_is(&stream->options, OPT_WRITE_MODE, "merge");

	if (destination_of(stream)->mask_stored == NULL && keeps_old_rows &&
		(comparison->changes != NIL || comparison->computes_from_hidden))
		ereport(
			WARNING,
			(errmsg(
				 "the files that stream \"%s\" does not write again keep the values that are now masked",
				 stream_name(stream)),
			 errhint("%s", stream_keeping(stream) == KEEP_PARTITIONS
							   ? overwrite_hint(stream)
							   : "Give it another destination, and remove the old folder.")));
	else if (destination_of(stream)->mask_stored != NULL && comparison->computes_from_hidden &&
			 (keeps_old_rows || !option_is(&stream->options, OPT_DELETES, "hard")))
		ereport(
			WARNING,
			(errmsg(
				 "rows that stream \"%s\" does not write again keep what its transform has computed from the values that are now masked",
				 stream_name(stream)),
			 errhint(
				 "Those are earlier versions, and rows that the source has deleted. Update or delete them.")));
}

void
mask_stored_rows(const Stream *before, const Stream *after)
{
	Comparison comparison = {before};
	RoleSwitch caller;

	run_records_forget_data_errors(after);
	if (after->is_unchecked && after->source_columns != NIL)
		ereport(
			WARNING,
			(errmsg(
				 "the rows that stream \"%s\" has stored keep their values, since its source table is missing",
				 stream_name(after)),
			 errhint("Update or delete them.")));
	if (after->is_group || after->is_unchecked || !streams_have_same_table(before, after))
		return;

	/* A mirror changes the types, and drops the constraints that masked rows would break. */
	schema_follow_now(after);
	caller = stream_act_as_owner(after);
	comparison.plan = plan_open(after);
	compare_masks(&comparison);
	if (destination_of(after)->mask_stored != NULL)
		mask_or_refuse(&comparison);
	plan_close(comparison.plan);
	role_leave(caller);
	warn_of_what_stays(&comparison);

	/* No hash tells which row it was. */
	if (comparison.reveals_key)
		checkpoint_reset(after, &(Checkpoint){.overwriting = true});
}
