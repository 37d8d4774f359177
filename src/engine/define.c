/*
 * Creating, changing and resetting streams.  What is stored has been checked
 * against the real tables, and spells each name in its one canonical way.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/compat.h"
#include "engine/define.h"
#include "engine/deletes.h"
#include "engine/failure.h"
#include "engine/guarantee.h"
#include "engine/validate.h"
#include "remote/server.h"
#include "sink/create.h"
#include "source/discover.h"
#include "source/state.h"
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
resolve_source(Stream *stream)
{
	char **values = stream->options.values;
	StreamPlan *plan;

	if (values[OPT_SOURCE_TABLE] == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("stream \"%s\" needs a source_table", stream_name(stream)),
						errhint("Name the table to read; incsync_discover lists them.")));

	if (values[OPT_SOURCE] != NULL)
		values[OPT_SOURCE] = server_get(values[OPT_SOURCE])->servername;
	plan = plan_connect(stream);
	if (stream->options.given[OPT_SOURCE_TABLE])
		values[OPT_SOURCE_TABLE] = source_table_resolve(plan->reader, values[OPT_SOURCE_TABLE]);
	plan_describe_source(plan);
	stream->source_columns = source_column_names(plan->table->columns);
	return plan;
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
destination_key(const Stream *stream)
{
	Target *target = target_open(stream, AccessShareLock);
	List *key = target_primary_key(target);
	ListCell *cell;

	target_close(target);
	foreach (cell, key)
		if (!names_contain(stream->source_columns, lfirst(cell)))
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

	stream->key_columns = destination_exists ? destination_key(stream) : NIL;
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
		if (*value == NULL)
			*value = pstrdup(stream_name(stream));
		stream->destination = destination_find(*value);
		must_create = !OidIsValid(stream->destination);
	}

	plan_check_not_own_source(plan);
	resolve_key(stream, plan, !must_create);
	if (must_create)
		stream->destination = create_destination(stream, plan);
}

/* If the owner may not alter the table, validation says what to do. */
static void
add_deleted_at_column(const Stream *stream)
{
	Target *target = target_open(stream, AccessShareLock);
	bool is_missing = !target_has_column(target, DELETED_AT_COLUMN);

	target_close(target);
	if (!is_missing || !table_ownercheck(stream->destination, GetUserId()))
		return;
	spi_query(psprintf("ALTER TABLE %s ADD COLUMN " DELETED_AT_COLUMN " pg_catalog.timestamptz",
					   target->sql_name),
			  0, NULL);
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

/* Returns whether it is gapless. */
static const char *
resolve_stream(Stream *stream)
{
	ErrorContextCallback callback;
	RoleSwitch caller;
	StreamPlan *plan;
	const char *gapless;

	stream_context_push(&callback, stream_name(stream));
	resolve_owner(stream);
	caller = stream_act_as_owner(stream);

	plan = resolve_source(stream);
	resolve_cursor(stream, plan);
	resolve_destination(stream, plan);
	if (option_is(&stream->options, OPT_DELETES, "soft"))
		add_deleted_at_column(stream);
	require_valid_plan(plan);
	if (stream->options.given[OPT_DESTINATION])
		deletes_check_neighbours(stream);
	report_uncopied_columns(plan);
	stream->options.values[OPT_DESTINATION] = relation_sql_name(stream->destination);
	gapless = finding_ok(judge_guarantee(plan));

	plan_close(plan);
	role_leave(caller);
	stream_context_pop(&callback);
	return gapless;
}

void
define_stream(const Options *options)
{
	Stream stream = {.options = *options};
	const char *gapless;

	memset(stream.options.given, true, sizeof(stream.options.given));
	stream.options.given[OPT_SEARCH_PATH] = options->given[OPT_SEARCH_PATH];
	require_free_name(&stream);
	gapless = resolve_stream(&stream);
	stream_insert(&stream);
	checkpoint_save_gapless(&stream, gapless);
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

/* changes is a JSON object.  The caller holds the stream's lock. */
void
redefine_stream(const Stream *before, const char *changes)
{
	Stream after = *before;
	const char *reason;

	options_apply(&after.options, changes, SCOPE_STREAM);
	require_free_name(&after);
	if (!options_stand_alone(&after.options))
		checkpoint_save_gapless(before, resolve_stream(&after));
	stream_update(&after, stream_name(before));

	reason = reason_to_reset(before, &after);
	if (reason == NULL)
		return;
	checkpoint_reset(&after, NULL, NULL, NULL);
	ereport(NOTICE, (errmsg("checkpoint of stream \"%s\" was reset, because its %s changed",
							stream_name(&after), reason),
					 errdetail("The next run reads all rows again.")));
}

/* Keeps the open transactions, but accepts the source as the next run finds it. */
static char *
state_after_reset(const Cursor *cursor, const Checkpoint *saved, char *value, bool skips_rows)
{
	SourceState *state = NULL;

	if (saved->value != NULL && same_text(saved->cursor_type, cursor_type_name(cursor)))
		state = source_state_from_json(saved->source_state);
	if (state == NULL || skips_rows)
	{
		state = palloc0(sizeof(SourceState));
		state->floor = value;
	}

	state->identity = NULL;
	if (cursor_is_time_or_number(cursor))
		state->floor = cursor_lower_floor(cursor, state->floor, value);
	if (skips_rows || (state->skipped_below != NULL &&
					   cursor_value_is_above(cursor, state->skipped_below, value)))
		state->skipped_below = value;
	return source_state_to_json(state);
}

static void
reset_to_value(const Stream *stream, const char *typed_value)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	Checkpoint *saved = checkpoint_load(stream);
	StreamPlan *plan = plan_open(stream);
	char *type = cursor_type_name(plan->cursor);
	char *value;
	bool skips_rows;

	if (!cursor_has_values(plan->cursor))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" has no cursor column to read from a value of",
							   stream_name(stream)),
						errhint("Call incsync_reset without a value.")));

	value = cursor_parse_value(plan->cursor, typed_value);
	skips_rows = saved->value == NULL || !same_text(saved->cursor_type, type) ||
				 cursor_value_is_above(plan->cursor, value, saved->value);
	if (skips_rows)
		ereport(WARNING, (errmsg("stream \"%s\" will skip rows below %s that it has not delivered",
								 stream_name(stream), value),
						  errhint("To read them after all, call incsync_reset without a value.")));

	checkpoint_reset(stream, value, type,
					 state_after_reset(plan->cursor, saved, value, skips_rows));
	ereport(NOTICE,
			(errmsg("stream \"%s\": the next run reads from %s", stream_name(stream), value)));
	plan_close(plan);
	role_leave(caller);
}

/* The caller holds the stream's lock. */
void
reset_stream(const Stream *stream, const char *typed_value)
{
	ErrorContextCallback callback;

	stream_context_push(&callback, stream_name(stream));
	if (typed_value != NULL)
		reset_to_value(stream, typed_value);
	else
	{
		checkpoint_reset(stream, NULL, NULL, NULL);
		ereport(NOTICE,
				(errmsg("stream \"%s\": the next run reads all rows", stream_name(stream))));
	}
	stream_context_pop(&callback);
}
