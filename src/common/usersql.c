/*
 * SQL that users write, which becomes part of a larger statement.
 *
 * PostgreSQL's own scanner tells what is a string or a comment, and so that the text can
 * neither close the parentheses around it nor begin another statement.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "common/keywords.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "common/names.h"
#include "common/settings.h"
#include "common/usersql.h"

typedef struct Token
{
	int code; /* for punctuation, the character */
	int start;
} Token;

typedef struct Search
{
	NodeTag tag;
	List *found;
} Search;

static void
point_into_sql(void *sql)
{
	int position = geterrposition();

	if (position <= 0)
		return;
	errposition(0);
	internalerrposition(position);
	internalerrquery(sql);
}

/* Or the position of an error would be taken for one in the calling statement. */
void
user_sql_context_push(ErrorContextCallback *callback, const char *sql)
{
	*callback =
		(ErrorContextCallback){error_context_stack, point_into_sql, unconstify(char *, sql)};
	error_context_stack = callback;
}

static List *
scan_tokens(const char *sql)
{
	/* The grammar's codes are not public, and which keyword it is shows in the text. */
	uint16 *keyword_codes = palloc(sizeof(uint16) * ScanKeywords.num_keywords);
	int level = settings_push_standard_strings();
	ErrorContextCallback callback;
	core_yy_extra_type state;
	core_yyscan_t scanner;
	core_YYSTYPE value;
	List *tokens = NIL;
	Token token;

	memset(keyword_codes, 0xFF, sizeof(uint16) * ScanKeywords.num_keywords);
	user_sql_context_push(&callback, sql);
	scanner = scanner_init(sql, &state, &ScanKeywords, keyword_codes);
	while ((token.code = core_yylex(&value, &token.start, scanner)) != 0)
		tokens = lappend(tokens, memcpy(palloc(sizeof(Token)), &token, sizeof(Token)));
	scanner_finish(scanner);
	error_context_stack = callback.previous;
	settings_pop(level);
	return tokens;
}

static void
report_malformed(const char *what, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("the %s has %s", what, problem),
					errhint("%s", hint)));
}

static void
require_self_contained(const char *what, const char *sql, const List *tokens)
{
	int depth = 0;

	foreach_ptr (const Token, token, tokens)
	{
		if (token->code == ';')
			report_malformed(what, "more than one statement", "Give only one.");
		if (sql[token->start] == '$' && isdigit((unsigned char) sql[token->start + 1]))
			report_malformed(what, "a parameter", "Write the value in its place.");
		depth += (token->code == '(') - (token->code == ')');
		if (depth < 0)
			break;
	}
	if (depth != 0)
		report_malformed(what, "unbalanced parentheses", "Close each one that it opens.");
}

static SqlPiece *
make_piece(const char *sql, int start, int end, char *variable)
{
	SqlPiece *piece = palloc(sizeof(SqlPiece));

	*piece = (SqlPiece){pnstrdup(sql + start, end - start), variable};
	return piece;
}

/* Drops a final semicolon, and adds a line break that ends any comment. */
List *
user_sql_split(const char *what, const char *sql)
{
	List *tokens = scan_tokens(sql);
	int end = (int) strlen(sql);
	int start = 0;
	List *pieces = NIL;
	SqlPiece *last;

	while (tokens != NIL && ((Token *) llast(tokens))->code == ';')
	{
		end = ((Token *) llast(tokens))->start;
		tokens = list_delete_last(tokens);
	}
	require_self_contained(what, sql, tokens);

	for (int i = 0; i + 2 < list_length(tokens); i++)
	{
		const Token *open = list_nth(tokens, i);
		const Token *close = list_nth(tokens, i + 2);
		char *name;

		if (open->code != '{' || close->code != '}')
			continue;
		name = trim_spaces(pnstrdup(sql + open->start + 1, close->start - open->start - 1));
		pieces = lappend(pieces, make_piece(sql, start, open->start, folded_name(name)));
		start = close->start + 1;
	}
	last = make_piece(sql, start, end, NULL);
	last->text = psprintf("%s\n", last->text);
	return lappend(pieces, last);
}

char *
user_sql_without_variables(const char *what, const char *sql)
{
	const SqlPiece *first = linitial(user_sql_split(what, sql));

	if (first->variable != NULL)
		report_malformed(what, psprintf("the variable {%s}", first->variable),
						 "Only a query can have variables.");
	return first->text;
}

static bool
writes_anything(Node *select)
{
	foreach_ptr (const CommonTableExpr, expr, user_sql_find(select, T_CommonTableExpr))
		if (!IsA(expr->ctequery, SelectStmt))
			return true;
	return user_sql_find(select, T_IntoClause) != NIL;
}

/* It must be a SELECT. */
RawStmt *
user_sql_parse(const char *what, const char *sql)
{
	int level = settings_push_standard_strings();
	ErrorContextCallback callback;
	List *statements;
	RawStmt *statement;

	user_sql_context_push(&callback, sql);
	statements = raw_parser(sql, RAW_PARSE_DEFAULT);
	error_context_stack = callback.previous;
	settings_pop(level);

	statement = list_length(statements) == 1 ? linitial(statements) : NULL;
	if (statement == NULL || !IsA(statement->stmt, SelectStmt) || writes_anything(statement->stmt))
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("the %s is not a SELECT", what),
						errhint("Give one statement that returns rows and writes nothing.")));
	return statement;
}

/* Overwrites the first count parts of the dotted name at location, so that other locations hold. */
void
user_sql_blank_qualifiers(char *sql, int location, int count)
{
	foreach_ptr (const Token, token, scan_tokens(sql))
	{
		if (token->start > location && token->code == '.' && --count == 0)
		{
			memset(sql + location, ' ', token->start + 1 - location);
			return;
		}
	}
}

/* Where the keyword starts, or -1. */
int
user_sql_last_from_before(const char *sql, int location)
{
	int found = -1;

	foreach_ptr (const Token, token, scan_tokens(sql))
		if (token->start < location && token->code == PG_UINT16_MAX &&
			pg_strncasecmp(sql + token->start, "from", strlen("from")) == 0)
			found = token->start;
	return found;
}

static bool
collect_nodes(Node *node, void *context)
{
	Search *search = context;

	if (node == NULL)
		return false;
	if (nodeTag(node) == search->tag)
		search->found = lappend(search->found, node);
	return raw_expression_tree_walker(node, collect_nodes, search);
}

/* All nodes of one kind, outer ones first. */
List *
user_sql_find(Node *tree, NodeTag tag)
{
	Search search = {tag};

	(void) collect_nodes(tree, &search);
	return search.found;
}

/* A user's function says too little, since it is volatile unless declared otherwise. */
static bool
built_in_is_volatile(const char *name)
{
	static const char *const clocks[] = {"now", "statement_timestamp", "transaction_timestamp"};
	CatCList *functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	bool is_volatile = false;

	for (int i = 0; i < functions->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple);

		is_volatile |=
			form->pronamespace == PG_CATALOG_NAMESPACE && form->provolatile == PROVOLATILE_VOLATILE;
	}
	ReleaseSysCacheList(functions);
	for (int i = 0; i < lengthof(clocks); i++)
		is_volatile |= strcmp(name, clocks[i]) == 0;
	return is_volatile;
}

/* The name of a call whose result goes by the clock or by chance, or NULL. */
const char *
user_sql_volatile_call(Node *tree)
{
	foreach_ptr (const FuncCall, call, user_sql_find(tree, T_FuncCall))
	{
		const char *name = strVal(llast(call->funcname));

		if (built_in_is_volatile(name) ||
			(strcmp(name, "age") == 0 && list_length(call->args) == 1))
			return psprintf("%s()", name);
	}
	foreach_ptr (const SQLValueFunction, function, user_sql_find(tree, T_SQLValueFunction))
		if (function->op < SVFOP_CURRENT_ROLE)
			return "the current date or time";
	return NULL;
}

/*
 * The same, but only in select lists.  One in a condition, or without FROM, is taken for a
 * cutoff.
 */
const char *
user_sql_volatile_output(Node *tree)
{
	List *in_conditions = NIL;
	List *outputs = NIL;

	foreach_ptr (const SelectStmt, select, user_sql_find(tree, T_SelectStmt))
	{
		if (select->fromClause == NIL || list_member_ptr(in_conditions, select))
			continue;
		in_conditions = list_concat(
			in_conditions,
			user_sql_find((Node *) list_make2(select->whereClause, select->havingClause),
						  T_SelectStmt));
		outputs = list_concat(outputs, select->targetList);
	}
	return user_sql_volatile_call((Node *) outputs);
}

/* Columns are matched by name.  A NULL name stands for a result without columns. */
void
require_output_name(const char *what, const List *earlier_names, const char *name)
{
	if (name == NULL)
		report_malformed(what, "no column", "Select at least one.");
	else if (strcmp(name, "?column?") == 0)
		report_malformed(what, "a column without a name", "Give each expression one with AS.");
	else if (names_contain(earlier_names, name))
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("the %s has two columns named \"%s\"", what, name),
						errhint("Leave one out, or give it another name with AS.")));
}

void
report_temporary_input(const char *what, const char *table)
{
	ereport(ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("the %s reads temporary table %s", what, table),
			 errdetail("A run in another session cannot see it."),
			 errhint("Use an ordinary table. If the temporary one hides that, name its schema.")));
}
