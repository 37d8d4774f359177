/*
 * Where option copy_schema comes into a definition and into a round.
 *
 * A round compares one short version of both sides' catalogs, and only if that has changed has
 * mirror/ read the definitions.  A change that comes later may make a member fail.  Then it is
 * followed at once, and the member tries again.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/mirrors.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/helpers.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/retry.h"
#include "run/schema.h"

#define MOST_MENDINGS 8

typedef struct Errand
{
	MirrorRequest request;
	bool has_work;
	bool has_changed;
} Errand;

static void
refuse_combination(const Stream *stream, const char *what, const char *reason)
{
	refuse_stream(stream, psprintf("have option copy_schema with %s", what), reason,
				  stream->group_id != 0 ? "Leave that out, or give the table a stream of its own."
										: "Leave out one of the two.");
}

/* As far as that shows without the tables. */
void
schema_check_options(const Stream *stream)
{
	for (OptionId id = OPT_COPY_SCHEMA; id <= OPT_TRUST_SOURCE; id++)
		if (names_contain(stream->overridden, option_name(id)))
			refuse_stream(stream, psprintf("have its own option %s", option_name(id)),
						  "That is about all members of a group.", "Set it for the group.");
	if (!stream_copies_schema(stream))
		return;
	if (destination_of(stream)->takes_file_options)
		refuse_combination(stream,
						   psprintf("destination %s", stream_option(stream, OPT_DESTINATION)),
						   "Files have no indexes, constraints or views.");
	if (stream_option(stream, OPT_QUERY) != NULL)
		refuse_combination(stream, "a query", "Its result has no schema to copy.");
	if (!option_is(&stream->options, OPT_WRITE_MODE, "merge"))
		refuse_combination(
			stream, psprintf("write_mode %s", stream_option(stream, OPT_WRITE_MODE)),
			"A history has many rows for each key, and would break the source's constraints.");
	if (stream_option(stream, OPT_SOURCE_TAG) != NULL)
		refuse_combination(
			stream, "option source_tag",
			"A table with the rows of several sources can follow the schema of none.");
}

void
schema_check_source(const StreamPlan *plan)
{
	if (stream_copies_schema(plan->stream) && plan->table->kind != RELKIND_RELATION &&
		plan->table->kind != RELKIND_PARTITIONED_TABLE)
		refuse_combination(plan->stream, source_table_label(plan->table),
						   "That is no table of the source's own.");
}

static void
describe_counterpart(Counterpart *counterpart)
{
	const Stream *stream = counterpart->stream;
	StreamPlan *plan;

	counterpart->is_reshaped = stream->transform != NULL ||
							   stream_option(stream, OPT_SOURCE_TAG) != NULL ||
							   stream_option(stream, OPT_QUERY) != NULL ||
							   !option_is(&stream->options, OPT_WRITE_MODE, "merge");
	if (stream->transform == NULL && stream_option(stream, OPT_MASK) == NULL &&
		stream_option(stream, OPT_QUERY) == NULL && stream_option(stream, OPT_COLUMNS) == NULL &&
		stream_option(stream, OPT_EXCLUDE_COLUMNS) == NULL)
		return;
	plan = plan_connect(stream);
	plan_describe_source(plan);
	plan_analyze_transform(plan);
	plan_close(plan);
	foreach_ptr (const SourceColumn, output, plan->output->columns)
	{
		const SourceColumn *origin = plan_origin(plan, output->name);

		if (origin != NULL && same_text(origin->original_name, output->name))
			counterpart->columns = lappend(counterpart->columns, output->name);
		else
			counterpart->is_reshaped = true;
	}
	foreach_ptr (SourceColumn, column, plan->table->columns)
		if (column->mask != NULL)
			counterpart->masked = lappend(counterpart->masked, column);
	counterpart->selects_columns = counterpart->is_reshaped || plan->table->unselected != NIL;
}

/* A stream's own record may have ended. */
static void
warn(const MirrorRequest *request, char *message, const char *hint)
{
	Round *round = request->argument;

	if (round != NULL && round->head->memory != NULL && round->head->record->result == NULL)
		run_warn(round->head, message, hint);
	else
		ereport(WARNING, (errmsg("stream \"%s\": %s", stream_name(request->head), message),
						  hint ? errhint("%s", hint) : 0));
}

/* What a crash takes back, the next run does again. */
static void
commit(const MirrorRequest *request)
{
	const RunRequest *run_request = ((Round *) request->argument)->request;

	request_lazy_commit(run_request);
	run_request->host->between_batches();
}

static void
start_helpers(const MirrorRequest *request, const List *statements)
{
	run_start_helpers(((Round *) request->argument)->head,
					  Min(stream_count_workers(request->head) - 1, list_length(statements)),
					  list_make1(document_texts_member(BUILDS_MEMBER, statements)));
}

static void
stop_helpers(const MirrorRequest *request)
{
	((Round *) request->argument)->request->host->stop_helpers(true);
}

void
schema_help(const Run *run)
{
	mirror_help_build(
		&(MirrorRequest){run->stream, .commit = commit, .argument = &(Round){run->request}},
		document_texts(run->assignment, BUILDS_MEMBER));
}

MirrorRequest
schema_request(const Stream *stream)
{
	return (MirrorRequest){stream->group_id != 0 ? stream_reload(stream->group_id) : stream,
						   describe_counterpart, .warn = warn, .check_successor = check_successor};
}

static MirrorRequest
request_of_round(Round *round)
{
	MirrorRequest request = schema_request(round->head->stream);

	request.commit = round->request->host ? commit : NULL;
	request.start_helpers = round->request->host && round->head->stream->group_id == 0 &&
									stream_count_workers(request.head) > 1
								? start_helpers
								: NULL;
	request.stop_helpers = stop_helpers;
	request.argument = round;
	return request;
}

/* If the source has changed, a table may have come or gone. */
static bool
is_behind(const Stream *head)
{
	RoleSwitch caller = stream_act_as_owner(head);
	bool source_has_changed;
	bool result = mirror_is_behind(head, &source_has_changed);

	role_leave(caller);
	if (source_has_changed && head->is_group)
		schedule_request_rediscovery(head);
	return result;
}

void
schema_follow_now(const Stream *stream)
{
	MirrorRequest request = schema_request(stream);

	request.remove_member = stream->is_group ? drop_member : NULL;
	if (stream_copies_schema(stream) && is_behind(request.head))
		(void) mirror_follow(&request);
}

static void
look_for_work(void *argument)
{
	Errand *errand = argument;

	errand->has_work |= is_behind(errand->request.head);
}

/* A server that was restored learns it only when a member runs. */
static bool
has_been_cut_over(const Stream *head)
{
	Stream *stored = stream_server(head) ? stream_reload(head->id) : NULL;

	return stored != NULL && (stored->is_cut_over ||
							  destinations_know_of_cut_over(head->is_group ? streams_of_group(head)
																		   : list_make1(stored)));
}

static void
follow(void *argument)
{
	Errand *errand = argument;
	Round *round = errand->request.argument;

	if (has_been_cut_over(errand->request.head))
		return;
	request_commit(round->request, false);
	errand->has_changed = mirror_follow(&errand->request);
	foreach_ptr (Member, member, errand->has_changed ? members_present(round) : NIL)
		run_reload_stream(&member->run);
	request_commit(round->request, false);
}

static void
look_and_follow(void *argument)
{
	look_for_work(argument);
	if (((Errand *) argument)->has_work)
		follow(argument);
}

void
schema_before_rows(Round *round)
{
	Errand errand;
	ErrorData *error;

	if (!stream_copies_schema(round->head->stream) || round->request->mode.is_backfill)
		return;
	errand = (Errand){request_of_round(round)};
	errand.request.remove_member = round_is_of_group(round) ? drop_member : NULL;
	run_with_retries(round->head, look_for_work, &errand);
	while (errand.has_work && (error = round_try(round, follow, &errand)) != NULL)
		run_retry_after(round->head, error);
	round->head->faults = 0;
}

static bool
is_due(const Round *round)
{
	TimestampTz retry_at = mirror_state_load(stream_head_id(round->head->stream)).retry_at;
	bool has_copied = false;

	foreach_ptr (const Member, member, round->members)
		has_copied |= member->has_copied;
	return retry_at != DT_NOBEGIN &&
		   (has_copied || !round->request->mode.is_scheduled || retry_at <= GetCurrentTimestamp());
}

void
schema_after_rows(Round *round)
{
	Errand errand;
	ErrorData *error;

	if (!stream_copies_schema(round->head->stream) || round->request->mode.is_backfill ||
		round->members == NIL || !is_due(round))
		return;
	errand = (Errand){request_of_round(round), true};
	errand.request.is_after_rows = true;
	foreach_ptr (const Member, member, round->members)
		if (member->has_copied && member->error == NULL &&
			stream_table_name(member_stream(member)) != NULL)
			errand.request.loaded_tables =
				lappend(errand.request.loaded_tables, stream_table_name(member_stream(member)));
	request_commit(round->request, false);
	error = round_try(round, look_and_follow, &errand);
	if (error != NULL)
		warn(&errand.request,
			 psprintf("its indexes and constraints may be incomplete: %s", error->message),
			 "The next run goes on with them.");
}

bool
schema_mend(Round *round, const Stream *stream, const ErrorData *error)
{
	bool is_refusal =
		!error_is(error, ERROR_FROM_SOURCE) && (error->sqlerrcode == ERRCODE_CHECK_VIOLATION ||
												error->sqlerrcode == ERRCODE_NOT_NULL_VIOLATION);
	Errand errand;

	if (round == NULL || !stream_copies_schema(stream) || round->mendings >= MOST_MENDINGS ||
		failure_is_transient(error) || error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		return false;
	errand = (Errand){request_of_round(round), is_refusal || error_is(error, ERROR_SCHEMA_BEHIND)};
	errand.request.refusal = is_refusal ? error : NULL;
	errand.request.refused_stream = stream->id;
	if (round_try(round, look_and_follow, &errand) != NULL ||
		!(errand.has_changed || error_is(error, ERROR_SCHEMA_BEHIND)))
		return false;

	round->mendings++;
	return true;
}

bool
schema_has_work(Round *round)
{
	Errand errand;

	if (!stream_copies_schema(round->head->stream))
		return false;
	errand = (Errand){request_of_round(round)};
	return is_due(round) || catch_all_but_cancel(look_for_work, &errand) != NULL || errand.has_work;
}

/* Or the stream would give a new column the type text, where the mirror is about to make its own.
 */
void
schema_require_seen(const StreamPlan *plan, const SourceColumn *column)
{
	const Stream *stream = plan->stream;

	if (!stream_copies_schema(stream) || plan->transform != NULL ||
		stream_option(stream, OPT_COLUMNS) != NULL ||
		(plan->table->kind != RELKIND_RELATION && plan->table->kind != RELKIND_PARTITIONED_TABLE) ||
		mirror_has_seen_column(stream, plan->table->oid, column->number, column->name,
							   (column->origin ? column->origin : column)->type_label))
		return;
	ereport_domain(
		ERROR, ERROR_SCHEMA_BEHIND,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("column \"%s\" of %s has changed, and its copy has yet to follow", column->name,
				plan->table->sql_name),
		 errdetail("The destination may be in use by a long transaction."),
		 errhint("Run the stream again. incsync_schema_diff shows what is left to do.")));
}
