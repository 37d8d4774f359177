/*
 * Checking a stream's definition against the real tables, and storing it.  What is
 * stored spells each name in its one canonical way.
 */
#include "postgres.h"

#include "catalog/lakes.h"
#include "catalog/rejections.h"
#include "catalog/verifications.h"
#include "miscadmin.h"
#include "run/quarantine.h"
#include "stream/remask.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "capture/cursor/guarantee.h"
#include "capture/cursor/pass.h"
#include "capture/log/define.h"
#include "catalog/files.h"
#include "catalog/schedules.h"
#include "catalog/secrets.h"
#include "catalog/standings.h"
#include "common/compat.h"
#include "common/pattern.h"
#include "io/libpq/server.h"
#include "run/consistency.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "run/failure.h"
#include "run/metadata.h"
#include "run/order.h"
#include "run/schema.h"
#include "schedule/edit.h"
#include "schedule/shmem.h"
#include "source/describe.h"
#include "source/discover.h"
#include "source/selection.h"
#include "stream/coverage.h"
#include "stream/define.h"
#include "stream/inspect.h"
#include "stream/kinds.h"
#include "stream/resolve.h"
#include "stream/rules.h"

void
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

static bool
has_new_local_sql(const Stream *stream)
{
	const Options *options = &stream->options;

	return options->values[OPT_SOURCE] == NULL &&
		   ((options->given[OPT_QUERY] && options->values[OPT_QUERY] != NULL) ||
			(options->given[OPT_WHERE] && options->values[OPT_WHERE] != NULL));
}

/*
 * A new owner does not inherit a search_path that the old one chose.  SQL keeps the one
 * that it was typed under.
 */
void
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
		((stream->owner != previous || has_new_local_sql(stream)) &&
		 !options->given[OPT_SEARCH_PATH]))
	{
		options->values[OPT_SEARCH_PATH] = pstrdup(GetConfigOption("search_path", false, false));
		options->given[OPT_SEARCH_PATH] = stream->is_group;
	}
}

static StreamPlan *
connect_to_source(Stream *stream)
{
	char **values = stream->options.values;

	if (values[OPT_SOURCE] != NULL)
		values[OPT_SOURCE] = server_get(&source_kind, values[OPT_SOURCE])->servername;
	if (values[OPT_DESTINATION_SERVER] != NULL)
		values[OPT_DESTINATION_SERVER] =
			server_get(&source_kind, values[OPT_DESTINATION_SERVER])->servername;
	stream->options.given[OPT_DESTINATION] |=
		stream->options.given[OPT_DESTINATION_SERVER] && !stream->is_group &&
		(stream->id == 0 ||
		 !same_text(stream_server(stream), stream_server(stream_reload(stream->id))));
	return plan_connect(stream);
}

/* Beside a query it need not exist, since it only gives variables their values. */
static char *
qualify_source_table(const Stream *stream, Reader *reader, bool may_wait)
{
	const char *typed = stream_option(stream, OPT_SOURCE_TABLE);
	bool is_only_a_name =
		stream_option(stream, OPT_QUERY) != NULL && !stream_waits_for_table(stream);
	char *found = source_table_resolve(reader, typed, may_wait || is_only_a_name);
	TableName *name;

	if (found != NULL || !is_only_a_name)
		return found;
	name = linitial(table_name_spellings(typed));
	return table_sql_name(
		&(TableName){name->schema ? name->schema : discover_current_schema(reader), name->table});
}

/* A group's list is for tables that differ, and a stream's columns may have been dropped since. */
static void
require_list_matches(const Stream *stream, const SourceTable *table, OptionId id, List *unmatched)
{
	const bool *given = stream->options.given;
	bool is_own = stream->group_id == 0 || names_contain(stream->overridden, option_name(id));

	if (unmatched != NIL && is_own &&
		(given[OPT_COLUMNS] || given[OPT_EXCLUDE_COLUMNS] || given[OPT_SOURCE_TABLE]))
		report_unknown_column(table, linitial(unmatched));
}

/* Returns false if the table does not exist, and may be waited for. */
static bool
resolve_source_table(Stream *stream, StreamPlan *plan, bool may_wait)
{
	char **values = stream->options.values;
	bool *given = stream->options.given;

	given[OPT_SOURCE_TABLE] |= stream->source_columns == NIL;
	if (values[OPT_SOURCE_TABLE] != NULL && (given[OPT_SOURCE_TABLE] || may_wait))
	{
		char *found = qualify_source_table(stream, plan->reader, may_wait);

		if (found == NULL)
			return false;
		values[OPT_SOURCE_TABLE] = found;
	}
	if (values[OPT_SOURCE_TAG] != NULL && given[OPT_SOURCE_TAG] && stream->group_id == 0)
		values[OPT_SOURCE_TAG] = template_expand_text(
			values[OPT_SOURCE_TAG], stream_name(stream),
			values[OPT_SOURCE_TABLE] ? linitial(table_name_spellings(values[OPT_SOURCE_TABLE]))
									 : &(TableName){0});

	if ((given[OPT_SOURCE_TABLE] || given[OPT_EXCLUDE_COLUMNS]) && stream->id != 0)
		stream->excluded_columns = selection_forget(stream->excluded_columns, false);
	if ((given[OPT_SOURCE_TABLE] || given[OPT_MASK]) && stream->id != 0)
		stream->excluded_columns = selection_forget(stream->excluded_columns, true);

	plan_describe_source(plan);
	require_list_matches(stream, plan->table, OPT_EXCLUDE_COLUMNS,
						 plan->table->unmatched_exclusions);
	require_list_matches(stream, plan->table, OPT_COLUMNS, plan->table->unmatched);
	if (given[OPT_MASK] && stream->id != 0)
		require_rules_for_renamed_columns(plan);
	remark_on_mask(plan);
	plan_analyze_transform(plan);
	stream->is_unchecked = false;
	if (definition_accepts_columns(stream))
		schema_accept(stream, plan);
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
		stream->source_columns = stream->source_types = stream->excluded_columns = NIL;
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
	char *example;

	if (!pattern_has_schema(values[OPT_SOURCE_TABLE]))
		values[OPT_SOURCE_TABLE] =
			psprintf("%s.%s", quote_identifier(discover_current_schema(plan->reader)),
					 values[OPT_SOURCE_TABLE]);
	if (values[OPT_DESTINATION] == NULL)
		values[OPT_DESTINATION] =
			psprintf("%s." TABLE_VARIABLE, quote_identifier(stream_name(group)));

	example = template_expand(values[OPT_DESTINATION], stream_name(group), &(TableName){"s", "t"});

	if (!template_has_table(values[OPT_DESTINATION]) &&
		!(values[OPT_SOURCE_TAG] && !is_url(example) &&
		  template_names_source(values[OPT_SOURCE_TAG])))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the destination of group \"%s\" must differ from table to table",
							   stream_name(group)),
						is_url(example)
							? errhint("Put " TABLE_VARIABLE " in its path.")
							: errhint("Put " TABLE_VARIABLE " in it, as in 'mirror." TABLE_VARIABLE
									  "', or a variable in source_tag.")));
}

/* If the user has named it as the source does, that still holds when its alias changes. */
static const char *
name_as_typed(const SourceColumn *column, const char *typed)
{
	return find_typed_name(typed, list_make1(column->name)) ? column->name : column->original_name;
}

static void
resolve_cursor(Stream *stream, const StreamPlan *plan)
{
	char **value = &stream->options.values[OPT_CURSOR_COLUMN];
	const Cursor *cursor;

	if (*value == NULL && capture_of(stream)->follows_cursor)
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

	cursor = plan_create_cursor(plan);
	if (*value != NULL)
		*value = pstrdup(cursor->column ? quote_identifier(name_as_typed(cursor->column, *value))
										: XMIN_CURSOR);
	stream->options.values[OPT_LOOKBACK] = cursor->lookback;
}

/* A stream of its own beats a group's member that does the same. */
static void
replace_member(Stream *stream)
{
	foreach_ptr (const Stream, other,
				 stream->group_id == 0 ? streams_sharing_destination(stream) : NIL)
	{
		if (other->group_id == 0 || !streams_do_the_same(stream, other) ||
			!has_privs_of_role(stream->owner, other->owner))
			continue;
		stream->made_destination |= other->made_destination;
		remove_stream(stream_lock_and_reload(other));
		group_note_left_out(other->group_id, stream_option(other, OPT_SOURCE_TABLE),
							HAS_OWN_STREAM);
		ereport(NOTICE, (errmsg("stream \"%s\" takes the place of \"%s\"", stream_name(stream),
								stream_name(other))));
	}
}

/* Someone who has just masked a key must learn that the old values stay. */
static void
report_rows_of_old_shape(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;

	if (stream_keeps_history(stream) && stream->reload != RELOAD_NEVER)
		ereport(
			stream_notice_level(stream),
			(errmsg(
				 "the transform of stream \"%s\" applies to the versions that are read from now on",
				 stream_name(stream)),
			 errhint("To give each row a version in the new shape, call incsync_reset.")));
	if (stream_keeping(stream) == KEEP_LATEST && !stream_removes_rows(stream) &&
		plan->transform != NULL && (!plan_key_is_traced(plan) || plan->transform->may_filter))
		ereport(
			WARNING,
			(errmsg(
				 "stored rows stay as they are if the transform of stream \"%s\" leaves them out or gives them another key",
				 stream_name(stream)),
			 errhint("%s", overwrite_hint(stream))));
}

static void
report_uncopied_columns(const StreamPlan *plan)
{
	Destination *destination = destination_open(plan, AccessShareLock);

	if (destination->lacking != NIL)
		ereport(stream_notice_level(plan->stream),
				(errmsg("stream \"%s\" leaves out source columns that %s lacks: %s",
						stream_name(plan->stream), destination->name,
						join_identifiers(destination->lacking))));
	destination_close(destination);
}

static void
resolve_destination(Stream *stream, StreamPlan *plan)
{
	const DestinationMethods *methods = destination_of(stream);

	if (methods->resolve != NULL)
		methods->resolve(stream, plan);
	replace_member(stream);
	require_own_history(stream);
	if (methods->complete != NULL)
		methods->complete(stream, plan);
	require_valid_plan(plan);
	quarantine_check_plan(plan);
	if (stream->options.given[OPT_TRANSFORM] && !stream->options.given[OPT_DESTINATION])
		report_rows_of_old_shape(plan);
	if (stream->options.given[OPT_DESTINATION] || stream->options.given[OPT_SOURCE_TAG])
		require_no_deleting_neighbour(stream);
	if (definition_accepts_columns(stream))
		report_uncopied_columns(plan);
}

static SourceFacts
resolve_tables(Stream *stream, StreamPlan *plan, bool may_wait)
{
	/* One that has waited from the start has yet to find its destination. */
	stream->options.given[OPT_DESTINATION] |=
		stream->is_unchecked &&
		(stream_server(stream) ? stream->source_columns == NIL : !OidIsValid(stream->destination));
	if (!resolve_source_table(stream, plan, may_wait))
	{
		leave_unchecked(stream);
		return (SourceFacts){.table_missing = true};
	}

	schema_check_source(plan);
	resolve_cursor(stream, plan);
	require_steady_outputs(plan);
	if (stream->options.given[OPT_QUERY])
		warn_of_lossy_query(plan);
	resolve_destination(stream, plan);
	return *source_facts(plan);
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
	require_sensible_options(stream);
	caller = stream_act_as_owner(stream);

	plan = connect_to_source(stream);
	require_replica_role(stream);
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
	(void) destinations_note_references(list_make1(unconstify(Stream *, stream)));
	checkpoint_save_source_facts(stream, facts);
	if (facts->table_missing)
		schedule_next_rediscovery(stream);
}

/* before is NULL for a new stream. */
static void
follow_verify_schedule(const Stream *before, const Stream *after)
{
	require_verifiable(after);
	if (!same_text(before ? stream_option(before, OPT_VERIFY_SCHEDULE) : NULL,
				   stream_option(after, OPT_VERIFY_SCHEDULE)))
		verification_reschedule(after, !after->is_group &&
										   (after->is_unchecked || !stream_follows_log(after) ||
											stream_finds_by_key(after)));
}

/* Its options say which of them are given. */
void
store_new_stream(Stream *stream)
{
	SourceFacts facts;

	require_free_name(stream);
	facts = resolve_stream(stream, stream_waits_for_table(stream));

	stream_insert(stream);
	if (stream->transform != NULL)
		revision_note_published(stream_name(stream), stream->transform);
	save_facts(stream, &facts);
	groups_follow_own_stream(stream, true);
	log_follow_definition(NULL, stream);
	follow_verify_schedule(NULL, stream);
	launcher_wakeup_at_commit();
}

static bool
transform_differs(const Stream *before, const Stream *after)
{
	return before->transform && after->transform
			   ? before->transform->number != after->transform->number
			   : before->transform != after->transform;
}

/* A history keeps the shape that its versions had. */
static bool
reloads_for_transform(const Stream *before, const Stream *after)
{
	if ((stream_keeping(after) != KEEP_LATEST && stream_keeping(after) != KEEP_PARTITIONS) ||
		!after->options.given[OPT_TRANSFORM])
		return false;
	return after->reload == RELOAD_IF_CHANGED ? transform_differs(before, after)
											  : after->reload == RELOAD_ALWAYS;
}

static bool
leaves_its_files(const Stream *before, const Stream *after)
{
	return !stream_writes_table(before) && !same_text(stream_option(before, OPT_DESTINATION),
													  stream_option(after, OPT_DESTINATION));
}

static bool
was_ever_resolved(const Stream *stream)
{
	return stream->key_columns != NIL || stream->compared_columns != NIL ||
		   stream->source_columns != NIL;
}

/* The name of what changed, if that voids the checkpoint. */
static const char *
reason_to_reset(const Stream *before, const Stream *after)
{
	const char *option = options_changed_reading(&before->options, &after->options);

	if (option != NULL)
		return option;
	if (!streams_have_same_table(before, after) || leaves_its_files(before, after))
		return option_name(OPT_DESTINATION);
	if (strcmp(join_identifiers(before->key_columns), join_identifiers(after->key_columns)) != 0)
		return option_name(OPT_UPSERT_KEY);

	/* Files that are only added would not read alike. */
	for (OptionId id = OPT_DELIMITER; id <= OPT_COLUMN_TYPES; id++)
		if (stream_keeping(after) == KEEP_ROWS &&
			!same_text(stream_option(before, id), stream_option(after, id)))
			return option_name(id);
	if (reloads_for_transform(before, after))
		return option_name(OPT_TRANSFORM);

	/* Policies show each role its own rows. */
	if (before->owner != after->owner && option_bool(&after->options, OPT_ROW_SECURITY))
		return option_name(OPT_OWNER);
	return NULL;
}

static void
warn_of_old_tag(const Stream *before, const Stream *after)
{
	const char *tag = stream_option(before, OPT_SOURCE_TAG);

	if (tag != NULL && !same_text(tag, stream_option(after, OPT_SOURCE_TAG)) &&
		stream_table_name(after) != NULL && streams_have_same_table(before, after))
		ereport(WARNING,
				(errmsg("the rows of %s with the tag \"%s\" are no longer those of stream \"%s\"",
						stream_table_name(after), tag, stream_name(after)),
				 errhint("Before it runs, update their " TAG_COLUMN " or delete them.")));
}

static void
join_consistent_group(const Stream *stream)
{
	if (stream->group_id != 0)
		schedule_require_none_of_its_own(stream);
	standings_save_in_step(list_make1(unconstify(Stream *, stream)), false);

	/* The log will not bring again the deletes that it has ignored. */
	if (capture_of(stream)->delivers_events && stream_removes_rows(stream) &&
		stream_finds_by_key(stream))
		standing_save_deletes_pending(stream);
}

/* Returns whether it has reset the checkpoint. */
static bool
store_change(const Stream *before, Stream *after, bool may_wait)
{
	const char *reason;

	require_free_name(after);
	secret_provide(after);

	consistency_check_options(after);
	if (stream_is_consistent(after) &&
		!(stream_is_consistent(before) && stream_removes_rows(before)))
		join_consistent_group(after);
	if (!stream_is_consistent(after))
		consistency_warn_of_leaving(before);
	if (!options_stand_alone(&after->options))
	{
		SourceFacts facts = resolve_stream(after, may_wait);

		stream_update(after, stream_name(before));
		save_facts(after, &facts);
		groups_follow_own_stream(before, false);
		groups_follow_own_stream(after, true);
	}
	else
		stream_update(after, stream_name(before));
	launcher_wakeup_at_commit();

	log_follow_definition(before, after);
	reason = reason_to_reset(before, after);
	if (after->options.given[OPT_TRANSFORM] && after->transform != NULL)
		revision_note_published(stream_name(after), after->transform);
	warn_of_old_tag(before, after);
	follow_verify_schedule(before, after);
	if (reason == NULL && transform_differs(before, after))
		pass_accept_new_columns(after);
	if (leaves_its_files(before, after))
	{
		files_forget_all(after);
		lake_forget(after);
	}
	if (reason == NULL || !was_ever_resolved(before))
		return false;
	if (!streams_have_same_table(before, after))
		destinations_forget(list_make1(unconstify(Stream *, before)));

	/* Rows whose keys are no longer hashed must still go. */
	checkpoint_reset(after, &(Checkpoint){.overwriting = stream_has_had_mask(after) &&
														 streams_have_same_table(before, after) &&
														 checkpoint_is_overwriting(after)});
	rejections_delete_all(after);
	ereport(stream_notice_level(after),
			(errmsg("checkpoint of stream \"%s\" was reset, because its %s changed",
					stream_name(after), reason),
			 errdetail("The next run reads all rows again.")));
	if (!same_text(stream_option(before, OPT_MASK), stream_option(after, OPT_MASK)))
		mask_stored_rows(before, after);
	return true;
}

/* The same. The caller holds the stream's lock. */
bool
store_changed_stream(const Stream *before, Stream *after)
{
	return store_change(before, after, stream_waits_for_table(after));
}

/* The same.  It is an error if its table is still missing. */
void
resolve_waiting_stream(const Stream *stream)
{
	Stream *before = stream_reload(stream->id);
	Stream after = *before;

	after.options.given[OPT_WAIT_FOR_TABLE] = true;
	(void) store_change(before, &after, false);
}
