/*
 * Whether a table can hold masked values, and masking those that it has already.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/error.h"
#include "common/list.h"
#include "common/secret.h"
#include "common/settings.h"
#include "common/stage.h"
#include "dest/table/execute.h"
#include "dest/table/fragments.h"
#include "dest/table/table.h"
#include "site/site.h"
#include "source/mask.h"

typedef struct Trial
{
	Form_pg_attribute attribute;
	const char *text;
} Trial;

/* Pairs of a stored value and its hash. */
typedef struct Mapping
{
	DestReceiver base;
	const SourceColumn *origin;
	TupleDesc descriptor;
	Tuplestorestate *pairs;
	MemoryContext scratch;
} Mapping;

static void
refuse_rule(const Target *target, const char *name, const Mask *mask, const char *reason,
			const char *alteration)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("mask rule \"%s\" cannot apply to column \"%s\" of %s", mask->pattern, name,
				target->sql_name),
		 errdetail("%s", reason),
		 alteration
			 ? errhint("Give that column another rule, or run: ALTER TABLE %s ALTER COLUMN %s %s;",
					   target->sql_name, quote_identifier(name), alteration)
			 : errhint("Give that column another rule.")));
}

static void
try_value(void *argument)
{
	const Trial *trial = argument;
	int level = settings_push_fixed_text();
	Oid function;
	Oid io_param;

	getTypeInputInfo(trial->attribute->atttypid, &function, &io_param);
	(void) OidInputFunctionCall(function, unconstify(char *, trial->text), io_param,
								trial->attribute->atttypmod);
	settings_pop(level);
}

static void
check_mask(const Target *target, int column, const Mask *mask)
{
	Form_pg_attribute attribute = target_attribute(target, column);
	const char *name = NameStr(attribute->attname);
	int32 typmod = attribute->atttypmod;
	Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);
	const ErrorData *error;

	if (mask->kind == MASK_HASH)
	{
		if ((type != TEXTOID && type != VARCHAROID && type != BPCHAROID &&
			 (type < FirstNormalObjectId || TypeCategory(type) != TYPCATEGORY_STRING)) ||
			(typmod >= 0 && typmod - VARHDRSZ < KEYED_HASH_CHARACTERS) ||
			(target->remote != NULL && remote_column(target, attribute)->is_enum))
			refuse_rule(target, name, mask,
						psprintf("A hash is %d characters of text, and the column is of type %s.",
								 KEYED_HASH_CHARACTERS, column_label(target, attribute)),
						"TYPE text");
		return;
	}
	if (stream_finds_by_key(target->stream) && list_member_int(target->shape.key, column))
		refuse_rule(target, name, mask,
					"It is part of the key, and only keep and hash tell the rows apart.", NULL);
	if (mask->kind == MASK_NULL && attribute->attnotnull)
		refuse_rule(target, name, mask, "It is NOT NULL.", "DROP NOT NULL");
	error = catch_all_but_cancel(try_value, &(Trial){attribute, mask->constant});
	if (error != NULL)
		refuse_rule(target, name, mask, psprintf("Its type refuses the value: %s.", error->message),
					NULL);
}

/* Or every row would fail, and a stream with a quarantine would take that for the rows' fault. */
void
target_check_masks(const Target *target)
{
	for (int column = 0;
		 stream_option(target->stream, OPT_MASK) != NULL && column < target->shape.nread; column++)
	{
		const SourceColumn *origin =
			plan_origin(target->base.plan, shape_column_name(&target->shape, column));

		if (origin != NULL && origin->mask != NULL)
			check_mask(target, column, origin->mask);
	}
}

/* One stays until the run after its rule was taken away.  These types would fail to parse it. */
static bool
is_earlier_hash(const SourceColumn *origin, const char *stored)
{
	return (origin->base_type == FLOAT4OID || origin->base_type == FLOAT8OID ||
			origin->base_type == TIMESTAMPTZOID) &&
		   strlen(stored) == KEYED_HASH_CHARACTERS &&
		   strspn(stored, "0123456789abcdef") == KEYED_HASH_CHARACTERS;
}

static bool
add_pair(TupleTableSlot *slot, DestReceiver *self)
{
	const Mapping *mapping = (Mapping *) self;
	MemoryContext context = MemoryContextSwitchTo(mapping->scratch);
	bool nulls[3] = {0};
	Datum values[3] = {slot_getattr(slot, 1, &nulls[0])};

	if (!nulls[0] && !is_earlier_hash(mapping->origin, TextDatumGetCString(values[0])))
	{
		values[1] =
			CStringGetTextDatum(mask_value(mapping->origin, TextDatumGetCString(values[0])));
		tuplestore_putvalues(mapping->pairs, mapping->descriptor, values, nulls);
	}
	MemoryContextSwitchTo(context);
	MemoryContextReset(mapping->scratch);
	return true;
}

/* The secret stays here, also where the table is on another server. */
static void
hash_stored_values(const Target *target, int column, const SourceColumn *origin)
{
	char *clear =
		psprintf("%s::pg_catalog.text COLLATE pg_catalog.\"C\"", stored_value(target, column));
	char *own = join_conditions(target_tag_conditions(target));
	RowShape pair = {CreateTemplateTupleDesc(2), 2};
	Mapping mapping = {row_receiver(add_pair), origin, .pairs = stage_create(CurrentMemoryContext),
					   .scratch = AllocSetContextCreate(CurrentMemoryContext, "incsync pair",
														ALLOCSET_DEFAULT_SIZES)};

	TupleDescInitEntry(pair.columns, 1, "clear", TEXTOID, -1, 0);
	TupleDescInitEntry(pair.columns, 2, "hash", TEXTOID, -1, 0);
	mapping.descriptor = stage_descriptor(&pair);
	(void) site_execute(
		target->server, SITE_RETURNS_MANY,
		psprintf("SELECT DISTINCT %s FROM %s AS d WHERE %s", clear, target_own_rows(target), own),
		&mapping.base);
	target_execute_over_texts(target, mapping.pairs, mapping.descriptor,
							  psprintf("UPDATE %s AS d SET %s = %s FROM " STAGE_NAME
									   " AS b WHERE %s OPERATOR(pg_catalog.=) %s AND %s",
									   target_own_rows(target), quoted_column(target, column),
									   staged_value(1), clear, staged_value(0), own));
	tuplestore_end(mapping.pairs);
	MemoryContextDelete(mapping.scratch);
}

/* They may be the destination's own, so it is not for a rule to empty them. */
static void
warn_of_uncopied_columns(const StreamPlan *plan, const Target *target)
{
	const List *rules = mask_rules_parse(stream_option(plan->stream, OPT_MASK), NULL);
	TableName table = plan_table_name(plan);
	List *names = NIL;

	for (int i = 0; i < target->columns->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->columns, i);
		char *name = NameStr(attribute->attname);
		const Mask *mask = attribute->attisdropped ||
								   target_column_of(target, attribute->attnum) >= 0 ||
								   same_text(name, SEQ_COLUMN)
							   ? NULL
							   : mask_rule_for(rules, &table, name, NULL);

		if (mask != NULL && mask->kind != MASK_KEEP)
			names = lappend(names, name);
	}
	if (names != NIL)
		ereport(WARNING,
				(errmsg("columns of %s that the stream does not copy keep their values: %s",
						target->sql_name, join_identifiers(names)),
				 errhint("Update or drop them.")));
}

/* The next run would not reach earlier versions, or rows that the source has deleted. */
void
table_mask_stored(const StreamPlan *plan, const List *changes)
{
	Target *target = plan_open_target(plan, RowExclusiveLock);
	int level = settings_push_fixed_text();

	foreach_ptr (const Remasking, change, changes)
	{
		const FormData_pg_attribute *attribute = target_find_attribute(target, change->name);
		int column = attribute ? target_column_of(target, attribute->attnum) : -1;
		const char *constant = change->origin->mask->constant;

		if (column >= 0 && column_is_hashed(change->origin))
			hash_stored_values(target, column, change->origin);
		else if (column >= 0)
			target_write(target, psprintf("UPDATE %s AS d SET %s = %s WHERE %s",
										  target_own_rows(target), quoted_column(target, column),
										  constant ? quote_literal_cstr(constant) : "NULL",
										  join_conditions(target_tag_conditions(target))));
	}
	settings_pop(level);
	warn_of_uncopied_columns(plan, target);
	target_close(target);
}
