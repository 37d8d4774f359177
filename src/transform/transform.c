/*
 * Working out what a transform reads and makes, without running it.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/queryenvironment.h"

#include "common/settings.h"
#include "common/usersql.h"
#include "source/mask.h"
#include "source/types.h"
#include "transform/lineage.h"
#include "transform/transform.h"

typedef struct Usage
{
	Transform *transform;
	List *queries; /* around the node, innermost first */
	Bitmapset *used;
} Usage;

/* Under these it gives the same rows, whichever session runs it. */
int
transform_push_settings(const Revision *revision)
{
	int level = settings_push_fixed_text();

	settings_set("search_path", revision->search_path);
	settings_set("TimeZone", revision->time_zone);
	settings_set("standard_conforming_strings", "on");
	settings_set("jit", "off");
	return level;
}

void
transform_check_syntax(const char *sql)
{
	(void) user_sql_parse(TRANSFORM, user_sql_without_variables(TRANSFORM, sql));
}

/* Without domains, whose constraints here may refuse what the transform is to clean up. */
static TupleDesc
describe_inputs(Reader *reader, const SourceTable *table)
{
	TupleDesc inputs = CreateTemplateTupleDesc(list_length(table->columns));

	foreach_ptr (const SourceColumn, column,
				 masked_table(unconstify(SourceTable *, table))->columns)
	{
		AttrNumber attnum = (AttrNumber) (foreach_current_index(column) + 1);
		LocalType local = local_type_of(reader, column);
		Oid type = getBaseTypeAndTypmod(local.type, &local.typmod);
		Oid collation = local_collation_of(column);

		TupleDescInitEntry(inputs, attnum, column->name, type, local.typmod, 0);
		if (OidIsValid(collation) && type_is_collatable(type))
			TupleDescInitEntryCollation(inputs, attnum, collation);
	}
	return inputs;
}

static Query *
analyze_statement(const Transform *transform, RawStmt *statement)
{
	EphemeralNamedRelationData input = {
		.md = {.name = INPUT_NAME, .tupdesc = transform->inputs, .enrtype = ENR_NAMED_TUPLESTORE}};
	QueryEnvironment *environment = create_queryEnv();
	int level = transform_push_settings(transform->revision);
	ErrorContextCallback callback;
	Query *query;

	register_ENR(environment, &input);
	user_sql_context_push(&callback, transform->sql);
	query = parse_analyze_fixedparams(statement, transform->sql, NULL, 0, environment);
	error_context_stack = callback.previous;
	settings_pop(level);
	return query;
}

static void
note_variable(Usage *usage, const Var *variable)
{
	const Query *query = list_nth(usage->queries, (int) variable->varlevelsup);
	RTEKind kind = rt_fetch(variable->varno, query->rtable)->rtekind;

	if (kind == RTE_NAMEDTUPLESTORE && variable->varattno > 0)
		usage->used = bms_add_member(usage->used, variable->varattno);
	else if (kind == RTE_NAMEDTUPLESTORE || kind == RTE_JOIN)
		usage->used = bms_add_range(usage->used, 1, usage->transform->inputs->natts);
}

static void
note_relation(Transform *transform, Oid relation)
{
	if (get_rel_persistence(relation) == RELPERSISTENCE_TEMP)
		report_temporary_input(TRANSFORM, get_rel_name(relation));
	transform->relations = list_append_unique_oid(transform->relations, relation);
}

static bool
note_usage(Node *node, void *context)
{
	Usage *usage = context;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		note_variable(usage, (Var *) node);
	else if (IsA(node, RangeTblEntry))
	{
		if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
			note_relation(usage->transform, ((RangeTblEntry *) node)->relid);
	}
	else if (IsA(node, Query))
	{
		usage->queries = lcons(node, usage->queries);
		(void) query_tree_walker((Query *) node, note_usage, usage,
								 QTW_IGNORE_JOINALIASES | QTW_EXAMINE_RTES_BEFORE);
		usage->queries = list_delete_first(usage->queries);
	}
	else
		(void) expression_tree_walker(node, note_usage, usage);
	return false;
}

/* The planner computes any other output only if it is asked for. */
static bool
is_always_computed(const TargetEntry *entry)
{
	return entry->ressortgroupref != 0 || expression_returns_set((Node *) entry->expr) ||
		   contain_volatile_functions((Node *) entry->expr);
}

static void
find_used_inputs(Transform *transform, Query *query)
{
	Query rest = *query;
	Usage usage = {transform, list_make1(query)};

	rest.targetList = NIL;
	foreach_node (TargetEntry, entry, query->targetList)
	{
		Usage own = {transform, list_make1(query)};

		(void) note_usage((Node *) entry, &own);
		transform->used_by_output = lappend(transform->used_by_output, own.used);
		if (is_always_computed(entry))
			rest.targetList = lappend(rest.targetList, entry);
	}
	(void) note_usage((Node *) &rest, &usage);
	transform->always_used = usage.used;
}

static void
add_output(Transform *transform, const TargetEntry *entry, AttrNumber origin)
{
	const Node *value = (Node *) entry->expr;
	SourceColumn *output;

	require_output_name(TRANSFORM, source_column_names(transform->outputs), entry->resname);
	if (get_typtype(exprType(value)) == TYPTYPE_PSEUDO)
		ereport(ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("column \"%s\" of the transform is of type %s, which no table can hold",
						entry->resname, format_type_be(exprType(value))),
				 errhint("Cast it, or convert it with to_jsonb.")));
	output =
		make_local_column(entry->resname, exprType(value), exprTypmod(value), exprCollation(value));
	if (origin != InvalidAttrNumber)
	{
		output->origin = list_nth(transform->table->columns, origin - 1);
		output->original_name = output->origin->name;
	}
	transform->outputs = lappend(transform->outputs, output);
}

/* Raises an error for one whose rows would depend on how the input is cut into batches. */
Transform *
transform_analyze(const Revision *revision, Reader *reader, const SourceTable *table)
{
	Transform *transform = palloc(sizeof(Transform));
	RawStmt *statement;
	Query *query;
	Lineage lineage;

	*transform = (Transform){revision, user_sql_without_variables(TRANSFORM, revision->sql), table,
							 describe_inputs(reader, table)};
	statement = user_sql_parse(TRANSFORM, transform->sql);
	transform->volatile_output = user_sql_volatile_output(statement->stmt);
	query = analyze_statement(transform, statement);

	lineage = lineage_of_transform(query);
	transform->may_filter = lineage.may_filter;
	transform->may_repeat = lineage.may_repeat;
	find_used_inputs(transform, query);
	foreach_node (TargetEntry, entry, query->targetList)
		if (!entry->resjunk)
			add_output(transform, entry,
					   (AttrNumber) list_nth_int(lineage.origins, foreach_current_index(entry)));
	if (transform->outputs == NIL)
		require_output_name(TRANSFORM, NIL, NULL);
	return transform;
}

/* The columns to read for those of output, and any that name a source row in errors. */
RowShape *
transform_input_shape(const Transform *transform, const RowShape *output)
{
	List *wanted = shape_read_names(output);
	const List *identity = source_row_identity(transform->table);
	Bitmapset *used = bms_copy(transform->always_used);
	RowShape *shape = palloc0(sizeof(RowShape));

	foreach_ptr (const SourceColumn, column, transform->outputs)
		if (names_contain(wanted, column->name))
			used = bms_add_members(
				used, list_nth(transform->used_by_output, foreach_current_index(column)));
	foreach_ptr (SourceColumn, column, transform->table->columns)
		if (list_member_ptr(identity, column))
			used = bms_add_member(used, foreach_current_index(column) + 1);
	if (bms_is_empty(used))
		used = bms_make_singleton(1);

	shape->columns = CreateTemplateTupleDesc(bms_num_members(used));
	for (int attnum = bms_next_member(used, 0); attnum > 0; attnum = bms_next_member(used, attnum))
	{
		if (identity ? list_member_ptr(identity, list_nth(transform->table->columns, attnum - 1))
					 : shape->nread < NAMING_COLUMNS)
			shape->key = lappend_int(shape->key, shape->nread);
		TupleDescCopyEntry(shape->columns, (AttrNumber) ++shape->nread, transform->inputs,
						   (AttrNumber) attnum);
	}
	return shape;
}
