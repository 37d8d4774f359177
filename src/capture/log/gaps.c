/*
 * Noticing that the log no longer has all that has happened to a table since a stream's position.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "capture/log/gaps.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "source/wal/rewrites.h"

LogSetup *
log_look_at_source(const StreamPlan *plan, const SlotRecord *record)
{
	if (plan->table->is_on_standby)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("mode log cannot read %s, which is a standby", reader_label(plan->reader)),
				 errhint("Point the source at the primary, or use cursor_column xmin.")));
	return log_setup_read(plan->reader, plan->table, record->slot, record->publication);
}

char *
log_binding(const StreamPlan *plan, const LogSetup *setup)
{
	return psprintf("%u/%s", plan->table->oid,
					setup->publication.binding ? setup->publication.binding : "");
}

/* It may have left out changes for a while. A new owner is taken to explain a new version. */
static bool
publication_was_changed(const char *before, const char *now)
{
	size_t place = strcspn(before, " ");
	const char *version = strrchr(before, ' ');

	if (version == NULL || strncmp(before, now, place + 1) != 0)
		return true;
	return strncmp(before, now, version - before + 1) == 0 && !same_text(before, now);
}

/* Whether the changes that a copy passes over would have left more in the destination. */
bool
log_copy_loses_changes(const Stream *stream)
{
	return stream_keeping(stream) != KEEP_LATEST ||
		   !option_is(&stream->options, OPT_DELETES, "hard");
}

/* What has happened, or NULL if the stream can go on from its position. */
const char *
log_find_gap(const StreamPlan *plan, const LogSetup *setup, const SlotRecord *record)
{
	const SlotState *slot = &setup->slot;

	if (!same_text(record->source_database, setup->identity))
		return psprintf("%s now leads to another database", reader_label(plan->reader));
	if (!slot->exists || slot->is_lost)
		return psprintf("replication slot \"%s\" %s", record->slot,
						slot->exists ? "has been invalidated" : "no longer exists");
	if (setup->end < record->position)
		return psprintf("%s has gone back to an earlier state", reader_label(plan->reader));
	if (record->binding == NULL || atooid(record->binding) != plan->table->oid)
		return psprintf("source table %s was recreated", plan->table->sql_name);
	if (slot->confirmed > record->position || XLogRecPtrIsInvalid(slot->confirmed))
		return psprintf("replication slot \"%s\" has been made anew, or read by someone else",
						record->slot);

	if (publication_was_changed(record->binding, log_binding(plan, setup)) ||
		!publication_is_whole(&setup->publication))
		return psprintf("publication \"%s\" was dropped or changed", record->publication);
	return NULL;
}

void
log_report_gap(const Stream *stream, const char *gap)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg_internal("%s", gap),
					errdetail("The changes since the last run can no longer be read from the log."),
					errhint("%s", overwrite_hint(stream))));
}

void
log_require_home(const Stream *stream, const SlotRecord *record)
{
	const Stream *named = stream->group_id ? stream_reload(stream->group_id) : stream;

	if (slot_record_is_at_home(record))
		return;
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg(
			 "replication slot \"%s\" belongs to the database that this one was restored or copied from",
			 record->slot),
		 errhint("If this one has taken its place, run: %s For a slot of its own, %s",
				 stream_alter_command(named, OPT_SLOT, record->slot),
				 stream_option(stream, OPT_SLOT)
					 ? "set that option to another name, or to null."
					 : psprintf("run: SELECT incsync_run(%s, overwrite => true);",
								quote_literal_cstr(stream_name(named))))));
}

/* What is wrong with a slot that a stream has used, or NULL. */
char *
log_slot_warning(const Stream *stream, const SlotRecord *record, const SlotState *slot)
{
	if (!slot->exists || slot->is_lost)
		return psprintf("replication slot \"%s\" is lost. %s", record->slot,
						overwrite_hint(stream));
	if (slot->retained_bytes < option_int(&stream->options, OPT_RETAINED_WAL_WARNING) &&
		!slot->is_about_to_be_lost)
		return NULL;
	return psprintf("replication slot \"%s\" holds %s of WAL at the source%s", record->slot,
					bytes_to_text(slot->retained_bytes),
					slot->is_about_to_be_lost ? ", and is about to be invalidated" : "");
}

static bool
has_attachment(const List *storage, const char *entry)
{
	foreach_ptr (char, other, storage)
		if (strncmp(other, entry, strcspn(entry, ":") + 1) == 0)
			return true;
	return false;
}

/* The first file of a table has its OID as its number. */
static bool
has_its_first_file(const char *entry)
{
	const char *file = strchr(entry, ':');

	return file != NULL && atooid(file + 1) == atooid(entry);
}

static bool
has_new_file(const Horizon *horizon)
{
	foreach_ptr (const char, entry, horizon->now->storage)
		if (has_attachment(horizon->before->storage, entry) &&
			!names_contain(horizon->before->storage, entry))
			return true;
	return false;
}

/*
 * Rows come and go with a partition, and the log has only a TRUNCATE of the whole table. One with
 * a new file may also have been unlogged for a while.
 */
static const char *
find_change_of_partitions(const Horizon *horizon)
{
	const StreamPlan *plan = horizon->plan;
	List *attached = NIL;
	bool was_rewritten = has_new_file(horizon);

	foreach_ptr (char, entry, horizon->now->storage)
	{
		if (has_attachment(horizon->before->storage, entry))
			continue;
		attached = lappend(attached, int_to_text(atooid(entry)));
		was_rewritten |= !has_its_first_file(entry);
	}
	if (attached != NIL &&
		partitions_came_with_rows(plan->reader, plan->table, attached, horizon->before->storage))
		return "has gained a partition with rows in it";
	if (was_rewritten)
		return "has had a partition truncated or rewritten";
	foreach_ptr (const char, name,
				 stream_removes_rows(plan->stream) ? horizon->before->storage : NIL)
		if (!names_contain(horizon->now->storage, name))
			return "has had a partition detached or dropped";
	return NULL;
}

static const char *
find_unlogged_change(const Horizon *horizon)
{
	const StreamPlan *plan = horizon->plan;

	if (plan->table->kind == RELKIND_PARTITIONED_TABLE)
		return find_change_of_partitions(horizon);
	if (has_new_file(horizon) &&
		table_was_altered_unlogged(plan->reader, plan->table, &horizon->before->xids))
		return "may have been rewritten by ALTER TABLE";
	return NULL;
}

Warning *
log_warn_of_missing_events(const StreamPlan *plan, const char *change)
{
	return make_warning(psprintf("source table %s %s, which is not among the events",
								 plan->table->sql_name, change),
						"To append all its rows as they now are, call incsync_reset.");
}

/*
 * The ContinuityCheck of a log, for what that never has.  Without a key, reading all rows
 * again would repeat them.
 */
Continuity
log_continuity(const Horizon *horizon, const CursorMarks *marks, const WitnessColumns *columns,
			   RowFocus *focus)
{
	const StreamPlan *plan = horizon->plan;
	const char *change;

	if (source_state_gained_column(horizon->before, horizon->now))
		return (Continuity){true,
							make_routine_warning(
								"a column is new or has another type, so all rows are read again")};
	change = find_unlogged_change(horizon);
	if (change == NULL)
		return (Continuity){0};
	if (!stream_finds_by_key(plan->stream))
		return (Continuity){false, log_warn_of_missing_events(plan, change)};
	return (Continuity){
		true, make_routine_warning(psprintf("source table %s %s, so all rows are read again",
											plan->table->sql_name, change))};
}
