/*
 * Comparing a source with its destination, and moving little more than the differences.
 *
 * Both sides hash the key of each row, and the last bits of that hash put the row in a range.  So a
 * key is in the same range on both sides, whatever their collations or indexes.  Each side returns
 * a count and a checksum for every range.  Ranges that agree are done with.  The others are split
 * by more bits, and compared again, until few rows are left or another scan would not pay.
 *
 * Only the rows of the remaining ranges are read.  Those are compared here, in the destination's
 * types and through any transform, by the statements that a run would use.  So checksums never
 * declare a difference: they only rule ranges out.  One that differs for no good reason, because a
 * value prints otherwise or the source has changed between two rounds, costs nothing but time.
 * Where the two sides cannot be made to hash alike, there is one range, of all rows.
 *
 * A stored row is extra if its range is among the remaining ones, and its key was not read.  The
 * keys of all those ranges come from one snapshot of the source, so a row that is there throughout
 * is never taken for a deleted one.  A difference is missed only if two checksums collide.
 */
#include "postgres.h"

#include "dest/table/duplicates.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/settings.h"
#include "dest/table/compare.h"
#include "dest/table/execute.h"
#include "dest/table/key.h"
#include "run/deletes.h"
#include "run/flow.h"
#include "run/key.h"
#include "run/order.h"
#include "run/quarantine.h"
#include "source/deparse.h"
#include "source/mask.h"
#include "source/types.h"

#define FIRST_SPLIT_BITS 10
#define LATER_SPLIT_BITS 6
#define MAX_RANGES 65536
#define MAX_BITS 60

/* Another split scans both tables, which is not worth it to save fewer rows than these. */
#define FEW_ROWS 2000
#define FEW_ROWS_PER_RANGE 32

#define FEW_ROWS_TO_READ 500

/* SQL for a source value that prints as its copy does, or NULL if there is none. */
static char *
printed_like_copy(const Comparison *comparison, const RowShape *shape, int index)
{
	const SourceColumn *column = plan_origin(comparison->plan, shape_column_name(shape, index));
	int32 typmod = TupleDescAttr(shape->columns, index)->atttypmod;
	Oid type = getBaseTypeAndTypmod(TupleDescAttr(shape->columns, index)->atttypid, &typmod);
	const Reader *reader = comparison->plan->reader;
	char *value;

	if (column == NULL || column->mask != NULL)
		return column != NULL && column->mask->kind == MASK_NULL ? "NULL" : NULL;
	value = deparse_column(column);

	/* Both sides print in UTC, but for a view. */
	if (type == TIMESTAMPTZOID && reader->uses_own_zone &&
		pg_strcasecmp(reader->time_zone, "UTC") != 0 &&
		pg_strcasecmp(reader->time_zone, "Etc/UTC") != 0)
		return NULL;

	if ((type_is_integer(type) && type_is_integer(column->base_type)) ||
		(column_has_base_type(column, type) && (typmod == -1 || typmod == column->base_typmod)))
		return value;
	if (comparison->plan->transform != NULL)
		return NULL;
	if (type == TEXTOID || type == VARCHAROID)
		return deparse_as_text(column, value);
	return type == TEXTARRAYOID ? value : NULL;
}

/*
 * The workers of Citus print by their own settings, and a key must be in the same range on
 * both sides.
 */
static bool
key_prints_alike(const Comparison *comparison, const Target *target)
{
	foreach_int (key_column, target->is_distributed || comparison->plan->table->reads_distributed
								 ? target->shape.key
								 : NIL)
	{
		Oid type = getBaseType(target_attribute(target, key_column)->atttypid);

		if (!type_is_integer(type) && type != TEXTOID && type != VARCHAROID && type != UUIDOID &&
			type != NUMERICOID)
			return false;
	}
	return true;
}

/* As stored_rows does for the destination.  Returns false if checksums cannot be compared. */
static bool
describe_source_rows(Comparison *comparison, const Target *target)
{
	const Transform *transform = comparison->plan->transform;
	const RowShape *shape = &target->shape;
	ChecksumRows *rows = &comparison->source;

	if ((!stream_finds_by_key(target->stream) &&
		 stream_keeping(target->stream) != KEEP_DUPLICATES) ||
		!key_prints_alike(comparison, target) ||
		(transform != NULL && (transform->may_filter || transform->may_repeat)))
		return false;

	rows->from = deparse_from(comparison->plan->table);
	for (int column = 0; column < shape->nread; column++)
		rows->content = lappend(rows->content, printed_like_copy(comparison, shape, column));
	foreach_int (place, shape->key)
		if (place < shape->nread)
			rows->key = lappend(rows->key, list_nth(rows->content, place));
	if (target_fills(target, META_DELETED_AT))
		rows->content = lappend(rows->content, "NULL");
	return !list_member_ptr(rows->content, NULL);
}

static void
digest_content(ChecksumRows *rows, const Target *target)
{
	for (int column = 0; column < target->shape.nread; column++)
	{
		ListCell *cell = list_nth_cell(rows->content, column);

		if (strcmp(lfirst(cell), "NULL") != 0)
			lfirst(cell) = checksum_digest(lfirst(cell),
										   getBaseType(target_attribute(target, column)->atttypid));
	}
}

static TextRows *
query_destination(const Comparison *comparison, const char *sql)
{
	int level = settings_push_fixed_text();
	TextRows *rows;

	settings_set("jit", "off");
	rows = target_query(comparison->target, sql);
	settings_pop(level);
	return rows;
}

/* A hash depends on the byte order and on the encoding. */
static bool
sides_hash_alike(const Comparison *comparison)
{
	TextRows *there = reader_query(comparison->plan->reader, QUERY_DATA, CHECKSUM_PROBE_QUERY);
	TextRows *here = query_destination(comparison, CHECKSUM_PROBE_QUERY);

	return same_text(rows_text(there, 0, 0), rows_text(here, 0, 0)) &&
		   same_text(rows_text(there, 0, 1), rows_text(here, 0, 1));
}

static int64
count_rows(const TextRows *checksums)
{
	int64 count = 0;

	for (int row = 0; row < checksums->nrows; row++)
		count += rows_int(checksums, row, 1);
	return count;
}

/* Both are sorted by id.  Adds the rows of the differing ranges to *row_count. */
static List *
differing_ids(const TextRows *left, const TextRows *right, int64 *row_count)
{
	List *ids = NIL;

	for (int l = 0, r = 0; l < left->nrows || r < right->nrows;)
	{
		int64 left_id = l < left->nrows ? rows_int(left, l, 0) : PG_INT64_MAX;
		int64 right_id = r < right->nrows ? rows_int(right, r, 0) : PG_INT64_MAX;
		bool in_left = l < left->nrows && left_id <= right_id;
		bool in_right = r < right->nrows && right_id <= left_id;
		int64 left_rows = in_left ? rows_int(left, l, 1) : 0;
		int64 right_rows = in_right ? rows_int(right, r, 1) : 0;

		if (!in_left || !in_right || left_rows != right_rows ||
			!same_text(rows_text(left, l, 2), rows_text(right, r, 2)))
		{
			ids = lappend(ids, int_to_text(Min(left_id, right_id)));
			*row_count += left_rows;
		}
		l += in_left;
		r += in_right;
	}
	return ids;
}

/*
 * Printing a row costs far more than the planner thinks, so parallel query pays wherever
 * it is possible.
 */
static char *
in_parallel(const Comparison *comparison, const char *sql)
{
	const Options *options = &comparison->plan->stream->options;

	return psprintf("SET LOCAL parallel_tuple_cost = 0; %s%s",
					option_is(options, OPT_PARALLEL, "auto")
						? ""
						: psprintf("SET LOCAL max_parallel_workers_per_gather = " INT64_FORMAT "; ",
								   option_int(options, OPT_PARALLEL) - 1),
					sql);
}

/* Returns how many rows of the source the ranges that still differ have. */
static int64
split_differing_ranges(Comparison *comparison, int bits)
{
	KeyRanges *ranges = &comparison->differing;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync checksums", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	TextRows *source =
		reader_query(comparison->plan->reader, QUERY_DATA,
					 in_parallel(comparison, checksum_query(&comparison->source, ranges, bits)));
	TextRows *stored = query_destination(
		comparison, in_parallel(comparison, checksum_query(&comparison->stored, ranges, bits)));
	int64 row_count = 0;

	MemoryContextSwitchTo(context);
	Assert(bits > ranges->bits && bits <= MAX_BITS);
	if (ranges->bits == 0)
	{
		comparison->source_rows = count_rows(source);
		comparison->stored_rows = count_rows(stored);
	}
	*ranges = (KeyRanges){bits, differing_ids(source, stored, &row_count)};
	MemoryContextDelete(scratch);
	return row_count;
}

static void
narrow_to_differences(Comparison *comparison)
{
	const KeyRanges *ranges = &comparison->differing;
	int64 rows = split_differing_ranges(comparison, FIRST_SPLIT_BITS);

	while (rows > Max(FEW_ROWS, FEW_ROWS_PER_RANGE * list_length(ranges->ids)))
	{
		int step = LATER_SPLIT_BITS;

		while (step > 0 && (int64) list_length(ranges->ids) << step > MAX_RANGES)
			step--;
		if (step < 2 || ranges->bits + step > MAX_BITS)
			break;
		rows = split_differing_ranges(comparison, ranges->bits + step);
	}
}

/* Rows that are marked as deleted do not count, unless the source has the marks or they must go. */
static bool
ignores_marked_rows(const StreamPlan *plan, const Target *target, bool only_keys)
{
	const Options *options = &plan->stream->options;

	return target_has_column(target, DELETED_AT_COLUMN) && !stream_keeps_history(plan->stream) &&
		   (option_is(options, OPT_DELETES, "soft") ||
			(option_is(options, OPT_DELETES, "ignore") && !only_keys &&
			 source_column_find(plan->output, DELETED_AT_COLUMN) == NULL));
}

/* Finds the key ranges in which the two differ. */
Comparison *
comparison_begin(const StreamPlan *plan, bool only_keys, LOCKMODE lock, RowFocus *focus)
{
	Comparison *comparison = palloc0(sizeof(Comparison));
	const Target *compared;

	comparison->plan = plan;
	comparison->focus = focus;
	comparison->target = plan_open_target(plan, lock);
	if (stream_finds_by_key(plan->stream))
		comparison->key_target = target_with_only_key(target_open_for(plan, lock));

	compared = only_keys && comparison->key_target ? comparison->key_target : comparison->target;
	comparison->stored = stored_rows(compared, ignores_marked_rows(plan, compared, only_keys));
	if (describe_source_rows(comparison, compared) && sides_hash_alike(comparison))
	{
		digest_content(&comparison->source, compared);
		digest_content(&comparison->stored, compared);
		narrow_to_differences(comparison);
	}
	return comparison;
}

static const Flow *
read_ranges(const Comparison *comparison, ScanRequest scan, Sink *sink)
{
	const KeyRanges *ranges = &comparison->differing;

	if (ranges->bits > 0 && ranges->ids == NIL)
		return palloc0(sizeof(Flow));
	scan.table = comparison->plan->table;
	scan.max_rows = ALL_ROWS;
	scan.conditions =
		list_concat(checksum_conditions(&comparison->source, ranges), scan.conditions);
	return flow_move_all(
		&(FlowRequest){comparison->plan, scan, NULL, scan.order != NIL || scan.orders_ties, sink,
					   comparison->focus, .skips_bad_rows = comparison->plan->skips_bad_rows});
}

/* Reads the differing ranges, all in one snapshot.  Returns how many rows the sink got. */
int64
comparison_read_into(const Comparison *comparison, ScanRequest scan, Sink *sink)
{
	return read_ranges(comparison, scan, sink)->rows_delivered;
}

int64
comparison_count_stored(const Comparison *comparison)
{
	const ChecksumRows *stored = &comparison->stored;

	return rows_int(
		query_destination(comparison, psprintf("SELECT pg_catalog.count(*) FROM %s WHERE %s",
											   stored->from, join_conditions(stored->conditions))),
		0, 0);
}

/* The stored rows whose keys the source lacks. */
Extras *
comparison_find_extras(Comparison *comparison, bool unmarks_present)
{
	Extras *extras =
		extras_open(comparison->key_target, comparison->target,
					list_concat(checksum_conditions(&comparison->stored, &comparison->differing),
								target_mirrored_conditions(comparison->target)));
	int64 keys;

	extras->unmarks_present = unmarks_present;
	extras->suspects = comparison->suspects;
	rejected_keys_read(comparison->plan, &comparison->key_target->shape, &extras->sink,
					   comparison->focus);
	keys = comparison_read_into(comparison, (ScanRequest){.shape = &comparison->key_target->shape},
								&extras->sink);
	if (comparison->differing.bits == 0)
	{
		comparison->source_rows = keys;
		comparison->stored_rows = comparison_count_stored(comparison);
	}
	return extras;
}

/* The same, also for rows without a key, of which there are no samples. */
static RowTally
comparison_count_extras(Comparison *comparison)
{
	Audit audit = {0};

	if (comparison->key_target != NULL)
	{
		Extras *extras = comparison_find_extras(comparison, false);

		extras_close(extras);
		return extras->tally;
	}
	comparison->source_rows =
		comparison_read_into(comparison, (ScanRequest){.shape = &comparison->target->shape},
							 audit_sink_open(comparison->target, &audit, comparison->focus));
	comparison->stored_rows = comparison_count_stored(comparison);
	return (RowTally){comparison->stored_rows - (comparison->source_rows - audit.missing.count)};
}

/* Count the source's rows that are missing or different, but for those that the request leaves out.
 * Returns how many of them a repair wrote. */
static int64
comparison_audit(const Comparison *comparison, const CompareRequest *request, Audit *audit)
{
	const StreamPlan *plan = comparison->plan;
	Sink *sink = audit_sink_open(comparison->target, audit, comparison->focus);
	int64 unwritable =
		read_ranges(comparison, plan_audit_scan(plan, &comparison->target->base, request), sink)
			->rows_skipped;

	if (!request->skips_extra && unwritable > 0)
	{
		audit->missing.count += unwritable;
		audit->missing.samples = lappend(audit->missing.samples, UNWRITABLE_SAMPLE);
	}
	if (!request->skips_extra && key_collapses_rows(plan))
		audit->missing.count += sink->superseded;
	return sink->inserted + sink->updated;
}

void
comparison_end(Comparison *comparison)
{
	if (comparison->key_target != NULL)
		target_close(comparison->key_target);
	target_close(comparison->target);
}

void
comparison_guard_extras(const Comparison *comparison, const Extras *extras)
{
	guard_against_mass_delete(comparison->plan->stream, extras->tally.count,
							  comparison->stored_rows, comparison->target->sql_name);
}

static int64
take_tally(Verification *result, const char *kind, const RowTally *tally)
{
	foreach_ptr (char, name, tally->samples)
		result->sample_keys = lappend(result->sample_keys, psprintf("%s %s", kind, name));
	return tally->count;
}

/* Extra rows go first, since one may hold a unique value that a missing row needs, and again once
 * none refers to them. */
static Verification
compare_and_audit(const StreamPlan *plan, const CompareRequest *request)
{
	Comparison *comparison =
		comparison_begin(plan, request->only_keys,
						 request->repairs ? RowExclusiveLock : AccessShareLock, request->focus);
	Remover *remover = NULL;
	Extras *extras = NULL;
	Audit audit = {request->repairs, request->suspects};
	Verification result = {0};
	RowTally extra = {0};

	comparison->suspects = request->suspects;
	if (request->removes_extra)
	{
		remover = remover_create(comparison->target,
								 option_is(&plan->stream->options, OPT_DELETES, "soft"), false);
		extras = comparison_find_extras(comparison, false);
		comparison_guard_extras(comparison, extras);
		result.repaired = extras_remove(extras, remover);
		extra = extras->tally;
	}
	else if (!request->skips_extra)
		extra = comparison_count_extras(comparison);

	if (!request->skips_missing)
		result.repaired += comparison_audit(comparison, request, &audit);
	if (extras != NULL && remover->has_kept)
		result.repaired += extras_remove(extras, remover);
	if (extras != NULL)
		extras_close(extras);

	result.source_rows = comparison->source_rows;
	result.destination_rows = comparison->stored_rows;
	result.missing = take_tally(&result, "missing", &audit.missing);
	result.extra = take_tally(&result, "extra", &extra);
	result.different = take_tally(&result, "different", &audit.different);
	comparison_end(comparison);
	return result;
}

Verification
table_compare(const StreamPlan *plan, const CompareRequest *request)
{
	return stream_keeping(plan->stream) == KEEP_DUPLICATES ? duplicates_compare(plan, request)
														   : compare_and_audit(plan, request);
}

/* NULL for a table that is too small to be worth it, or cannot be compared by checksums. */
char *
table_differing_rows(const StreamPlan *plan, RowFocus *focus)
{
	Comparison *comparison = comparison_begin(plan, false, AccessShareLock, focus);
	const KeyRanges *ranges = &comparison->differing;

	comparison_end(comparison);
	if (ranges->bits == 0 || comparison->source_rows < FEW_ROWS_TO_READ)
		return NULL;
	return ranges->ids ? join_conditions(checksum_conditions(&comparison->source, ranges))
					   : "false";
}
