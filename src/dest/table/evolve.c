/*
 * Making a table follow the changed columns of its source, or saying that it does not.
 */
#include "postgres.h"

#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/settings.h"
#include "dest/table/table.h"
#include "dynamic/binding.h"
#include "mirror/mirror.h"
#include "run/evolve.h"
#include "schema/alter.h"
#include "site/site.h"
#include "source/widen.h"

/* A column of the destination, which is not open. */
typedef struct StoredColumn
{
	FormData_pg_attribute attribute;
	const RemoteColumn *remote; /* NULL in this database */
} StoredColumn;

/* That with the change's name, or NULL. */
static StoredColumn *
stored_column(const StreamPlan *plan, const ColumnChange *change)
{
	Target *target = target_open_for(plan, AccessShareLock);
	Form_pg_attribute attribute = target_find_attribute(target, change->name);
	StoredColumn *stored = attribute ? palloc0(sizeof(StoredColumn)) : NULL;

	if (stored != NULL)
	{
		memcpy(&stored->attribute, attribute, ATTRIBUTE_FIXED_PART_SIZE);
		stored->remote = target->remote ? remote_column(target, attribute) : NULL;
	}
	target_close(target);
	return stored;
}

/* SQL for the namesake of the column's collation, or NULL. */
static const char *
collation_at_server(const char *server, const SourceColumn *column)
{
	const TableName *name = &column->collation;

	if (name->table == NULL ||
		(same_text(name->schema, "pg_catalog") && same_text(name->table, "default")))
		return NULL;
	return rows_bool(site_catalog_query(server, psprintf("SELECT to_regcollation(%s) IS NOT NULL",
														 quote_literal_cstr(table_sql_name(name)))),
					 0, 0)
			   ? table_sql_name(name)
			   : NULL;
}

/* For the copy of a column.  Returns whether another type stands in for its own. */
bool
choose_column(const StreamPlan *plan, const SourceColumn *column, bool may_be_constrained,
			  NewColumn *chosen)
{
	const char *server = stream_server(plan->stream);
	LocalType type =
		server ? type_at_server(plan->reader, column, site_reader(server), may_be_constrained)
			   : local_type_of(plan->reader, column);

	*chosen = (NewColumn){column->name,
						  type.type,
						  type.typmod,
						  server ? InvalidOid : local_collation_of(column),
						  NULL,
						  type.remote_name,
						  server ? collation_at_server(server, column) : NULL};
	if (!may_be_constrained && DomainHasConstraints(chosen->type))
		chosen->type = getBaseTypeAndTypmod(chosen->type, &chosen->typmod);
	return type.is_substitute;
}

/* Of another server's types, only text is known to hold every value, and a domain is someone's
 * choice. */
static bool
needs_widening_at_server(const StreamPlan *plan, const ColumnChange *change,
						 const StoredColumn *stored, NewColumn *wider)
{
	LocalType held = {stored->attribute.atttypid, stored->attribute.atttypmod};
	const SourceColumn *column = change->column;
	LocalType both = type_holding_both(
		held, (LocalType){carrier_of_type(column->base_type),
						  type_has_portable_binary(column->base_type) ? column->base_typmod : -1});

	*wider = (NewColumn){change->name, both.type, both.typmod,
						 .remote_collation = stored->remote->collation};
	if (stored->remote->is_domain || stored->attribute.attgenerated)
		return false;
	if (stored->remote->is_carried)
		return type_has_portable_binary(column->base_type) &&
			   TypeCategory(column->base_type) == TYPCATEGORY_STRING;
	return both.type != held.type || both.typmod != held.typmod;
}

/* Returns whether the stored column is too narrow for the source's, and sets what it should be. */
static bool
needs_widening(const StreamPlan *plan, const ColumnChange *change, const StoredColumn *stored,
			   NewColumn *wider)
{
	const FormData_pg_attribute *attribute = &stored->attribute;
	LocalType both;

	if (stored->remote != NULL)
		return needs_widening_at_server(plan, change, stored, wider);
	both = type_holding_both((LocalType){attribute->atttypid, attribute->atttypmod},
							 local_type_of(plan->reader, change->column));
	*wider = (NewColumn){change->name, both.type, both.typmod, attribute->attcollation};
	return !attribute->attgenerated &&
		   (both.type != attribute->atttypid || both.typmod != attribute->atttypmod);
}

static Warning *
warn_of_gone_column(const ColumnChange *change, const char *hint)
{
	return make_warning(
		psprintf("%s, so its copy is no longer updated", describe_column_change(change)), hint);
}

static Warning *
warn_of_change(const StreamPlan *plan, const ColumnChange *change, const StoredColumn *stored)
{
	const Stream *stream = plan->stream;
	char *destination = stream_table_name(stream);
	NewColumn wider;

	if (change->old_type == NULL && stored == NULL)
		return make_warning(
			psprintf("new source column \"%s\" is not copied", change->name),
			psprintf("To copy it, add it to %s, or set on_schema_change to evolve. %s", destination,
					 schema_accept_hint(stream)));
	if (change->old_type == NULL || stored == NULL)
		return NULL;
	if (change->column == NULL)
		return warn_of_gone_column(change, schema_accept_hint(stream));
	if (needs_widening(plan, change, stored, &wider) ||
		!column_can_be_assigned(change->column, getBaseType(stored->attribute.atttypid)))
		return make_warning(
			psprintf("%s, which its copy may not hold", describe_column_change(change)),
			psprintf("Change its type in %s, or set on_schema_change to evolve. %s", destination,
					 schema_accept_hint(stream)));
	return NULL;
}

/* The rows that are there already would violate a domain's NOT NULL. */
NewColumn
column_to_add(const StreamPlan *plan, const SourceColumn *column)
{
	NewColumn added;

	(void) choose_column(plan, column, false, &added);
	return added;
}

static Warning *
add_column(const StreamPlan *plan, const SourceColumn *column)
{
	NewColumn added = column_to_add(plan, column);

	destination_add_column(plan->stream, &added);
	return make_routine_warning(psprintf("added column \"%s\" of type %s to %s", added.name,
										 column_type_label(&added),
										 stream_table_name(plan->stream)));
}

static Warning *
widen_column(const StreamPlan *plan, const ColumnChange *change, const StoredColumn *stored)
{
	const Stream *stream = plan->stream;
	NewColumn wider;
	bool is_narrow = needs_widening(plan, change, stored, &wider);
	int level;

	if (!column_can_be_assigned(change->column, getBaseType(wider.type)))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("%s, and no wider type holds both", describe_column_change(change)),
						errhint("Change the type of its copy in %s: text holds any value.",
								stream_table_name(stream))));
	if (!is_narrow)
		return NULL;

	level = settings_push_lock_timeout(MENDING_LOCK_TIMEOUT);
	if (stored->remote == NULL)
		binding_release_table(stream->destination);
	settings_pop(level);
	destination_widen_column(stream, &wider, stored->attribute.atttypid,
							 plan->reader->writers_zone);
	return make_routine_warning(psprintf("widened column \"%s\" of %s to %s", wider.name,
										 stream_table_name(stream),
										 format_type_with_typemod(wider.type, wider.typmod)));
}

Warning *
table_evolve_column(const StreamPlan *plan, const ColumnChange *change, bool follows)
{
	const StoredColumn *stored = stored_column(plan, change);

	if (!follows)
		return warn_of_change(plan, change, stored);
	if (stored == NULL)
		return change->old_type == NULL ? add_column(plan, change->column) : NULL;
	if (change->column != NULL)
		return stream_copies_schema(plan->stream) && plan->transform == NULL &&
					   mirror_has_type_of_column(plan->stream, change->name)
				   ? NULL
				   : widen_column(plan, change, stored);

	if (stored->attribute.attnotnull &&
		!(stored->remote ? stored->remote->has_default
						 : stored->attribute.atthasdef || stored->attribute.attidentity))
		destination_allow_nulls(plan->stream, change->name);
	return warn_of_gone_column(change, NULL);
}

/* Its values stay, which someone who has just left out a secret must learn. */
static void
warn_of_abandoned_column(const Stream *stream, const char *name)
{
	char *table = stream_table_name(stream);

	ereport(WARNING,
			(errmsg("column \"%s\" of %s is no longer updated, and keeps its values", name, table),
			 errhint("To remove them, run: ALTER TABLE %s DROP COLUMN %s;", table,
					 quote_identifier(name))));
}

/* For changes that the user has made to the stream itself.  Saves nothing. */
void
table_evolve_with_definition(Stream *stream, const StreamPlan *plan)
{
	foreach_ptr (const ColumnChange, change, schema_changes(plan))
	{
		const StoredColumn *stored = stored_column(plan, change);
		const Warning *outcome = stream_schema_policy_is(stream, "evolve")
									 ? table_evolve_column(plan, change, true)
									 : NULL;

		if (change->column == NULL && stored != NULL)
			warn_of_abandoned_column(stream, change->name);
		else if (outcome != NULL)
			ereport(stream_notice_level(stream), (errmsg_internal("%s", outcome->message)));
		else if (change->old_type == NULL && stored == NULL)
			ereport(WARNING, (errmsg("column \"%s\" is not copied, since %s lacks it", change->name,
									 stream_table_name(stream)),
							  errhint("Add it there, and the next run fills it.")));
	}
	schema_accept(stream, plan);
}
