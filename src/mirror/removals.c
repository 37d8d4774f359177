/*
 * Dropping the copies whose originals are gone, or can be followed only by making them again.
 *
 * That comes before the rows, which the old ones might refuse.  Nothing that holds data is dropped.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "mirror/steps.h"

/* An older row may break it, though no row of the source does any more.  It is made again after the
 * rows. */
static bool
has_refused_row(const Mirror *mirror, const SchemaObject *copy)
{
	const ErrorData *error = mirror->request->refusal;
	const SchemaObject *root = object_root(unconstify(SchemaObject *, copy));
	const Counterpart *counterpart = counterpart_of(root->match);

	if (error == NULL || copy->match == NULL || copy->match->steps > 0 ||
		(counterpart != NULL ? counterpart->stream->id != mirror->request->refused_stream
							 : !same_text(root->name, error->datatype_name)))
		return false;
	if (error->sqlerrcode == ERRCODE_CHECK_VIOLATION)
		return (copy->kind == KIND_CHECK || copy->kind == KIND_DOMAIN_CHECK) &&
			   same_text(copy->name, error->constraint_name);
	return error->sqlerrcode == ERRCODE_NOT_NULL_VIOLATION &&
		   (copy->kind == KIND_DOMAIN_NOT_NULL ||
			(copy->kind == KIND_NOT_NULL && counterpart != NULL &&
			 same_text(copy->parent->name, error->column_name) &&
			 !names_contain(counterpart->stream->key_columns, error->column_name)));
}

/* An equal foreign key into rows without a key, which are replaced when they change.  It asks the
 * copy, since the table that the foreign key belongs to may have left the mirror. */
static bool
holds_on_to_rows_without_key(const Mirror *mirror, const SchemaObject *copy)
{
	const Counterpart *referenced = copy->kind == KIND_FOREIGN_KEY && copy->reference != NULL
										? counterpart_of(copy->reference->match)
										: NULL;

	return referenced != NULL && referenced->stream->key_columns == NIL && copy->match != NULL &&
		   copy->match->verdict.is_equal && !mirror->request->is_cut_over;
}

static bool
is_equal_and_harmless(const SchemaObject *copy)
{
	return copy->match != NULL && copy->match->verdict.is_equal &&
		   !policy_shows_too_much(copy->match);
}

static bool
is_outdated(const SchemaObject *copy)
{
	const SchemaObject *original = copy->match;
	Hindrance hindrance = original->verdict.hindrance;

	if (original->is_passive || original->steps > 0 || copy->parent == NULL ||
		is_equal_and_harmless(copy))
		return false;
	return hindrance == HINDRANCE_NONE
			   ? ddl_alter(original, FOR_RUNNING) == NIL
			   : hindrance != HINDRANCE_UNASKED && hindrance != HINDRANCE_USERS;
}

/* A table that is gone, or has no stream, stays as it is.  But it must not hold on to the rows of
 * others. */
static bool
must_go(const Mirror *mirror, SchemaObject *copy)
{
	const SchemaObject *root = object_root(copy);

	if (copy->is_dropped || copy->is_inherited || kind_has(copy->kind, HOLDS_DATA) ||
		copy_serves_key(copy))
		return false;
	if (copy->kind == KIND_CHECK && same_text(copy->name, HELPER_CHECK) && copy->match == NULL &&
		counterpart_of(root->match) != NULL)
		return true;
	if (!copy_is_followed(copy) || !object_is_covered(mirror, copy))
		return false;
	if (holds_on_to_rows_without_key(mirror, copy))
		return true;
	if (root->match == NULL)
		return copy_is_gone(mirror, root) && (copy == root || copy->kind == KIND_FOREIGN_KEY);
	if (root->match->is_passive || (root->match->exclusion != NULL &&
									copy->kind != KIND_FOREIGN_KEY && copy->kind != KIND_PARTITION))
		return false;
	if (copy->match == NULL)
		return !(copy->kind == KIND_COMMENT || copy->kind == KIND_GRANT ||
				 copy->kind == KIND_SETTING) ||
			   copy->parent->match != NULL;
	return root->match->exclusion == NULL && (is_outdated(copy) || has_refused_row(mirror, copy));
}

static bool
is_stale_column(const SchemaObject *copy)
{
	return copy->kind == KIND_COLUMN && copy->match == NULL && copy_is_followed(copy) &&
		   !copy->is_inherited && copy->parent->kind == KIND_TABLE && copy->parent->match != NULL &&
		   is_unhindered(copy->parent->match);
}

/* Its inputs may be about to go, or to change their types. */
static bool
is_stale_generation(const SchemaObject *copy)
{
	return is_stale_column(copy) && copy->variant != NULL;
}

/* The domain of a column that the source has dropped, and that new rows leave NULL; or NULL. */
static const SchemaObject *
stale_domain_of(const SchemaObject *copy)
{
	foreach_ptr (const SchemaObject, needed, is_stale_column(copy) ? copy->needs : NIL)
		if (needed->kind == KIND_DOMAIN && needed->definition != NULL &&
			same_text(object_full_name(needed), copy->extra))
			return needed;
	return NULL;
}

/* Before PostgreSQL 18, an heir can do without the one that its parent has. */
static bool
is_renounced_not_null(const SchemaObject *copy)
{
	const SchemaObject *column = copy->kind == KIND_NOT_NULL ? copy->parent->match : NULL;

	return column != NULL && column->mirror->place.version < 180000 && copy->is_inherited &&
		   copy->match == NULL && copy_is_followed(copy) && is_unhindered(column) &&
		   object_partitioned_table(column->parent) == NULL;
}

/* Those that depend on others first, as far as their kinds tell. */
void
follow_removals(Work *work)
{
	for (int kind = KIND_COUNT - 1; kind >= 0; kind--)
		foreach_ptr (SchemaObject, copy, work->mirror->copies->objects)
		{
			Step step = {work, copy, true};
			RoleSwitch caller;

			if (copy->kind != (ObjectKind) kind ||
				(is_equal_and_harmless(copy) && !holds_on_to_rows_without_key(work->mirror, copy) &&
				 work->mirror->request->refusal == NULL) ||
				!work_may_try(work, copy))
				continue;
			caller = mirror_enter(work->mirror);
			if (is_stale_generation(copy))
				step.statements = list_make1(ddl_alter_table(
					copy->parent, "ALTER COLUMN %s DROP EXPRESSION", quote_identifier(copy->name)));
			else if (stale_domain_of(copy) != NULL)
				step.statements = list_make1(ddl_alter_table(
					copy->parent, "ALTER COLUMN %s TYPE %s", quote_identifier(copy->name),
					stale_domain_of(copy)->definition));
			else if (is_renounced_not_null(copy))
				step.statements = ddl_drop(copy);
			else if (must_go(work->mirror, copy) && displace_copy(&step, copy) != NULL)
				step.statements = NIL;
			role_leave(caller);
			if (step.statements != NIL)
				(void) step_run(&step);
		}
}
