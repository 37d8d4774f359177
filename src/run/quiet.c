/*
 * Telling that a run would find nothing, without making one.
 *
 * A run that ends up to date leaves a note with its checkpoint: versions of both tables'
 * definitions and of the destination's rows, and a snapshot of the source.  The first three and the
 * snapshot are taken before the run looks at either table, so that whatever it may have missed
 * shows as a change.  Anything that saves the checkpoint or the stream removes the note.
 *
 * The next round surveys all its members at once.  If the source still has that snapshot, no
 * transaction has ended there, and one statement has answered for all.  Otherwise a second has the
 * versions, and the capture asks about the rows.  A member whose note still holds is quiet: it gets
 * its record, and its checkpoint stays as it is.  So a wrong verdict could only delay a row until
 * the next real run, and not lose it.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"

#include "run/deletes.h"
#include "run/driver.h"
#include "run/members.h"
#include "run/quiet.h"

/* A note is the version of the rows, this, and an array. */
#define SEPARATOR ' '
#define FIELD_COUNT 11

static char *
encode(const Quiet *quiet)
{
	return list_to_array_text(list_concat(
		list_concat(list_make4(quiet->server, quiet->snapshot, quiet->source_version,
							   quiet->destination_version),
					list_make4(int_to_text(quiet->has_rows), int_to_text(quiet->was_busy),
							   quiet->from, quiet->range)),
		list_make3(int_to_text(quiet->is_small), int_to_text(quiet->has_no_deletes),
				   int_to_text(quiet->source_rows))));
}

static Quiet *
decode(const char *text)
{
	const List *fields = list_from_array_text(text);
	Quiet *quiet = palloc(sizeof(Quiet));

	if (list_length(fields) != FIELD_COUNT)
		return NULL;
	*quiet = (Quiet){list_nth(fields, 0),
					 list_nth(fields, 1),
					 list_nth(fields, 2),
					 list_nth(fields, 3),
					 same_text(list_nth(fields, 4), "1"),
					 same_text(list_nth(fields, 5), "1"),
					 list_nth(fields, 6),
					 list_nth(fields, 7),
					 same_text(list_nth(fields, 8), "1"),
					 same_text(list_nth(fields, 9), "1"),
					 llast(fields) ? strtoi64(llast(fields), NULL, 10) : -1};
	return quiet;
}

static const char *
body_of_note(const Member *member)
{
	const char *separator =
		member->standing.quiet ? strchr(member->standing.quiet, SEPARATOR) : NULL;

	return separator ? separator + 1 : NULL;
}

static void
replace_text(const Member *member, char **field, const char *text)
{
	char *copy = text ? MemoryContextStrdup(member->round->memory, text) : NULL;

	if (*field != NULL)
		pfree(*field);
	*field = copy;
}

void
quiet_forget(Member *member)
{
	replace_text(member, &member->standing.quiet, NULL);
	replace_text(member, &member->draft, NULL);
	member->has_unsaved_note = false;
}

/* A run in the caller's transaction must see what that has written, and options may make one look
 * further. */
bool
member_can_be_quiet(const Member *member)
{
	const Stream *stream = member_stream(member);
	const RunRequest *request = &member->request;

	return request->host != NULL && strcmp(request->options, "{}") == 0 &&
		   !request->mode.is_backfill && capture_of(stream)->describe_quiet != NULL &&
		   destination_of(stream)->rows_version != NULL &&
		   stream_option(stream, OPT_QUERY) == NULL && !stream->is_unchecked;
}

static void
end_survey(void *argument)
{
	const Survey *survey = argument;

	foreach_ptr (Member, member, survey->members)
		if (member->survey == survey)
			member->survey = NULL;
}

/* As the owner.  It lasts as long as the current memory context, which the members must outlive. */
Survey *
survey_begin(Reader *reader, const List *members)
{
	Survey *survey = palloc(sizeof(Survey));

	*survey = (Survey){reader, survey_moment(reader), .members = list_copy(members),
					   .on_reset = {end_survey, survey}};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &survey->on_reset);
	foreach_ptr (Member, member, members)
	{
		member->survey = survey;
		member->table = (SurveyedTable){stream_option(member_stream(member), OPT_SOURCE_TABLE)};
		member->source_version = member->destination_version = NULL;
		member->quiet = NULL;
		member->is_quiet = false;
	}
	return survey;
}

static void
survey_sources(Survey *survey)
{
	bool with_publishing = false;
	List *tables = NIL;

	foreach_ptr (Member, member, survey->members)
	{
		if (member->table.sql_name != NULL && !member_stream(member)->is_unchecked)
			tables = lappend(tables, &member->table);
		with_publishing |= capture_of(member_stream(member))->delivers_events;
	}
	if (tables != NIL)
		survey->most_locks = survey_tables(survey->reader, tables, with_publishing);
	foreach_ptr (Member, member, survey->members)
		member->source_version =
			member->table.version != NULL && capture_of(member_stream(member))->delivers_events
				? psprintf("%s+%s", member->table.version, member->table.publishing)
				: member->table.version;
}

static void
survey_destinations(const Survey *survey)
{
	List *left = list_copy(survey->members);

	while (left != NIL)
	{
		const DestinationMethods *methods = destination_of(member_stream(linitial(left)));
		List *alike = NIL;
		List *others = NIL;
		List *versions;

		foreach_ptr (Member, member, left)
			if (destination_of(member_stream(member)) == methods)
				alike = lappend(alike, member);
			else
				others = lappend(others, member);
		versions = methods->definition_versions
					   ? methods->definition_versions(members_streams(alike))
					   : NIL;
		foreach_ptr (char, version, versions)
			((Member *) list_nth(alike, foreach_current_index(version)))->destination_version =
				version;
		left = others;
	}
}

/* Sets those of the destinations, and perhaps those of the source. */
void
survey_versions(Survey *survey, bool of_source)
{
	if (of_source)
		survey_sources(survey);
	survey_destinations(survey);
}

static bool
has_same_rows(const Member *member)
{
	bool has_rows;
	const char *version =
		destination_of(member_stream(member))->rows_version(member_stream(member), &has_rows);

	return version != NULL &&
		   body_of_note(member) == member->standing.quiet + strlen(version) + 1 &&
		   strncmp(member->standing.quiet, version, strlen(version)) == 0;
}

/* Gives each member its note, if that holds but for the source's rows.  With needs_tables, each
 * also gets its table. */
void
survey_compare_with_notes(Survey *survey, bool needs_tables)
{
	const Moment *moment = &survey->moment;
	bool is_idle = !needs_tables && !moment->xids.of_standby;

	foreach_ptr (Member, member, survey->members)
	{
		Quiet *quiet =
			body_of_note(member) && member_can_be_quiet(member) && !member->request.mode.overwrite
				? decode(body_of_note(member))
				: NULL;

		member->quiet = quiet != NULL && same_text(quiet->server, moment->server) ? quiet : NULL;
		is_idle &= member->quiet != NULL && same_text(quiet->snapshot, moment->snapshot);
	}
	survey_versions(survey, !is_idle);

	foreach_ptr (Member, member, survey->members)
	{
		const Quiet *quiet = member->quiet;

		if (is_idle)
			member->source_version = quiet->source_version;
		if (quiet != NULL && !(same_text(quiet->source_version, member->source_version) &&
							   same_text(quiet->destination_version, member->destination_version) &&
							   has_same_rows(member)))
			member->quiet = NULL;
	}
}

void
survey_find_quiet(Survey *survey)
{
	List *left = NIL;

	foreach_ptr (Member, member, survey->members)
		if (member->quiet != NULL)
			left = lappend(left, member);
	while (left != NIL)
	{
		const CaptureMethods *capture = capture_of(member_stream(linitial(left)));
		List *alike = NIL;
		List *others = NIL;

		foreach_ptr (Member, member, left)
			if (capture_of(member_stream(member))->find_quiet == capture->find_quiet)
				alike = lappend(alike, member);
			else
				others = lappend(others, member);
		capture->find_quiet(survey, alike);
		left = others;
	}
}

/* Whether the member has a note, and the survey another version of its source table. */
bool
quiet_source_has_changed(const Member *member)
{
	const Quiet *noted =
		member->quiet == NULL && body_of_note(member) != NULL ? decode(body_of_note(member)) : NULL;

	return noted != NULL && member->source_version != NULL &&
		   !same_text(noted->source_version, member->source_version);
}

/* For a member whose note holds as of the survey, whatever its capture has changed in it. */
void
quiet_renew(Member *member)
{
	const char *note = member->standing.quiet;

	if (same_text(member->quiet->snapshot, member->survey->moment.snapshot))
		return;
	member->quiet->snapshot = member->survey->moment.snapshot;
	replace_text(
		member, &member->standing.quiet,
		psprintf("%.*s%s", (int) (body_of_note(member) - note), note, encode(member->quiet)));
	member->has_unsaved_note = true;
}

void
quiet_take_draft(Member *member, const char *draft)
{
	replace_text(member, &member->draft, draft);
}

/* For a member whose note still holds, though it has written rows. */
void
quiet_draft_anew(Member *member)
{
	Quiet *quiet = member->draft		  ? decode(member->draft)
				   : body_of_note(member) ? decode(body_of_note(member))
										  : NULL;

	if (quiet == NULL)
		return;
	quiet->has_rows = member->run.attempt->checkpoint->destination_has_rows;
	replace_text(member, &member->draft, encode(quiet));
}

/* Whether a row of the destination can be out of date though no row of the source table was
 * written. */
static bool
depends_on_more_than_table(const StreamPlan *plan)
{
	const SourceTable *table = plan->table;
	const Stream *stream = plan->stream;

	return !table->shows_xmin || table->reads_foreign || table->changes_unseen ||
		   table->volatile_output != NULL || source_table_has_heirs(table) ||
		   table->kind == RELKIND_MATVIEW || plan->reader->row_security ||
		   stream_keeping(stream) == KEEP_SNAPSHOTS ||
		   (capture_of(stream)->reads_all_rows &&
			(table->has_user_sql || plan->transform != NULL)) ||
		   plan->joined_tables != NIL;
}

/*
 * A stream by itself waits for a run without changes.  The survey is a waste while it is busy,
 * whereas a group makes one in any case.
 */
static bool
is_worth_a_note(const Member *member, bool was_busy)
{
	return !was_busy || round_is_of_group(member->round) || member->run.joint != NULL ||
		   member->round->is_continuous;
}

/* For an attempt that is up to date. */
void
quiet_draft(const Attempt *attempt)
{
	const Run *run = attempt->run;
	Member *member = run->member;
	const Checkpoint *checkpoint = attempt->checkpoint;
	bool was_busy = record_changes(run->record) > member->changes_at_turn;
	Quiet quiet = {.has_rows = checkpoint->destination_has_rows,
				   .was_busy = was_busy && !member->standing.needs_copy,
				   .source_rows = -1};

	member->standing.deletes_pending = checkpoint->deletes_pending;
	member->standing.deletes_took_ms = checkpoint->deletes_took_ms;
	replace_text(member, &member->standing.deletes_checked_at, checkpoint->deletes_checked_at);
	if (member->survey == NULL || member->source_version == NULL ||
		member->destination_version == NULL || !member_can_be_quiet(member) ||
		!is_worth_a_note(member, was_busy) || list_length(run->record->warnings) > 0 ||
		checkpoint->deletes_pending || checkpoint->overwriting ||
		(attempt->has_rejections && !capture_of(run->stream)->delivers_events) ||
		run->has_disturbed_itself || depends_on_more_than_table(attempt->plan) ||
		!capture_of(run->stream)->describe_quiet(attempt, &quiet))
		return;

	quiet.server = member->survey->moment.server;
	quiet.snapshot = member->survey->moment.snapshot;
	quiet.source_version = member->source_version;
	quiet.destination_version = member->destination_version;
	replace_text(member, &member->draft, encode(&quiet));
}

static void
complete_notes(const Round *round)
{
	RoleSwitch caller = stream_act_as_owner(round->head->stream);

	foreach_ptr (Member, member, round->members)
	{
		bool has_rows = false;
		const char *version = member->draft ? destination_of(member_stream(member))
												  ->rows_version(member_stream(member), &has_rows)
											: NULL;

		if (member->draft == NULL)
			continue;

		/* It may have been emptied since. */
		replace_text(member, &member->standing.quiet,
					 version != NULL && (has_rows || !decode(member->draft)->has_rows)
						 ? psprintf("%s%c%s", version, SEPARATOR, member->draft)
						 : NULL);
		replace_text(member, &member->draft, NULL);
		member->has_unsaved_note = true;
	}
	role_leave(caller);
}

/* Gives each draft the version of its rows, which may go by the statistics.  It commits first. */
void
quiet_complete_notes(const Round *round)
{
	foreach_ptr (const Member, member, round->members)
		if (member->draft != NULL)
		{
			pgstat_force_next_flush();
			request_commit(round->request, false);
			complete_notes(round);
			return;
		}
}

void
quiet_save_notes(const Round *round)
{
	List *unsaved = NIL;
	List *notes = NIL;

	foreach_ptr (Member, member, round->members)
	{
		if (!member->has_unsaved_note)
			continue;
		unsaved = lappend(unsaved, member);
		notes = lappend(notes, member->standing.quiet);
		member->has_unsaved_note = false;
	}
	standings_save_quiet(members_streams(unsaved), notes);
}
