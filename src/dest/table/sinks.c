/*
 * The choice between the sinks that write a table.  One that bypasses the executor
 * is taken only where that leaves out nothing an INSERT would do or check.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "dest/table/deferral.h"
#include "dest/table/execute.h"
#include "dest/table/history.h"
#include "dest/table/key.h"
#include "dest/table/postpone.h"
#include "dest/table/referrers.h"
#include "dest/table/sinks.h"

/* Whether the table's own storage has all its rows, and the user may see them all. */
static bool
is_plain_storage(const Target *target)
{
	Relation relation = target->relation;

	/* TimescaleDB keeps a table's rows elsewhere, and only the planner knows. */
	if (target->is_distributed || OidIsValid(get_extension_oid("timescaledb", true)))
		return false;
	return relation->rd_rel->relkind == RELKIND_RELATION && !relation->rd_rel->relispartition &&
		   check_enable_rls(RelationGetRelid(relation), InvalidOid, true) != RLS_ENABLED;
}

/* events are TRIGGER_TYPE_ bits.  Foreign keys and deferrable constraints are triggers too. */
static bool
has_trigger(const Target *target, int events)
{
	const TriggerDesc *triggers = CopyTriggerDesc(target->relation->trigdesc);

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		if ((triggers->triggers[i].tgtype & events) &&
			trigger_fires(target, target->relation, &triggers->triggers[i]))
			return true;
	return false;
}

/* INSERT would check the NULL against the domain, or let the default see earlier rows. */
static bool
omitted_column_needs_insert(const Target *target, Form_pg_attribute attribute)
{
	Node *expression;

	if (!target_omits(target, attribute))
		return false;

	expression = build_column_default(target->relation, attribute->attnum);
	if (expression == NULL)
		return get_typtype(attribute->atttypid) == TYPTYPE_DOMAIN;
	return !IsA(expression, NextValueExpr) && contain_volatile_functions_not_nextval(expression);
}

/* Under INSERT, it sees the rows before its own. */
static bool
has_volatile_check(const TupleConstr *constraints)
{
	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
		if (contain_volatile_functions(stringToNode(constraints->check[i].ccbin)))
			return true;
	return false;
}

/* Whether new rows need no INSERT statement. */
bool
target_takes_rows_directly(const Target *target)
{
	TupleDesc descriptor = RelationGetDescr(target->relation);

	for (int i = 0; i < descriptor->natts; i++)
		if (omitted_column_needs_insert(target, TupleDescAttr(descriptor, i)))
			return false;
	return is_plain_storage(target) && !has_trigger(target, TRIGGER_TYPE_INSERT) &&
		   !has_volatile_check(descriptor->constr);
}

/* Although they differ for the lookup.  The INSERT refuses such rows, if it gets both. */
static bool
keys_may_collide(const Target *target)
{
	foreach_int (column, target->shape.key)
		if (target_attribute(target, column)->attgenerated)
			return true;
	return target->has_several_key_indexes;
}

/* COPY knows no policies.  The staged sink does what must come between comparing and writing. */
static WriteMethod
choose_method_for_server(const Target *target, bool rows_are_new, bool keys_are_unique)
{
	Keeping keeping = stream_keeping(target->stream);

	if (rows_are_new)
		return target->remote->has_row_security ? WRITE_INSERT : WRITE_COPY;
	if ((keeping != KEEP_LATEST && keeping != KEEP_VERSIONS) || !target_can_upsert(target) ||
		target->is_distributed ||
		(keeping == KEEP_LATEST &&
		 (target_fixed_columns(target) != NIL || update_may_disturb_streams(target))))
		return WRITE_MERGE;
	return keys_are_unique ? WRITE_COPY_AND_UPSERT : WRITE_COPY_AND_MERGE;
}

/* The target's privileges must have been checked. */
WriteMethod
choose_write_method(const Target *target, bool rows_are_new, bool keys_are_unique)
{
	bool has_triggers =
		target->server == NULL && has_trigger(target, TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE);

	if (target->children != NIL)
		return WRITE_MERGE;
	if (target->server != NULL)
		return choose_method_for_server(target, rows_are_new, keys_are_unique);
	if (rows_are_new)
		return target_takes_rows_directly(target) ? WRITE_BULK_LOAD : WRITE_INSERT;
	if (!keys_are_unique || !OidIsValid(target->lookup_index) || !is_plain_storage(target) ||
		target_fixed_columns(target) != NIL)
		return WRITE_MERGE;
	if (stream_keeps_history(target->stream))
		return !has_triggers && target_takes_rows_directly(target) &&
					   !history_may_have_truncates(target)
				   ? WRITE_VERSIONS
				   : WRITE_MERGE;
	if (has_triggers || target->fills_seq || keys_may_collide(target))
		return WRITE_LOOKUP;
	return WRITE_LOOKUP_UPDATE;
}

/* A foreign key to another table looks at no row of this one. */
static bool
trigger_minds_order(Relation relation, const Target *target)
{
	const TriggerDesc *triggers = CopyTriggerDesc(relation->trigdesc);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if ((RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_NONE ||
			 trigger->tgconstrrelid == target->stream->destination) &&
			trigger_fires(target, relation, trigger))
			return true;
	}
	return false;
}

/*
 * Whether it makes no difference in which order rows with different keys are written and
 * committed.
 */
bool
table_takes_rows_in_any_order(const Destination *destination)
{
	const Target *target = (const Target *) destination;
	bool minds = target->fills_seq || target->has_deferrable_key;

	foreach_ptr (const TableIndex, index, target_indexes(target, true))
		minds |= index_is_beside_key(target, index);
	foreach_ptr (const RemoteTrigger, trigger, target->remote ? target->remote->triggers : NIL)
		minds |= (trigger->side == RI_TRIGGER_NONE || trigger->is_of_family) &&
				 remote_trigger_fires(target, trigger);
	foreach_oid (relid,
				 target->remote ? NIL : find_all_inheritors(target->oid, AccessShareLock, NULL))
	{
		Relation relation = relation_open(relid, NoLock);

		minds |= trigger_minds_order(relation, target);
		relation_close(relation, NoLock);
	}
	return !minds;
}

static Sink *
open_sink(const Target *target, WriteMethod method, RowFocus *focus)
{
	if (method >= WRITE_COPY)
		return pushing_sink_open(target, method);
	if (method == WRITE_BULK_LOAD)
		return bulk_sink_open(target);
	if (method == WRITE_LOOKUP || method == WRITE_LOOKUP_UPDATE)
		return lookup_sink_open(target, method, focus);
	if (method == WRITE_VERSIONS)
		return versions_sink_open(target, focus);
	return staged_sink_open(target, method, focus);
}

Sink *
table_sink_open(const Target *target, WriteMethod method, RowFocus *focus)
{
	return postponed_rows_may_return(target, open_sink(target, method, focus));
}

/* Where nothing tells which rows a trigger has skipped, they count as new ones first. */
void
sink_count_written(Sink *sink, int64 new_rows, int64 changed_rows, int64 written)
{
	int64 updated = Min(changed_rows, written);

	sink->updated += updated;
	sink->inserted += Min(new_rows, written - updated);
}
