/*
 * What the masks of a stream leave of the definitions of its table.
 */
#include "postgres.h"

#include "common/list.h"
#include "mirror/internal.h"
#include "mirror/tokens.h"
#include "source/mask.h"

/* Also for the column of a partition. */
static MaskKind
mask_of(const SchemaObject *object)
{
	const Counterpart *counterpart = object->kind == KIND_COLUMN ? counterpart_of(object) : NULL;

	foreach_ptr (const SourceColumn, column, counterpart ? counterpart->masked : NIL)
		if (same_text(column->original_name, object->name))
			return column->mask->kind;
	return MASK_KEEP;
}

static bool
is_partitioned_by_masked_column(const SchemaObject *table)
{
	const SqlTokens *tokens = table->definition ? tokens_scan(table->definition) : NULL;

	foreach_ptr (const SourceColumn, column, tokens ? table->counterpart->masked : NIL)
		foreach_ptr (const SqlToken, token, tokens->tokens)
			if (same_text(token->word, column->original_name))
				return true;
	return false;
}

/* A masked column gets its values from the stream, and so does one that is generated from it. */
void
mask_original(SchemaObject *original)
{
	if (original->kind == KIND_TABLE && original->counterpart != NULL)
		original->counterpart->is_reshaped |= is_partitioned_by_masked_column(original);
	if (original->kind != KIND_COLUMN)
		return;
	foreach_ptr (const SchemaObject, input, lappend(list_copy(original->needs), original))
		if (mask_of(input) != MASK_KEEP)
			original->variant = NULL;
	if (mask_of(original) != MASK_HASH)
		return;
	original->definition = original->extra = "text";
	original->needs = NIL;
}

/* Equal values have equal hashes, so what rests only on equality still holds. */
bool
mask_breaks(const SchemaObject *original)
{
	int own_hashes = 0;
	int other_hashes = 0;

	if (original->kind == KIND_NOT_NULL)
		return mask_of(original->parent) == MASK_NULL;
	if (original->kind == KIND_DEFAULT || original->kind == KIND_IDENTITY)
		return mask_of(original->parent) == MASK_HASH ||
			   (original->kind == KIND_IDENTITY && mask_of(original->parent) != MASK_KEEP);
	foreach_ptr (SchemaObject, needed,
				 original->kind == KIND_TRIGGER || original->kind == KIND_RULE ? NIL
																			   : original->needs)
	{
		if (mask_of(needed) == MASK_KEEP)
			continue;
		if (mask_of(needed) != MASK_HASH)
			return true;
		own_hashes += needed->parent == original->parent;
		other_hashes += needed->parent != original->parent;
	}
	if (original->kind == KIND_FOREIGN_KEY)
		return original->reference == original->parent ? own_hashes % 2 != 0
													   : own_hashes != other_hashes;
	return own_hashes > 0 && original->columns == NIL;
}
