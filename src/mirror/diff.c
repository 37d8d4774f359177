/*
 * Listing how the definitions here differ from those of a source.
 *
 * What is extra comes first, and then each original after what it needs.  So the statements can be
 * run in that order.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/query.h"
#include "mirror/ddl.h"

static void
add_difference(MirrorReport *report, const SchemaObject *object, Difference difference,
			   const List *statements)
{
	Difference *row = palloc(sizeof(Difference));

	*row = difference;
	row->object = object_label(object);
	row->kind = difference.kind				 ? difference.kind
				: object->kind == KIND_OTHER ? object->definition
											 : kinds[object->kind].noun;
	row->statement = statements ? psprintf("%s;", join_strings(statements, "; ")) : NULL;
	report->differences = lappend(report->differences, row);
}

static const char *
stored_problem(const Mirror *mirror, const SchemaObject *object)
{
	const MirrorEntry *entry = name_map_find(mirror->entry_by_key, object->key);

	return entry ? entry->problem : NULL;
}

static bool
is_streams_own(const SchemaObject *copy)
{
	const Counterpart *counterpart = counterpart_of(copy->parent->match);

	return counterpart != NULL && copy->kind == KIND_COLUMN &&
		   (counterpart->is_reshaped || strncmp(copy->name, "_incsync_", strlen("_incsync_")) == 0);
}

static bool
is_extra(const Mirror *mirror, const SchemaObject *copy)
{
	const SchemaObject *parent = copy->parent ? copy->parent->match : NULL;

	if (copy->match != NULL || copy->is_inherited || copy->kind <= KIND_SCHEMA ||
		copy->kind == KIND_OTHER)
		return false;
	if (copy->parent == NULL)
		return !copy->is_passive && mirror->request->only_stream == 0;
	return parent != NULL && !parent->is_passive &&
		   object_root(unconstify(SchemaObject *, parent))->exclusion == NULL &&
		   !is_streams_own(copy);
}

static const char *
why_extra(const Mirror *mirror, const SchemaObject *copy)
{
	if (copy_serves_key(copy))
		return "its stream merges on it";
	if (!copy_is_followed(copy))
		return "the source has none, and it is left alone";
	if (kind_has(copy->kind, HOLDS_DATA))
		return "the source has dropped it, and it stays with its data";
	return stored_problem(mirror, copy)
			   ? stored_problem(mirror, copy)
			   : "the source has dropped it, and a run does once nothing here needs it";
}

static void
list_extras(const Mirror *mirror, MirrorReport *report)
{
	for (int kind = KIND_COUNT - 1; kind >= 0; kind--)
		foreach_ptr (const SchemaObject, copy, mirror->copies->objects)
			if (copy->kind == (ObjectKind) kind && is_extra(mirror, copy))
				add_difference(report, copy,
							   (Difference){.change = "extra",
											.detail = why_extra(mirror, copy),
											.is_harmless = copy->kind != KIND_COLUMN ||
														   !copy_is_followed(copy)},
							   ddl_drop(copy));
}

/* The row of another object stands for it. */
static bool
is_implied(const SchemaObject *original)
{
	const SchemaObject *root = object_root(unconstify(SchemaObject *, original));

	if (original == root)
		return false;
	if (root->kind == KIND_TABLE && root->exclusion != NULL)
		return true;
	if (original->parent->match == NULL &&
		(original->parent->is_left_out ||
		 (original->parent->is_inherited && original->parent->kind != KIND_COLUMN)))
		return true;
	return (root->match == NULL && ddl_makes_with_parent(original, FOR_USER)) ||
		   (original->is_inherited && !is_misnamed(original));
}

static bool
is_not_copied(const SchemaObject *original)
{
	Hindrance hindrance = original->verdict.hindrance;

	return hindrance == HINDRANCE_UNTIL_CUT_OVER || hindrance == HINDRANCE_UNTRUSTED ||
		   hindrance == HINDRANCE_LEFT_OUT || hindrance == HINDRANCE_IMPOSSIBLE;
}

/* What the user has chosen to do without, and what changes no query's result. */
static bool
is_harmless(const SchemaObject *original)
{
	Hindrance hindrance = original->verdict.hindrance;

	return hindrance == HINDRANCE_LEFT_OUT || hindrance == HINDRANCE_UNTIL_CUT_OVER ||
		   original->kind == KIND_COMMENT ||
		   (original->kind == KIND_ROLE && hindrance == HINDRANCE_UNASKED) ||
		   (original->kind == KIND_SETTING && !is_trigger_setting(original)) ||
		   (original->kind == KIND_GRANT && hindrance != HINDRANCE_NONE &&
			hindrance != HINDRANCE_LACKING) ||
		   (original->verdict.is_equal && kind_has(original->kind, IS_SINGLE) &&
			original->kind != KIND_IDENTITY);
}

static char *
shown_definition(const SchemaObject *object)
{
	return psprintf("%s%s%s%s", object->definition ? object->definition : "none",
					object->variant ? " " : "", object->variant ? object->variant : "",
					object->is_unvalidated ? " NOT VALID" : "");
}

static const char *
describe_difference(const Mirror *mirror, const SchemaObject *original)
{
	const SchemaObject *copy = original->match;
	const char *reason = original->verdict.reason ? original->verdict.reason
												  : stored_problem(mirror, copy ? copy : original);
	const char *state;

	if (reason == NULL)
		reason = original->kind == KIND_TABLE && copy != NULL
					 ? "only a new table can be partitioned in another way"
					 : "the next run follows it";
	if (copy == NULL)
		return reason;
	state = original->verdict.is_equal ? psprintf("here it is called %s", object_full_name(copy))
			: original->kind == KIND_CONTENTS ? "the source has refreshed it"
			: original->parent == NULL && original->kind != KIND_TABLE
				? "its definition differs"
				: psprintf("the source has %s, and here it is %s", shown_definition(original),
						   shown_definition(copy));
	return psprintf("%s; %s", state, reason);
}

static List *
closing_statements(const Mirror *mirror, const SchemaObject *original)
{
	SchemaObject *copy = original->match;
	List *statements =
		is_misnamed(original) ? ddl_rename(copy, original->schema, original->name) : NIL;
	List *change;

	if (original->exclusion != NULL && !original->is_left_out)
		return NIL;
	if (copy == NULL)
		return ddl_create(mirror, original, FOR_USER);
	if (original->verdict.is_equal || original->kind == KIND_TABLE)
		return statements;
	change = ddl_alter(original, FOR_USER);
	return change ? list_concat(statements, change)
				  : list_concat(ddl_drop(copy), ddl_create(mirror, original, FOR_USER));
}

/* It decides what SELECT * returns, and how an enum sorts. */
static void
compare_order(MirrorReport *report, const SchemaObject *original, ObjectKind kind)
{
	List *there = NIL;
	List *here = NIL;

	foreach_ptr (const SchemaObject, part, original->children)
		if (part->kind == kind && part->match != NULL && !part->is_inherited)
			there = lappend(there, part->name);
	foreach_ptr (const SchemaObject, part, original->match->children)
		if (part->kind == kind && part->match != NULL && !part->match->is_inherited)
			here = lappend(here, part->match->name);
	if (!same_text(join_identifiers(there), join_identifiers(here)))
		add_difference(
			report, original,
			(Difference){.kind = psprintf("%s order", kinds[kind].word),
						 .change = "different",
						 .detail = psprintf("the source has (%s), and here it is (%s)",
											join_identifiers(there), join_identifiers(here)),
						 .is_harmless = kind == KIND_COLUMN},
			NIL);
}

static void
list_original(const Mirror *mirror, MirrorReport *report, const SchemaObject *original)
{
	const SchemaObject *copy = original->match;

	if (copy != NULL && original->exclusion == NULL &&
		(original->kind == KIND_TABLE || original->kind == KIND_ENUM ||
		 original->kind == KIND_COMPOSITE))
		compare_order(report, original,
					  original->kind == KIND_TABLE	? KIND_COLUMN
					  : original->kind == KIND_ENUM ? KIND_LABEL
													: KIND_ATTRIBUTE);
	if (copy != NULL && original->exclusion == NULL &&
		(original->kind == KIND_SEQUENCE || original->kind == KIND_IDENTITY))
	{
		SequencePair *pair = palloc(sizeof(SequencePair));

		*pair = (SequencePair){
			quote_qualified_identifier(original->source_schema, original->source_name),
			object_full_name(copy)};
		report->sequences = lappend(report->sequences, pair);
	}
	if ((original->verdict.is_equal && !is_misnamed(original) &&
		 !(original->is_left_out && original->kind == KIND_TABLE)) ||
		is_implied(original))
		return;
	if (original->verdict.hindrance == HINDRANCE_UNTIL_CUT_OVER)
		report->for_cut_over = lappend(report->for_cut_over, object_describe(original));
	add_difference(report, original,
				   (Difference){.change = is_not_copied(original) ? "not copied"
										  : copy				  ? "different"
																  : "missing",
								.detail = original->is_left_out
											  ? original->exclusion
											  : describe_difference(mirror, original),
								.is_harmless = is_harmless(original)},
				   closing_statements(mirror, original));
}

/* In the reverse of their order, each comes before what it needs. */
static void
keep_only_member(const Mirror *mirror)
{
	NameMap *needed = NULL;

	for (int place = list_length(mirror->order) - 1; place >= 0; place--)
	{
		SchemaObject *original = list_nth(mirror->order, place);
		const Counterpart *counterpart = counterpart_of(original);

		original->is_passive |= counterpart
									? counterpart->stream->id != mirror->request->only_stream
									: name_map_find(needed, object_root(original)->id) == NULL;
		foreach_ptr (SchemaObject, other, original->is_passive ? NIL : original->needs)
			(void) name_map_add(&needed, object_root(other)->id, other);
	}
}

/* The result lasts as long as the current memory context. */
MirrorReport
mirror_compare(const MirrorRequest *request)
{
	Mirror *mirror = mirror_open(request);
	RoleSwitch caller = mirror_enter(mirror);
	MirrorReport report = {0};

	mirror_read_outlines(mirror);
	mirror_read_originals(mirror);
	mirror_read_copies(mirror);
	foreach_ptr (const Counterpart, counterpart, mirror->counterparts)
		if (!counterpart->is_reshaped && !counterpart->is_unreadable)
			report.plain_streams = lappend_int(report.plain_streams, counterpart->stream->id);
	if (request->only_stream != 0)
		keep_only_member(mirror);
	list_extras(mirror, &report);
	foreach_ptr (const SchemaObject, original, mirror->order)
		if (!original->is_passive)
			list_original(mirror, &report, original);
	role_leave(caller);
	return report;
}
