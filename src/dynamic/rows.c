/*
 * SQL for the rows of an operation.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/names.h"
#include "dynamic/groups.h"
#include "dynamic/rows.h"

Column *
plain_column(const char *name, Oid type)
{
	Column *column = palloc(sizeof(Column));

	*column = (Column){{.name = name, .type = type, .typmod = -1}};
	return column;
}

List *
column_names(const List *columns)
{
	List *names = NIL;

	foreach_ptr (const Column, column, columns)
		names = lappend(names, pstrdup(column->definition.name));
	return names;
}

/* For a select list that computes them. */
List *
column_items(const List *columns)
{
	List *items = NIL;

	foreach_ptr (const Column, column, columns)
		items = lappend(items, psprintf("%s AS %s", column->sql, column->definition.name));
	return items;
}

List *
prefixed(const char *prefix, const List *names)
{
	List *result = NIL;

	foreach_ptr (char, name, names)
		result = lappend(result, psprintf("%s%s", prefix, name));
	return result;
}

char *
select_list(const List *items, const char *last)
{
	return join_strings(lappend(list_copy(items), pstrdup(last)), ", ");
}

char *
row_of(const List *names)
{
	return psprintf("ROW(%s)", join_strings(names, ", "));
}

/* Equal keys have equal hashes, also if their images differ. */
char *
hash_sql(const List *keys)
{
	return keys ? psprintf("hash_record_extended(%s, 0::bigint)", row_of(keys))
				: pstrdup("0::bigint");
}

/* For rows that have its outputs already. */
char *
outputs_sql(const Operation *operation, const char *weight, const char *from_item)
{
	return psprintf("SELECT %s FROM %s",
					select_list(column_names(operation->outputs), psprintf("%s AS w", weight)),
					from_item);
}

/* A FROM item of a join.  Without rows, it has the input's current ones. */
char *
input_item(const Operation *operation, int input, const char *rows)
{
	const Operation *read = list_nth(operation->inputs, input);
	bool is_lateral = rows == NULL && operation->kind == OP_SELECT && operation_is_constant(read);

	return psprintf("%s%s AS i%d", is_lateral ? "LATERAL " : "", rows ? rows : current_rows(read),
					input);
}

/* For a table or a join, whose inputs are from_items. */
char *
projected_sql(const Operation *operation, const char *weight, const List *from_items,
			  const List *more_conditions)
{
	List *conditions = list_concat_copy(operation->conditions_sql, more_conditions);
	List *items = column_names(list_difference_ptr(operation->outputs, operation->columns));

	foreach_ptr (Column, column, operation->columns)
		if (list_member_ptr(operation->outputs, column))
			items = list_concat(items, column_items(list_make1(column)));
	return psprintf("SELECT %s%s%s%s%s", select_list(items, psprintf("%s AS w", weight)),
					from_items ? " FROM " : "", join_strings(from_items, ", "),
					conditions ? " WHERE " : "", join_strings(conditions, " AND "));
}

char *
union_branch_sql(const Operation *operation, int input, const char *from_item)
{
	List *items = NIL;
	ListCell *from;
	ListCell *to;

	forboth (from, list_nth(operation->branches, input), to, operation->columns)
	{
		const NewColumn *own = &((Column *) lfirst(from))->definition;
		const NewColumn *common = &((Column *) lfirst(to))->definition;
		const char *cast =
			own->type == common->type
				? ""
				: psprintf("::%s",
						   column_type_sql(&(NewColumn){.type = common->type, .typmod = -1}));
		const char *collate =
			OidIsValid(common->collation) && (own->collation != common->collation || cast[0])
				? psprintf(" COLLATE %s", collation_sql_name(common->collation))
				: "";

		items = lappend(items, psprintf("%s%s%s AS %s", own->name, cast, collate, common->name));
	}
	return psprintf("SELECT %s FROM %s AS u", select_list(items, "w"), from_item);
}

static char *
union_sql(const Operation *all)
{
	List *branches = NIL;

	foreach_ptr (const Operation, input, all->inputs)
		branches = lappend(
			branches, union_branch_sql(all, foreach_current_index(input), current_rows(input)));
	return join_strings(branches, " UNION ALL ");
}

static char *
outer_join_sql(const Operation *join)
{
	return outputs_sql(join, "1::bigint",
					   psprintf("%s %s JOIN %s ON %s", input_item(join, 0, NULL),
								!join->keeps_unmatched[0]  ? "RIGHT"
								: join->keeps_unmatched[1] ? "FULL"
														   : "LEFT",
								input_item(join, 1, NULL), join_conditions(join->conditions_sql)));
}

static char *
semi_join_sql(const Operation *join)
{
	char *exists = psprintf("EXISTS (SELECT FROM %s WHERE %s)", input_item(join, 1, NULL),
							join_conditions(join->conditions_sql));

	if (join->columns != NIL)
		return outputs_sql(join, "1::bigint",
						   psprintf("(SELECT *, %s AS %s FROM %s) AS marked", exists,
									(char *) linitial(column_names(join->columns)),
									input_item(join, 0, NULL)));
	return outputs_sql(join, "1::bigint",
					   psprintf("%s WHERE %s%s", input_item(join, 0, NULL),
								join->keeps_matched ? "" : "NOT ", exists));
}

static char *
select_sql(const Operation *select)
{
	List *from_items = NIL;

	for (int input = 0; input < list_length(select->inputs); input++)
		from_items = lappend(from_items, input_item(select, input, NULL));
	return projected_sql(select, "1::bigint", from_items, NIL);
}

/* LIMIT tells the planner what the statistics of a small table may not. */
static char *
stored_rows(const Operation *operation)
{
	if (operation->kind == OP_LIMIT)
		return psprintf("%s WHERE is_shown", operation->state);
	return psprintf("%s%s", operation->state,
					operation->kind != OP_WINDOW && operation->keys == NIL ? " LIMIT 1" : "");
}

static char *
current_sql(const Operation *operation)
{
	switch (operation->kind)
	{
		case OP_TABLE:
			return projected_sql(operation, "1::bigint",
								 list_make1(pstrdup(operation->source->view)), NIL);
		case OP_ROWS:
			return outputs_sql(operation, "1::bigint", operation->rows_sql);
		case OP_SELECT:
			return select_sql(operation);
		case OP_OUTER_JOIN:
			return outer_join_sql(operation);
		case OP_SEMI_JOIN:
			return semi_join_sql(operation);
		case OP_UNION_ALL:
			return union_sql(operation);
		case OP_GROUP:
			return group_results_sql(operation, stored_rows(operation), 1);
		default:
			return outputs_sql(operation, "1::bigint", stored_rows(operation));
	}
}

/* A subquery.  It reads stored rows, so those must be up to date. */
char *
current_rows(const Operation *operation)
{
	check_stack_depth();
	return psprintf("(%s)", current_sql(operation));
}
