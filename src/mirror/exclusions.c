/*
 * Which originals have no place here, whatever is here already, and what each needs beyond what
 * pg_depend says.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "common/document.h"
#include "mirror/internal.h"

static bool
is_unique(const SchemaObject *object)
{
	return object->kind == KIND_PRIMARY_KEY || object->kind == KIND_UNIQUE ||
		   object->kind == KIND_EXCLUSION ||
		   (object->kind == KIND_INDEX && object->variant != NULL);
}

/* Whether no row can break it. */
static bool
fits_any_rows(const SchemaObject *object)
{
	return object->parent == NULL || object->kind == KIND_COLUMN || object->kind == KIND_COMMENT ||
		   object->kind == KIND_GRANT || object->kind == KIND_POLICY ||
		   object->kind == KIND_ROW_SECURITY || object->kind == KIND_SETTING ||
		   object->kind == KIND_STATISTICS || (object->kind == KIND_INDEX && !is_unique(object));
}

/* Whether the copies of the two tables can be linked as they are at the source. */
static bool
can_link(const SchemaObject *link)
{
	const Counterpart *own = link->parent->counterpart;
	const Counterpart *other = link->reference->counterpart;

	return own != NULL && other != NULL && !own->is_reshaped && !other->is_reshaped &&
		   (link->kind == KIND_PARTITION
				? own == other
				: !other->is_neighbour && !own->selects_columns && !other->selects_columns);
}

static const char *
exclusion_by_stream(const SchemaObject *object, const Counterpart *counterpart)
{
	const Stream *stream = counterpart->stream;
	const Counterpart *referenced =
		object->kind == KIND_FOREIGN_KEY ? object->reference->counterpart : NULL;

	if (object->kind == KIND_COLUMN && counterpart->selects_columns &&
		!names_contain(counterpart->columns, object->name))
		return psprintf("stream \"%s\" does not copy it as it is", stream_name(stream));
	if (counterpart->is_reshaped && !fits_any_rows(object))
		return psprintf("stream \"%s\" reshapes the rows", stream_name(stream));
	if (object->is_broken_by_mask)
		return psprintf("stream \"%s\" masks a column that it is about", stream_name(stream));
	if (is_unique(object) && marks_deleted_rows(counterpart) &&
		!object_is_key_on(object, stream->key_columns))
		return psprintf("stream \"%s\" keeps deleted rows, whose values may come again",
						stream_name(stream));
	if (referenced != NULL && (referenced->is_reshaped || referenced->stream->transform != NULL ||
							   stream_option(referenced->stream, OPT_WHERE) != NULL ||
							   option_bool(&referenced->stream->options, OPT_ROW_SECURITY)))
		return psprintf("stream \"%s\" may leave out the rows that it refers to",
						stream_name(referenced->stream));
	if ((object->kind == KIND_PARTITION || object->kind == KIND_INHERITANCE) && !can_link(object))
		return psprintf("%s is not copied in the same way", object_describe(object->reference));
	return NULL;
}

static const char *
why_no_stream(const Mirror *mirror, const SchemaObject *table)
{
	const char *reason =
		mirror->head->is_group
			? document_text(document_parse(group_load_left_out(mirror->head)),
							quote_qualified_identifier(table->source_schema, table->source_name))
			: NULL;

	return reason ? psprintf("it is left out: %s", reason) : "no stream copies it";
}

static const char *
why_left_out(const Mirror *mirror, const SchemaObject *object)
{
	const Counterpart *counterpart = counterpart_of(object);

	if (object->kind == KIND_TABLE &&
		(counterpart == NULL ||
		 (object_partitioned_table(object) != NULL && counterpart->is_reshaped)))
		return counterpart ? "its stream reshapes the rows" : why_no_stream(mirror, object);
	return counterpart ? exclusion_by_stream(object, counterpart) : NULL;
}

static const char *
why_impossible(const Mirror *mirror, const SchemaObject *object)
{
	if (!definition_is_well_formed(object))
		return "its definition is not that of one object";
	if (object->parent == NULL && object->kind != KIND_SCHEMA && object->counterpart == NULL &&
		name_map_find(mirror->originals->by_key, object->key) != object)
		return "another object of the source has the same name here";
	if ((mirror->place.version < 180000 && object->kind == KIND_NOT_NULL &&
		 object->is_unvalidated) ||
		(mirror->place.version < 170000 && object->kind == KIND_GRANT &&
		 same_text(object->definition, "MAINTAIN")))
		return "the destination's version of PostgreSQL has no such thing";
	return NULL;
}

static bool
is_passive(const Mirror *mirror, const SchemaObject *object)
{
	const Counterpart *counterpart = object->counterpart;
	const SchemaObject *here = mirror->reads_own_place && object->parent == NULL
								   ? name_map_find(mirror->outline->by_key, object->key)
								   : NULL;

	if (object->kind == KIND_GRANT && same_text(object->name, mirror->place.role))
		return true;
	return object->is_passive || (object->parent != NULL && object->parent->is_passive) ||
		   (counterpart != NULL && (counterpart->is_neighbour || counterpart->is_unreadable)) ||
		   (here != NULL && same_text(here->id, object->id)) ||
		   (object->kind == KIND_SCHEMA &&
			name_map_find(mirror->originals->by_key, object->key) != object);
}

static void
need_siblings(SchemaObject *object, ObjectKind kind, const char *name, const char *variant)
{
	foreach_ptr (SchemaObject, sibling, object_root(object)->children)
		if (sibling->kind == kind && (name == NULL || same_text(sibling->name, name)) &&
			(variant == NULL || same_text(sibling->variant, variant)))
			object->needs = lappend(object->needs, sibling);
}

/* All that a refresh reads must be filled before it. */
static void
need_inputs(SchemaObject *contents, const SchemaObject *view, NameMap **visited)
{
	check_stack_depth();
	foreach_ptr (SchemaObject, needed, view->needs)
	{
		SchemaObject *root = object_root(needed);
		SchemaObject *filled = object_child(root, KIND_CONTENTS, NULL);

		if (!name_map_add(visited, root->id, root))
			continue;
		if (filled != NULL || root->kind == KIND_TABLE)
			contents->needs = lappend(contents->needs, filled ? filled : root);
		else if (root->kind == KIND_VIEW)
			need_inputs(contents, root, visited);
	}
}

/* Made before its parent's, it would be the heir's own. */
static void
need_parents_not_null(SchemaObject *not_null)
{
	const SchemaObject *column = not_null->parent;

	foreach_ptr (const SchemaObject, link, column->parent->children)
	{
		SchemaObject *needed =
			is_link(link) ? object_child(object_child(link->reference, KIND_COLUMN, column->name),
										 KIND_NOT_NULL, NULL)
						  : NULL;

		if (needed != NULL)
			not_null->needs = lappend(not_null->needs, needed);
	}
}

/* No role may see more here than at the source, because a policy was left out. */
static void
add_needs(SchemaObject *object)
{
	NameMap *visited = NULL;

	if (object->kind == KIND_GRANT)
		need_siblings(object, KIND_ROW_SECURITY, "enabled", NULL);
	else if (object->kind == KIND_POLICY && same_text(object->variant, "PERMISSIVE"))
		need_siblings(object, KIND_POLICY, NULL, "RESTRICTIVE");
	else if (object->kind == KIND_NOT_NULL && object->is_inherited)
		need_parents_not_null(object);
	else if (object->kind == KIND_CONTENTS)
		need_inputs(object, object->parent, &visited);
}

/* A table that will not inherit must have it all as its own. */
static void
disinherit(const Mirror *mirror, SchemaObject *object)
{
	const SchemaObject *table = object_root(object);
	bool is_linked = true;

	foreach_ptr (const SchemaObject, link, table->children)
		if (link->kind == KIND_PARTITION || link->kind == KIND_INHERITANCE)
			is_linked &= can_link(link) && (link->kind == KIND_PARTITION ||
											mirror_covers_aspect(mirror, "partitions"));
	if (!is_linked && object->kind != KIND_INDEX_PART)
		object->is_inherited = false;
	object->is_local |= !object->is_inherited;
}

void
exclude_originals(Mirror *mirror)
{
	foreach_ptr (SchemaObject, object, mirror->originals->objects)
	{
		CHECK_FOR_INTERRUPTS();
		mask_original(object);
		object->is_broken_by_mask =
			counterpart_of(object) != NULL && !fits_any_rows(object) && mask_breaks(object);
		object->exclusion = why_left_out(mirror, object);
		object->is_left_out = object->exclusion != NULL;
		object->exclusion =
			object->is_left_out ? object->exclusion : why_impossible(mirror, object);
		object->is_passive = is_passive(mirror, object);
		if (object->is_inherited)
			disinherit(mirror, object);
		add_needs(object);

		/* It has the name that PostgreSQL would give it, also once its table or column is renamed.
		 * That of a partitioned table cannot be renamed. */
		if (mirror->place.version >= 180000 && object->kind == KIND_NOT_NULL &&
			object->name == NULL && object_root(object)->definition == NULL)
			object->name =
				makeObjectName(object->parent->parent->name, object->parent->name, "not_null");
	}
}
