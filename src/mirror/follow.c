/*
 * Making the definitions here follow those of a source.
 *
 * The source is read once: scope.c finds the originals, naming.c gives them their names here, and
 * exclusions.c and order.c say which have a place, and in which order.  Then come passes.  Each
 * reads the copies (pairing.c), has a verdict on each original (judge.c), and acts on that:
 *
 * 1. It renames.  If it has, that is the whole pass.
 * 2. It drops the index of a key that a table has lost (keys.c).  That too ends the pass.
 * 3. It drops what is gone or outdated.
 * 4. It makes what is missing, and changes what differs.
 * 5. If none of that was needed, it removes the members that no longer fit their tables' keys.
 *
 * A step may leave others out of date, as a new partition does the names of its indexes.  No step
 * tries to foresee that: the passes go on until one finds nothing to do.  So there is no plan that
 * a crash could leave half done, and the next call finishes it by comparing again.
 *
 * A run calls it twice.  Before the rows it does all that they may need, and after them all the
 * rest.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "mirror/steps.h"

#define MOST_PASSES 40
#define MOST_READINGS_OF_SOURCE 4
#define MOST_WARNINGS 10

/* Before a scheduled run tries again.  A try that takes long is repeated less often. */
#define WAITING_RETRY_MS 10000
#define FAILURE_RETRY_MS 60000
#define RETRY_SHARE_OF_TIME 20

/* What the user should hear of it, once; or NULL. */
static const char *
problem_of(const Work *work, const SchemaObject *original)
{
	const Verdict *verdict = &original->verdict;
	const Failure *failure = work_failure(work, original);

	if (failure == NULL && original->match != NULL)
		failure = work_failure(work, original->match);
	if (original->is_passive || (verdict->is_equal && !is_misnamed(original)))
		return NULL;
	if (failure != NULL)
		return failure->message;

	/* A GRANT without the right to it only warns. */
	if (original->kind == KIND_GRANT && original->steps > 0 && is_unhindered(original))
		return psprintf("only the owner of %s can grant it", object_describe(original->parent));

	return (verdict->hindrance == HINDRANCE_UNTRUSTED ||
			verdict->hindrance == HINDRANCE_IMPOSSIBLE) &&
				   (original->parent == NULL ||
					original->parent->verdict.hindrance != verdict->hindrance)
			   ? verdict->reason
			   : NULL;
}

/* A stream takes a new column by itself only once it is seen here. */
static MirrorEntry *
entry_of_original(const Work *work, const SchemaObject *original, bool is_last)
{
	const SchemaObject *copy = original->match;
	const MirrorEntry *stored =
		copy ? copy->entry : name_map_find(work->mirror->entry_by_key, original->key);
	const Failure *failure = work_failure(work, original);
	bool is_column = original->kind == KIND_COLUMN && counterpart_of(original) != NULL;
	MirrorEntry *entry = record_of(original, copy_is_followed(copy));

	if (copy == NULL && stored != NULL && !stored->is_followed)
	{
		entry->seen = stored->seen;
		entry->problem = stored->problem;
	}
	if (is_last &&
		(failure != NULL || work->mirror->request->is_after_rows ||
		 !kind_has(original->kind, IS_LATE) || original->verdict.hindrance != HINDRANCE_NONE))
		entry->problem = copy_text(problem_of(work, original));
	if (is_last && is_column && !original->is_passive &&
		!(failure != NULL && failure->is_busy && original->steps == 0) &&
		!(is_misnamed(original) && entry->problem != NULL))
	{
		entry->seen = column_as_seen(original->source_name, original->source_type);
		entry->alike = copy != NULL && same_text(original->definition, copy->definition)
						   ? copy->definition
						   : NULL;
	}
	return entry->is_followed || entry->problem != NULL || is_column ? entry : NULL;
}

/* One whose original has only left the mirror is the user's from now on. */
static MirrorEntry *
entry_of_leftover(const Work *work, SchemaObject *copy)
{
	const SchemaObject *root = object_root(copy);
	const SchemaObject *original =
		copy->entry->source_id
			? name_map_find(work->mirror->originals->by_id, copy->entry->source_id)
			: NULL;
	const Failure *failure = work_failure(work, copy);
	MirrorEntry *entry = palloc(sizeof(MirrorEntry));

	*entry = *copy->entry;
	entry->key = copy->key;
	entry->source_id = original ? NULL : entry->source_id;
	entry->problem = failure ? failure->message : NULL;
	return entry->is_followed && (root->match != NULL || copy_is_gone(work->mirror, root)) ? entry
																						   : NULL;
}

static void
save_records(const Work *work, bool is_last)
{
	List *entries = NIL;

	foreach_ptr (const SchemaObject, original, work->mirror->order)
	{
		MirrorEntry *entry =
			original->kind == KIND_ROLE ? NULL : entry_of_original(work, original, is_last);

		if (entry != NULL)
			entries = lappend(entries, entry);
	}
	foreach_ptr (SchemaObject, copy, work->mirror->copies->objects)
	{
		MirrorEntry *entry =
			copy->match == NULL && copy->entry != NULL ? entry_of_leftover(work, copy) : NULL;

		if (entry != NULL)
			entries = lappend(entries, entry);
	}
	records_replace(work->mirror, entries);
}

/* The entries are then those that are stored, by the keys that the copies now have. */
static void
read_and_record(Work *work)
{
	Mirror *mirror = work->mirror;
	RoleSwitch caller = mirror_enter(mirror);

	mirror_read_copies(mirror);
	MemoryContextSwitchTo(mirror->pass_memory);
	save_records(work, false);
	records_load(mirror);
	foreach_ptr (SchemaObject, copy, mirror->copies->objects)
		copy->entry = name_map_find(mirror->entry_by_key, copy->key);
	role_leave(caller);
}

static void
release_commit(Work *work)
{
	work_restore_orphans(work);
	work->holds_commit = false;
	work_commit(work);
}

static void
make_passes(Work *work)
{
	for (int pass = 0; pass < MOST_PASSES; pass++)
	{
		read_and_record(work);
		if (work->has_changed_streams)
			return;
		work->has_progress = work->awaits_others = false;
		follow_renames(work);
		if (!work->has_progress)
			keys_drop_lost(work);
		if (!work->has_progress)
		{
			follow_removals(work);
			follow_creations(work);
		}
		if (!work->has_progress)
			keys_remove_unfit_members(work);
		if (!work->has_progress && !work->holds_commit)
			return;
		if (!work->has_progress)
			release_commit(work);
	}
	read_and_record(work);
}

static void
report_problems(const Work *work)
{
	const Mirror *mirror = work->mirror;
	const MirrorRequest *request = mirror->request;
	const char *hint = psprintf("For all that differs, run: SELECT * FROM incsync_schema_diff(%s);",
								quote_literal_cstr(stream_name(mirror->head)));
	int count = 0;

	foreach_ptr (const SchemaObject, original, mirror->order)
	{
		const char *problem = problem_of(work, original);
		const MirrorEntry *stored = name_map_find(
			mirror->entry_by_key, original->match ? original->match->key : original->key);
		const Failure *failure = work_failure(work, original);
		bool is_stale_view = original->kind == KIND_CONTENTS && failure != NULL;

		if (original->verdict.hindrance == HINDRANCE_LACKING && original->kind <= KIND_ROLE)
			request->warn(request,
						  psprintf("%s is missing, so what needs it is not copied",
								   object_describe(original)),
						  psprintf("As an administrator, run: %s;",
								   (char *) linitial(ddl_create(mirror, original, FOR_USER))));
		else if (problem != NULL &&
				 (is_stale_view || stored == NULL || !same_text(stored->problem, problem)) &&
				 !(failure != NULL && failure->is_busy && original->steps > 0) &&
				 ++count <= MOST_WARNINGS)
			request->warn(request,
						  psprintf("%s is not %s: %s", object_describe(original),
								   original->match ? "as at the source" : "copied", problem),
						  hint);
	}
	if (count > MOST_WARNINGS)
		request->warn(request, psprintf("%d more objects are not copied", count - MOST_WARNINGS),
					  hint);
}

static TimestampTz
time_to_retry(const Work *work, TimestampTz began_at)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 delay = work->awaits_others || work->is_unsettled ? WAITING_RETRY_MS : 0;

	if (!work->mirror->request->is_after_rows && work->awaits_rows)
		return now;
	foreach_ptr (const SchemaObject, object,
				 list_concat_copy(work->mirror->order, work->mirror->copies->objects))
	{
		const Failure *failure =
			object->match != NULL && object->verdict.is_equal && !is_misnamed(object)
				? NULL
				: work_failure(work, object);

		if (failure != NULL && (delay == 0 || failure->is_busy))
			delay = failure->is_busy
						? WAITING_RETRY_MS
						: Max(FAILURE_RETRY_MS,
							  RETRY_SHARE_OF_TIME * TimestampDifferenceMilliseconds(began_at, now));
	}
	return delay > 0 ? TimestampTzPlusMilliseconds(now, delay) : DT_NOBEGIN;
}

static void
conclude(Work *work, TimestampTz began_at)
{
	const Mirror *mirror = work->mirror;
	RoleSwitch caller;

	report_problems(work);
	caller = mirror_enter(mirror);
	save_records(work, true);
	mirror_state_save(mirror->head->id,
					  &(MirrorState){mirror->source_database,
									 work->is_unsettled || work->busy != NULL
										 ? NULL
										 : mirror_version(mirror->head, mirror->source_version),
									 time_to_retry(work, began_at)});
	role_leave(caller);
	if (work->changes > 0)
		ereport(NOTICE, (errmsg_plural("stream \"%s\": made %d change to the schema",
									   "stream \"%s\": made %d changes to the schema",
									   work->changes, stream_name(mirror->head), work->changes)));
}

/* A crash from here on leaves no version, so that the next run compares again. */
static void
begin_records(const Mirror *mirror)
{
	List *keys = NIL;

	foreach_ptr (
		const MirrorEntry, entry,
		same_text(mirror_state_load(mirror->head->id).source_database, mirror->source_database)
			? NIL
			: mirror->entries)
		keys = lappend(keys, entry->key);
	if (keys != NIL)
		mirror_entries_replace(mirror->head->id, keys, mirror->entries);
	mirror_state_save(mirror->head->id,
					  &(MirrorState){mirror->source_database, NULL, GetCurrentTimestamp()});
}

/* Returns false if tables have moved, and their streams cannot follow them now. */
static bool
read_source(Work *work)
{
	Mirror *mirror = work->mirror;
	RoleSwitch caller = mirror_enter(mirror);
	bool is_stuck;

	mirror->is_following = true;
	mirror_read_outlines(mirror);
	begin_records(mirror);
	work->is_unsettled = work->has_changed_streams = false;
	follow_moves(work);
	is_stuck = work->is_unsettled;
	if (!is_stuck)
		mirror_read_originals(mirror);
	role_leave(caller);
	return !is_stuck;
}

static bool
follow(const MirrorRequest *request, MemoryContext memory)
{
	TimestampTz began_at = GetCurrentTimestamp();
	Work work = {0};

	for (int reading = 0;
		 reading == 0 || (work.has_changed_streams && reading < MOST_READINGS_OF_SOURCE); reading++)
	{
		MemoryContextSwitchTo(memory);
		work.mirror = mirror_open(request);
		if (!read_source(&work))
			break;
		make_passes(&work);
		if (!work.has_changed_streams)
			conclude(&work, began_at);
	}
	release_commit(&work);
	return work.has_changed;
}

bool
mirror_follow(const MirrorRequest *request)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync mirror", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = CurrentMemoryContext;
	LOCKTAG tag = lock_tag(LOCK_MIRROR, 0, request->head->id);
	bool for_session = request->commit != NULL;
	volatile bool has_changed = false;

	lock_acquire_patiently(&tag, ExclusiveLock, for_session);
	PG_TRY();
	{
		has_changed = follow(request, memory);
	}
	PG_FINALLY();
	{
		if (for_session)
			stream_unlock(request->head->id, LOCK_MIRROR, true);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
	return has_changed;
}
