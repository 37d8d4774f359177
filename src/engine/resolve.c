/*
 * Checking a stream's definition against the real tables, and storing it.  What is
 * stored spells each name in its one canonical way.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "catalog/schedules.h"
#include "common/compat.h"
#include "common/pattern.h"
#include "engine/deletes.h"
#include "engine/failure.h"
#include "engine/guarantee.h"
#include "engine/resolve.h"
#include "engine/validate.h"
#include "remote/server.h"
#include "schedule/board.h"
#include "sink/alter.h"
#include "source/discover.h"
#include "source/types.h"

static void
require_free_name(const Stream *stream)
{
	const char *name = stream_name(stream);
	const Stream *namesake;

	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("a stream needs a name"),
						errhint("Give one that is not NULL.")));

	namesake = stream_find(name);
	if (namesake != NULL && namesake->id != stream->id)
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("stream \"%s\" already exists", name),
				 errhint("Change it with incsync_alter_stream, or choose another name.")));
}

/* A new owner does not inherit a search_path that the old one chose. */
static void
resolve_owner(Stream *stream)
{
	Options *options = &stream->options;
	Oid previous = stream->owner;

	if (options->given[OPT_OWNER])
	{
		stream->owner =
			options->values[OPT_OWNER] ? role_lookup(options->values[OPT_OWNER]) : GetUserId();
		if (stream->owner != previous)
			check_can_set_role(GetUserId(), stream->owner);
	}

	if (options->values[OPT_SEARCH_PATH] == NULL ||
		(stream->owner != previous && !options->given[OPT_SEARCH_PATH]))
		options->values[OPT_SEARCH_PATH] = pstrdup(GetConfigOption("search_path", false, false));
}

static StreamPlan *
connect_to_source(Stream *stream)
{
	char **values = stream->options.values;

	if (values[OPT_SOURCE_TABLE] == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("stream \"%s\" needs a source_table", stream_name(stream)),
						errhint("Name the table to read; incsync_discover lists them.")));

	if (values[OPT_SOURCE] != NULL)
		values[OPT_SOURCE] = server_get(values[OPT_SOURCE])->servername;
	return plan_connect(stream);
}

/* Changing no option at all accepts the source's columns as they now are, unless a run is to follow
 * them. */
static bool
accepts_columns(const Stream *stream)
{
	const bool *given = stream->options.given;

	return given[OPT_SOURCE] || given[OPT_SOURCE_TABLE] || given[OPT_DESTINATION] ||
		   (!options_any_given(&stream->options, SCOPE_STREAM) &&
			!stream_schema_policy_is(stream, "evolve"));
}

/* Returns false if the table does not exist, and may be waited for. */
static bool
resolve_source_table(Stream *stream, StreamPlan *plan, bool may_wait)
{
	char **value = &stream->options.values[OPT_SOURCE_TABLE];

	stream->options.given[OPT_SOURCE_TABLE] |= stream->source_columns == NIL;
	if (stream->options.given[OPT_SOURCE_TABLE] || may_wait)
	{
		char *found = source_table_resolve(plan->reader, *value, may_wait);

		if (found == NULL)
			return false;
		*value = found;
	}

	plan_describe_source(plan);
	stream->is_unchecked = false;
	if (accepts_columns(stream))
	{
		stream->source_columns = source_column_names(plan->table->columns);
		stream->source_types = source_column_types(plan->table->columns);
	}
	return true;
}

/* The rest is checked once the table exists. */
static void
leave_unchecked(Stream *stream)
{
	char **values = stream->options.values;

	stream->is_unchecked = true;
	if (stream->options.given[OPT_SOURCE] || stream->options.given[OPT_SOURCE_TABLE] ||
		stream->options.given[OPT_DESTINATION])
		stream->source_columns = stream->source_types = NIL;
	if (stream->options.given[OPT_DESTINATION])
		stream->destination = InvalidOid;
	if (values[OPT_DESTINATION] == NULL)
		values[OPT_DESTINATION] = pstrdup(stream_name(stream));
	ereport(NOTICE, (errmsg("stream \"%s\" waits for source table %s", stream_name(stream),
							values[OPT_SOURCE_TABLE])));
}

static void
resolve_group(Stream *group, const StreamPlan *plan)
{
	char **values = group->options.values;

	if (!pattern_has_schema(values[OPT_SOURCE_TABLE]))
		values[OPT_SOURCE_TABLE] =
			psprintf("%s.%s", quote_identifier(discover_current_schema(plan->reader)),
					 values[OPT_SOURCE_TABLE]);
	if (values[OPT_DESTINATION] == NULL)
		values[OPT_DESTINATION] =
			psprintf("%s." TABLE_VARIABLE, quote_identifier(stream_name(group)));

	(void) template_expand(values[OPT_DESTINATION], stream_name(group), &(TableName){"s", "t"});
	if (!template_has_table(values[OPT_DESTINATION]))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the destination of group \"%s\" must differ from table to table",
						stream_name(group)),
				 errhint("Put " TABLE_VARIABLE " in it, as in 'mirror." TABLE_VARIABLE "'.")));
}

static void
resolve_cursor(Stream *stream, const StreamPlan *plan)
{
	char **value = &stream->options.values[OPT_CURSOR_COLUMN];
	const Cursor *cursor;

	if (*value == NULL && !option_is(&stream->options, OPT_MODE, "full"))
	{
		const char *suggestion = suggest_cursor(plan->reader, plan->table);

		ereport(
			ERROR,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("stream \"%s\" needs a cursor_column", stream_name(stream)),
			 errhint(
				 "Name a column that grows whenever a row changes%s%s; or use xmin, or mode full.",
				 suggestion ? ", such as " : "", suggestion ? quote_identifier(suggestion) : "")));
	}

	cursor = cursor_create(plan->reader, plan->table, &stream->options);
	if (*value != NULL)
		*value = pstrdup(cursor->column ? quote_identifier(cursor->column->name) : XMIN_CURSOR);
	stream->options.values[OPT_LOOKBACK] = cursor->lookback;
}

static List *
given_key(const StreamPlan *plan, const char *typed)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, split_column_list(typed))
	{
		SourceColumn *column = source_column_get(plan->table, lfirst(cell));

		if (list_member_ptr(columns, column))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("upsert_key names column \"%s\" twice", column->name),
							errhint("Name each column once.")));
		columns = lappend(columns, column);
	}
	return source_column_names(columns);
}

/* NIL unless the source can fill it: a surrogate key of the destination identifies nothing. */
static List *
destination_key(const StreamPlan *plan)
{
	Target *target = target_open(plan->stream, AccessShareLock);
	List *key = target_primary_key(target);
	ListCell *cell;

	target_close(target);
	foreach (cell, key)
		if (source_column_find(plan->table, lfirst(cell)) == NULL)
			return NIL;
	return key;
}

static void
resolve_key(Stream *stream, const StreamPlan *plan, bool destination_exists)
{
	char **value = &stream->options.values[OPT_UPSERT_KEY];
	const SourceTable *table = plan->table;

	if (*value != NULL)
	{
		stream->key_columns = given_key(plan, *value);
		*value = join_identifiers(stream->key_columns);
		return;
	}

	stream->key_columns = destination_exists ? destination_key(plan) : NIL;
	if (table->primary_key != NIL &&
		list_length(stream->key_columns) > list_length(table->primary_key))
		ereport(NOTICE,
				(errmsg("stream \"%s\" merges on (%s), which is more than the source's primary key",
						stream_name(stream), join_identifiers(stream->key_columns)),
				 errdetail("A row whose key changes arrives as another row.")));
	if (stream->key_columns == NIL)
		stream->key_columns = source_column_names(table->primary_key ? table->primary_key
																	 : source_row_identity(table));
	if (stream->key_columns == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("stream \"%s\" needs an upsert_key", stream_name(stream)),
				 errdetail("%s has no primary key.", table->sql_name),
				 errhint("Name the columns that identify a row, as in upsert_key => 'id'.")));
}

static Oid
create_destination(const Stream *stream, const StreamPlan *plan)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, plan->table->columns)
	{
		const SourceColumn *original = lfirst(cell);
		LocalType local = local_type_of(plan->reader, original);
		NewColumn *column = palloc(sizeof(NewColumn));

		*column =
			(NewColumn){original->name, local.type, local.typmod, local_collation_of(original)};
		columns = lappend(columns, column);
		if (local.is_substitute)
			ereport(NOTICE, (errmsg("column \"%s\" of type %s becomes %s", original->name,
									original->type_label,
									format_type_with_typemod(local.type, local.typmod))));
	}
	return destination_create(stream_option(stream, OPT_DESTINATION), columns, stream->key_columns);
}

static void
resolve_destination(Stream *stream, const StreamPlan *plan)
{
	char **value = &stream->options.values[OPT_DESTINATION];
	bool must_create = false;

	if (stream->options.given[OPT_DESTINATION])
	{
		Oid previous = stream->destination;

		if (*value == NULL)
			*value = pstrdup(stream_name(stream));
		else if (is_template(*value))
			*value = template_expand(*value, stream_name(stream),
									 linitial(table_name_spellings(plan->table->sql_name)));
		stream->destination = destination_find(*value);
		must_create = !OidIsValid(stream->destination);
		stream->made_destination =
			must_create || (stream->made_destination && stream->destination == previous);
	}

	plan_check_not_own_source(plan);
	resolve_key(stream, plan, !must_create);
	if (must_create)
		stream->destination = create_destination(stream, plan);
}

/* A stream of its own beats a group's member that does the same. */
static void
replace_member(Stream *stream)
{
	ListCell *cell;

	foreach (cell, stream->group_id == 0 ? streams_sharing_destination(stream) : NIL)
	{
		const Stream *other = lfirst(cell);

		if (other->group_id == 0 || !streams_do_the_same(stream, other) ||
			!has_privs_of_role(stream->owner, other->owner))
			continue;
		stream->made_destination |= other->made_destination;
		stream_delete(stream_lock_and_reload(other));
		group_note_own_stream(other);
		ereport(NOTICE, (errmsg("stream \"%s\" takes the place of \"%s\"", stream_name(stream),
								stream_name(other))));
	}
}

static void
add_deleted_at_column(const Stream *stream)
{
	Target *target = target_open(stream, AccessShareLock);
	bool is_missing = !target_has_column(target, DELETED_AT_COLUMN);

	target_close(target);
	if (!is_missing)
		return;
	destination_add_column(stream->destination,
						   &(NewColumn){DELETED_AT_COLUMN, TIMESTAMPTZOID, -1});
	ereport(NOTICE, (errmsg("added column " DELETED_AT_COLUMN " to %s", target->sql_name)));
}

static void
report_uncopied_columns(const StreamPlan *plan)
{
	Target *target = target_open(plan->stream, AccessShareLock);
	List *names = plan_uncopied_columns(plan, target);

	if (names != NIL)
		ereport(NOTICE,
				(errmsg("stream \"%s\" leaves out source columns that %s lacks: %s",
						stream_name(plan->stream), target->sql_name, join_identifiers(names))));
	target_close(target);
}

SourceFacts
source_facts(const StreamPlan *plan)
{
	return (SourceFacts){false, finding_ok(judge_guarantee(plan)),
						 plan->table->is_in_this_database ? plan->table->relations : NIL};
}

static SourceFacts
resolve_tables(Stream *stream, StreamPlan *plan, bool may_wait)
{
	stream->options.given[OPT_DESTINATION] |=
		stream->is_unchecked && !OidIsValid(stream->destination);
	if (!resolve_source_table(stream, plan, may_wait))
	{
		leave_unchecked(stream);
		return (SourceFacts){.table_missing = true};
	}

	resolve_cursor(stream, plan);
	resolve_destination(stream, plan);
	replace_member(stream);
	if (option_is(&stream->options, OPT_DELETES, "soft"))
		add_deleted_at_column(stream);
	require_valid_plan(plan);
	if (stream->options.given[OPT_DESTINATION])
		deletes_check_neighbours(stream);

	if (accepts_columns(stream))
		report_uncopied_columns(plan);
	stream->options.values[OPT_DESTINATION] = relation_sql_name(stream->destination);
	return source_facts(plan);
}

static SourceFacts
resolve_stream(Stream *stream, bool may_wait)
{
	SourceFacts facts = {0};
	ErrorContextCallback callback;
	RoleSwitch caller;
	StreamPlan *plan;

	stream_context_push(&callback, stream_name(stream));
	resolve_owner(stream);
	caller = stream_act_as_owner(stream);

	plan = connect_to_source(stream);
	if (stream->is_group)
		resolve_group(stream, plan);
	else
		facts = resolve_tables(stream, plan, may_wait);

	plan_close(plan);
	role_leave(caller);
	stream_context_pop(&callback);
	return facts;
}

static void
save_facts(const Stream *stream, const SourceFacts *facts)
{
	checkpoint_save_source_facts(stream, facts);
	if (facts->table_missing)
		schedule_next_rediscovery(stream);
}

/* Its options say which of them are given. */
void
store_new_stream(Stream *stream)
{
	SourceFacts facts;

	require_free_name(stream);
	facts = resolve_stream(stream, stream_waits_for_table(stream));
	stream_insert(stream);
	save_facts(stream, &facts);
	board_post_change_at_commit();
}

/* The name of what changed, if that voids the checkpoint. */
static const char *
reason_to_reset(const Stream *before, const Stream *after)
{
	const char *option = options_changed_reading(&before->options, &after->options);

	if (option != NULL)
		return option;
	if (before->destination != after->destination)
		return option_name(OPT_DESTINATION);
	if (strcmp(join_identifiers(before->key_columns), join_identifiers(after->key_columns)) != 0)
		return option_name(OPT_UPSERT_KEY);

	/* Policies show each role its own rows. */
	if (before->owner != after->owner && option_bool(&after->options, OPT_ROW_SECURITY))
		return option_name(OPT_OWNER);
	return NULL;
}

static void
store_change(const Stream *before, Stream *after, bool may_wait)
{
	const char *reason;

	require_free_name(after);
	if (!options_stand_alone(&after->options))
	{
		SourceFacts facts = resolve_stream(after, may_wait);

		stream_update(after, stream_name(before));
		save_facts(after, &facts);
	}
	else
		stream_update(after, stream_name(before));
	board_post_change_at_commit();

	reason = reason_to_reset(before, after);
	if (reason == NULL || before->key_columns == NIL)
		return;
	checkpoint_reset(after, &(Checkpoint){0});
	ereport(NOTICE, (errmsg("checkpoint of stream \"%s\" was reset, because its %s changed",
							stream_name(after), reason),
					 errdetail("The next run reads all rows again.")));
}

/* The caller holds the stream's lock. */
void
store_changed_stream(const Stream *before, Stream *after)
{
	store_change(before, after, stream_waits_for_table(after));
}

/* The same.  It is an error if its table is still missing. */
void
resolve_waiting_stream(const Stream *stream)
{
	Stream *before = stream_reload(stream->id);
	Stream after = *before;

	after.options.given[OPT_WAIT_FOR_TABLE] = true;
	store_change(before, &after, false);
}
