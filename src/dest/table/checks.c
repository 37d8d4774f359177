/*
 * Checking that a table can take the rows of a stream.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "dest/table/key.h"
#include "dest/table/table.h"
#include "site/site.h"
#include "source/types.h"

static char *
check_destination(Validation *validation)
{
	Target *target = target_open(validation->stream, AccessShareLock);
	char *detail = psprintf("found %s", target->sql_name);

	if (target->server != NULL)
		detail = psprintf("%s at destination server \"%s\"", detail, target->server);
	if (target->server != NULL && !option_bool(&target->stream->options, OPT_FIRE_TRIGGERS))
		(void) site_query(target->server, SITE_AS_REPLICA, "SELECT");

	target_close(target);
	return detail;
}

static char *
check_columns(Validation *validation)
{
	Target *target = plan_open_matched_target(validation->plan, AccessShareLock);
	List *left_out = target->base.lacking;
	char *detail = psprintf("%d columns match by name", target->shape.nread);

	target_check_required_columns(target);
	if (left_out != NIL)
		detail = psprintf("%s; %s lacks %s", detail, target->sql_name, join_identifiers(left_out));
	target_close(target);
	return detail;
}

static char *
check_types(Validation *validation)
{
	Target *target = plan_open_matched_target(validation->plan, AccessShareLock);
	List *converted = NIL;
	const Stream *stream = validation->stream;
	bool awaits_mirror = stream_copies_schema(stream) && stream->options.given[OPT_MASK] &&
						 stream->id != 0; /* to follow a new mask */

	if (!awaits_mirror)
		target_check_masks(target);
	for (int i = 0; i < target->shape.nread; i++)
	{
		Form_pg_attribute attribute = target_attribute(target, i);
		const SourceColumn *column =
			source_column_find(validation->plan->output, NameStr(attribute->attname));
		const char *label = column_label(target, attribute);
		int32 typmod = attribute->atttypmod;
		Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);

		if (!column_can_be_assigned(column, type) && !(awaits_mirror && column->mask != NULL))
			ereport(
				ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("column \"%s\" is of type %s %s, but %s in %s", column->name,
						column->type_label, column->is_local ? "in the transform" : "at the source",
						label, target->sql_name),
				 errhint(
					 "Change the destination column's type, or cast the column in a query or transform.")));
		if (!column_has_type_of(target, attribute, column) ||
			(typmod != column->base_typmod && !column_is_carried(target, attribute)))
			converted =
				lappend(converted, psprintf("%s from %s to %s", quote_identifier(column->name),
											column->type_label, label));
	}

	target_close(target);
	return converted ? psprintf("converts %s", join_strings(converted, ", ")) : "all are the same";
}

static char *
check_key_index(Validation *validation)
{
	Target *target = plan_open_matched_target(validation->plan, AccessShareLock);

	target_find_key_index(target);
	target_close(target);
	if (!stream_finds_by_key(validation->stream))
		return "rows are appended without a look at their key";
	return psprintf("(%s) has %s index", join_identifiers(indexed_columns(validation->stream)),
					stream_keeps_history(validation->stream) ? "an" : "a unique");
}

const Check table_checks[] = {
	{"destination", check_destination, 0, PROVEN_DESTINATION},
	{"columns", check_columns, PROVEN_SOURCE_TABLE | PROVEN_TRANSFORM | PROVEN_DESTINATION,
	 PROVEN_COLUMNS},
	{"types", check_types, PROVEN_COLUMNS},
	{"key_index", check_key_index, PROVEN_COLUMNS, PROVEN_KEY_INDEX},
	{NULL},
};
