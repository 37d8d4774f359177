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
output_columns(const Operation *operation)
{
	List *columns = NIL;

	if (operation->kind != OP_OUTER_JOIN && !operation->passes_inputs_on)
		return operation->columns;
	foreach_ptr (const Operation, input_operation, operation->inputs)
		columns = list_concat(columns, output_columns(input_operation));
	return columns;
}

List *
column_names(const List *columns)
{
	List *names = NIL;

	foreach_ptr (const Column, column, columns)
		names = lappend(names, pstrdup(column->definition.name));
	return names;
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

/* For a table or a join, whose inputs are from_items. */
char *
projected_sql(const Operation *operation, const char *weight, const List *from_items)
{
	List *items = operation->columns ? NIL : column_names(output_columns(operation));

	foreach_ptr (const Column, column, operation->columns)
		items = lappend(items, psprintf("%s AS %s", column->sql, column->definition.name));
	return psprintf("SELECT %s%s%s%s%s", select_list(items, psprintf("%s AS w", weight)),
					from_items ? " FROM " : "", join_strings(from_items, ", "),
					operation->conditions ? " WHERE " : "",
					join_strings(operation->conditions, " AND "));
}

char *
union_branch_sql(const Operation *operation, int input, const char *from_item)
{
	List *items = NIL;
	ListCell *from;
	ListCell *to;

	forboth (from, output_columns(list_nth(operation->inputs, input)), to, operation->columns)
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
outer_join_sql(const Operation *join)
{
	return psprintf("SELECT %s FROM %s AS l %s JOIN %s AS r ON %s",
					select_list(column_names(output_columns(join)), "1::bigint AS w"),
					current_rows(linitial(join->inputs)),
					!join->keeps_unmatched[0]  ? "RIGHT"
					: join->keeps_unmatched[1] ? "FULL"
											   : "LEFT",
					current_rows(lsecond(join->inputs)), join_conditions(join->conditions));
}

static char *
current_sql(const Operation *operation)
{
	List *from_items = NIL;

	if (operation->kind == OP_GROUP)
		return group_results_sql(operation, operation->state, 1);
	if (operation->kind == OP_OUTER_JOIN)
		return outer_join_sql(operation);
	if (operation->kind == OP_UNION_ALL)
		return psprintf("%s UNION ALL %s",
						union_branch_sql(operation, 0, current_rows(linitial(operation->inputs))),
						union_branch_sql(operation, 1, current_rows(lsecond(operation->inputs))));
	if (operation->kind == OP_TABLE)
		from_items = list_make1(pstrdup(operation->source->view));
	foreach_ptr (const Operation, input_operation, operation->inputs)
		from_items = lappend(from_items, psprintf("%s AS i%d", current_rows(input_operation),
												  foreach_current_index(input_operation)));
	return projected_sql(operation, "1::bigint", from_items);
}

/* A subquery.  It reads the stored groups, so those must be up to date. */
char *
current_rows(const Operation *operation)
{
	check_stack_depth();
	return psprintf("(%s)", current_sql(operation));
}

/* One row for each image whose weights do not cancel out. */
char *
net_changes_sql(const List *names, const char *sql)
{
	return psprintf(
		"SELECT %s FROM (SELECT %s FROM (%s) AS changes WINDOW image AS (PARTITION BY incsync.row_image(%s))) AS summed"
		" WHERE place = 1 AND w <> 0",
		select_list(names, "w"),
		select_list(names, "sum(w::integer) OVER image AS w, row_number() OVER image AS place"),
		sql, row_of(names));
}
