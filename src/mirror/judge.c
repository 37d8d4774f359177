/*
 * The verdict on each original: whether its copy is equal, and if not, what keeps it from being
 * made so.
 *
 * A copy that a mirror has not made belongs to the user, and is never changed or dropped.  But one
 * that is found equal to its original is adopted, so that a schema which was restored from a dump
 * is followed too.
 */
#include "postgres.h"

#include "common/string.h"
#include "mirror/hazards.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "common/query.h"
#include "mirror/internal.h"

static bool
hinder(SchemaObject *original, Hindrance hindrance, const char *reason)
{
	if (reason != NULL)
	{
		original->verdict.hindrance = hindrance;
		original->verdict.reason = reason;
	}
	return reason != NULL;
}

static const char *
aspects_of(const SchemaObject *object)
{
	if (object->kind == KIND_TABLE && object_partitioned_table(object) != NULL)
		return kinds[KIND_PARTITION].aspects;

	/* Or anyone could call a function that the source lets only some call. */
	return kinds[is_revocation(object) ? object->parent->kind : object->kind].aspects;
}

bool
object_is_covered(const Mirror *mirror, const SchemaObject *object)
{
	return mirror_covers_aspect(mirror, aspects_of(object));
}

void
mirror_allow_relation(Mirror *mirror, const SchemaObject *relation)
{
	(void) name_map_add(&mirror->usable, object_full_name(relation), mirror);
}

static const char *
why_unasked(const Mirror *mirror, const char *aspects)
{
	if (mirror_covers_aspect(mirror, aspects))
		return NULL;
	return stream_copies_schema(mirror->head)
			   ? psprintf("option copy_schema lacks %s",
						  (char *) linitial(split_column_list(aspects)))
			   : "option copy_schema is off";
}

static bool
is_type(const SchemaObject *object)
{
	return object->kind != KIND_FUNCTION && object->kind != KIND_AGGREGATE &&
		   object->parent == NULL;
}

/* A namesake serves in its place, but not for a column or a table that nobody fills. */
static bool
is_hindered_by(SchemaObject *original, const SchemaObject *needed)
{
	const Verdict *verdict = &needed->verdict;
	bool is_unfilled = verdict->hindrance == HINDRANCE_LEFT_OUT &&
					   (needed == original->parent || needed->kind == KIND_COLUMN ||
						original->kind == KIND_FOREIGN_KEY);

	if (verdict->hindrance == HINDRANCE_NONE || verdict->falls_short ||
		(needed->is_passive && needed->exclusion == NULL) ||
		(needed->match != NULL && !is_unfilled))
		return false;
	return hinder(original, verdict->hindrance,
				  verdict->hindrance == HINDRANCE_UNASKED && needed == original->parent
					  ? verdict->reason
				  : needed->parent == NULL && needed->needs != NIL &&
						  strncmp(verdict->reason, "it needs ", strlen("it needs ")) == 0
					  ? verdict->reason
					  : psprintf("it needs %s: %s", object_describe(needed), verdict->reason));
}

/* Whether a permissive one lacks a restrictive one that it has beside it at the source. */
bool
policy_shows_too_much(const SchemaObject *original)
{
	foreach_ptr (const SchemaObject, needed, original->kind == KIND_POLICY ? original->needs : NIL)
		if (needed->kind == KIND_POLICY && !needed->verdict.is_equal &&
			needed->verdict.hindrance != HINDRANCE_NONE)
			return true;
	return false;
}

/* A generated column can be a plain one that gets its values from the source. */
static void
judge_generation(const Mirror *mirror, SchemaObject *column)
{
	bool is_hindered =
		hinder(column, HINDRANCE_UNASKED, why_unasked(mirror, "types, defaults")) ||
		hinder(column, HINDRANCE_IMPOSSIBLE,
			   mirror->place.version < 180000 && !pg_str_endswith(column->variant, "STORED")
				   ? "the destination's version of PostgreSQL has no virtual columns"
				   : NULL);

	foreach_ptr (const SchemaObject, needed, column->needs)
		is_hindered = is_hindered || is_hindered_by(column, needed);
	column->verdict.falls_short =
		is_hindered ||
		hinder(column, HINDRANCE_UNTRUSTED, objection_to_text(mirror, column, column->variant));
}

static void
judge_column(const Mirror *mirror, SchemaObject *column)
{
	const Counterpart *counterpart = counterpart_of(column);

	if (counterpart == NULL)
		return;
	if (!stream_schema_policy_is(counterpart->stream, "evolve") &&
		!column->parent->verdict.replaces_table && column->parent->match != NULL &&
		hinder(column, HINDRANCE_UNASKED,
			   psprintf("option on_schema_change is not evolve for stream \"%s\"",
						stream_name(counterpart->stream))))
		return;
	foreach_ptr (const SchemaObject, needed, column->needs)
		if (is_type(needed) && is_hindered_by(column, needed))
			return;
	if (!hinder(column, HINDRANCE_UNTRUSTED,
				objection_to_text(mirror, column,
								  psprintf("%s %s", column->definition, column->extra))) &&
		column->variant != NULL)
		judge_generation(mirror, column);
}

static bool
will_be_partitioned(const SchemaObject *table)
{
	return table->match == NULL || table->verdict.replaces_table
			   ? table->verdict.hindrance == HINDRANCE_NONE
			   : same_text(table->definition, table->match->definition);
}

/* A partitioned table can be a plain one. */
static void
judge_table(const Mirror *mirror, SchemaObject *table)
{
	const SchemaObject *whole = object_partitioned_table(table);
	bool is_hindered;

	if (whole != NULL && !will_be_partitioned(whole))
	{
		(void) hinder(
			table, whole->verdict.hindrance ? whole->verdict.hindrance : HINDRANCE_USERS,
			psprintf("%s is not partitioned in the same way here", object_describe(whole)));
		return;
	}
	if (table->definition == NULL)
		return;
	is_hindered =
		hinder(table, HINDRANCE_UNASKED, why_unasked(mirror, kinds[KIND_PARTITION].aspects)) ||
		hinder(table, HINDRANCE_LEFT_OUT,
			   table->counterpart->is_reshaped ? "its stream reshapes the rows" : NULL);
	foreach_ptr (const SchemaObject, needed, table->needs)
		is_hindered = is_hindered || is_hindered_by(table, needed);
	table->verdict.falls_short =
		is_hindered || hinder(table, HINDRANCE_UNTRUSTED, objection_to(mirror, table));
}

static const char *
why_only_at_cut_over(const SchemaObject *original)
{
	const Counterpart *referenced =
		original->kind == KIND_FOREIGN_KEY ? original->reference->counterpart : NULL;

	if (original->kind == KIND_RULE && original->parent->kind == KIND_TABLE)
		return "it would apply to synced rows, so only incsync_cutover makes it";
	if (original->kind == KIND_SETTING && same_text(original->name, TYPED_SETTING))
		return "a typed table could follow no change of its columns, so only incsync_cutover makes it";
	if (original->kind == KIND_ROW_SECURITY && same_text(original->name, "forced") &&
		!original->mirror->place.bypasses_row_security)
		return "it would hide rows from the stream's owner, so only incsync_cutover makes it";
	if (referenced != NULL && referenced->stream->key_columns == NIL)
		return "the rows that it refers to have no key, and are replaced when they change, so only incsync_cutover makes it";
	return NULL;
}

static bool
is_needed_by_covered(const Mirror *mirror, const SchemaObject *needed)
{
	foreach_ptr (const SchemaObject, user, mirror->order)
		if (list_member_ptr(user->needs, needed) && object_is_covered(mirror, user) &&
			user->exclusion == NULL && (user->parent == NULL || user->parent->exclusion == NULL))
			return true;
	return false;
}

static void
find_hindrance(const Mirror *mirror, SchemaObject *original)
{
	if (hinder(original, original->is_left_out ? HINDRANCE_LEFT_OUT : HINDRANCE_IMPOSSIBLE,
			   original->exclusion) ||
		original->is_passive)
		return;
	if (original->match == NULL && original->kind == KIND_ROLE &&
		!is_needed_by_covered(mirror, original) &&
		hinder(original, HINDRANCE_UNASKED, "nothing that is copied needs it"))
		return;
	if (original->match == NULL && (original->kind == KIND_EXTENSION ||
									original->kind == KIND_ROLE || original->kind == KIND_OTHER))
	{
		(void) (original->kind == KIND_OTHER
					? hinder(original, HINDRANCE_IMPOSSIBLE,
							 "incsync does not copy objects of this kind")
					: hinder(original, HINDRANCE_LACKING, "an administrator must create it"));
		return;
	}
	if (original->parent != NULL && is_hindered_by(original, original->parent))
		return;
	foreach_ptr (const SchemaObject, needed,
				 original->kind == KIND_COLUMN || original->kind == KIND_TABLE ? NIL
																			   : original->needs)
		if ((needed->kind != KIND_ROLE || object_is_covered(mirror, original)) &&
			is_hindered_by(original, needed))
			return;
	if (hinder(original, HINDRANCE_UNASKED, why_unasked(mirror, aspects_of(original))))
		return;
	if (original->kind == KIND_COLUMN)
		judge_column(mirror, original);
	else if (original->kind == KIND_TABLE)
		judge_table(mirror, original);
	else
		(void) (hinder(original, HINDRANCE_USERS,
					   original->kind == KIND_PARTITION && !will_be_partitioned(original->reference)
						   ? "its table is not partitioned in the same way here"
						   : NULL) ||
				hinder(original, HINDRANCE_UNTRUSTED,
					   policy_shows_too_much(original)
						   ? "a restrictive policy beside it is not copied"
						   : NULL) ||
				hinder(original, HINDRANCE_UNTRUSTED,
					   original->verdict.is_equal && copy_is_followed(original->match)
						   ? NULL
						   : objection_to(mirror, original)) ||
				hinder(original, HINDRANCE_UNTIL_CUT_OVER,
					   mirror->request->is_cut_over ? NULL : why_only_at_cut_over(original)));
}

/* Sequences are much alike, so that being equal does not show that one is meant as a copy. */
static bool
is_used_by_mirror(const Mirror *mirror, const SchemaObject *sequence)
{
	const SchemaObject *ownership = object_child(sequence, KIND_OWNERSHIP, NULL);

	foreach_ptr (SchemaObject, user,
				 ownership ? list_make1(ownership->reference) : sequence->dependents)
		if (name_map_find(mirror->usable, object_full_name(object_root(user))) != NULL)
			return true;
	return false;
}

static bool
may_be_adopted(const Mirror *mirror, SchemaObject *original)
{
	const SchemaObject *root = object_root(original);
	const Counterpart *counterpart = root->counterpart;
	const char *schema =
		original->kind == KIND_SCHEMA ? original->source_name : original->source_schema;

	if (!is_unhindered(original) || root->verdict.replaces_table ||
		original->is_inherited != original->match->is_inherited)
		return false;
	/* Only a partition's share of a check can be valid at the source, and not here. */
	if (counterpart != NULL)
		return original->verdict.is_equal ||
			   (original->kind == KIND_CHECK && original->is_inherited) ||
			   (counterpart->stream->made_destination &&
				(original->kind == KIND_TABLE || original->kind == KIND_COLUMN ||
				 (original->kind == KIND_PRIMARY_KEY &&
				  object_is_key_on(original, original->match->columns))));
	if (original != root)
		return original->verdict.is_equal && copy_is_followed(root->match);
	return original->verdict.is_equal && schema != NULL &&
		   name_map_find(mirror->schemas, schema) != NULL &&
		   (original->kind != KIND_SEQUENCE || mirror_trusts_source(mirror) ||
			is_used_by_mirror(mirror, original->match));
}

/* An enum must have all labels, whoever has made it, or no row with a new one could come. */
static const char *
why_users(SchemaObject *original)
{
	const SchemaObject *root = object_root(original);

	if (original->match != NULL && !copy_is_followed(original->match) &&
		!root->verdict.replaces_table)
		return "incsync has not made its namesake here, and leaves that alone";
	if (root != original && root->match != NULL && !copy_is_followed(root->match) &&
		root->counterpart == NULL && original->kind != KIND_LABEL)
		return psprintf("incsync has not made %s, and leaves that alone", object_describe(root));
	if (original->match != NULL && !original->verdict.is_equal &&
		copy_serves_key(original->match) && !object_is_key_on(original, original->match->columns))
		return "its stream merges on the key that it has here";
	return NULL;
}

static void
judge(Mirror *mirror, SchemaObject *original)
{
	SchemaObject *copy = original->match;
	const Counterpart *counterpart = counterpart_of(original);

	if (copy_is_followed(copy) && original->steps > 0 && is_compared_by_digest(original) &&
		!same_text(original->definition, copy->definition))
	{
		copy->entry = record_of(original, true);
		copy->entry->alike = digest_of_pair(original);
	}
	original->verdict.is_equal =
		copy != NULL && !original->is_broken_by_mask &&
		(original->is_passive ||
		 (original->kind == KIND_COLUMN && (counterpart == NULL || counterpart->is_reshaped)) ||
		 definitions_are_equal(original));
	find_hindrance(mirror, original);
	if (copy != NULL && !copy_is_followed(copy) && may_be_adopted(mirror, original))
		copy->entry = record_of(original, true);
	if (is_unhindered(original) && hinder(original, HINDRANCE_USERS, why_users(original)))
		original->verdict.falls_short = false;
	if (copy_is_followed(copy) && object_is_relation(copy))
		mirror_allow_relation(mirror, copy);
}

/* Whether it is as a stream makes one, with no more than grants. */
static bool
is_bare(const SchemaObject *table)
{
	foreach_ptr (const SchemaObject, child, table->children)
		if (child->dependents != NIL
				? child->kind != KIND_COLUMN
				: child->kind != KIND_COLUMN && child->kind != KIND_PRIMARY_KEY &&
					  child->kind != KIND_SETTING && child->kind != KIND_GRANT)
			return false;
	return table->definition == NULL;
}

/* No ALTER TABLE would partition it, or put a generated column in its place. */
static bool
replaces_table(const Mirror *mirror, const SchemaObject *table)
{
	const Counterpart *counterpart = table->counterpart;

	return mirror->is_following && !table->is_passive && table->exclusion == NULL &&
		   counterpart->is_untouched && counterpart->stream->made_destination &&
		   !counterpart->is_reshaped && is_table_of_stream(table->match, counterpart->stream) &&
		   !copy_is_followed(table->match) && is_bare(table->match);
}

void
judge_originals(Mirror *mirror)
{
	mirror->usable = NULL;
	mirror->hazards = mirror_trusts_source(mirror) ? NULL : hazards_read(mirror);
	foreach_ptr (SchemaObject, original, mirror->order)
	{
		/* A role belongs to no inventory but by what is granted to it. */
		if (original->kind == KIND_ROLE && original->match == NULL &&
			name_map_find(mirror->place.roles, original->name) != NULL)
			original->match = original;
		if (original->counterpart == NULL || original->match == NULL)
			continue;
		mirror_allow_relation(mirror, original->match);
		original->verdict.replaces_table = replaces_table(mirror, original);
	}
	foreach_ptr (SchemaObject, original, mirror->order)
	{
		CHECK_FOR_INTERRUPTS();
		judge(mirror, original);
	}
}
