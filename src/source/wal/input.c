/*
 * Turning the text of a logged value into the type that a sink wants, as a scan's value would be.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "common/query.h"
#include "common/usersql.h"
#include "source/deparse.h"
#include "source/mask.h"
#include "source/types.h"
#include "source/wal/input.h"

/* What a scan would send in place of $1, or NULL if that has the same text. */
static char *
conversion_sql(const Reader *reader, const SourceColumn *column,
			   const FormData_pg_attribute *wanted)
{
	SourceColumn parameter = *column;
	char *converted;
	Oid cast;

	if (!type_is_built_in(column->base_type) ||
		reader->methods->sends_directly(column, wanted->atttypid, wanted->atttypmod))
		return NULL;
	parameter.expression = "$1";
	converted = deparse_conversion(&parameter, getBaseType(wanted->atttypid), reader->writers_zone);
	if (converted == NULL && find_coercion_pathway(TEXTOID, column->base_type, COERCION_EXPLICIT,
												   &cast) != COERCION_PATH_FUNC)
		return NULL;
	return psprintf("SELECT %s", deparse_as_text(column, converted ? converted : "$1"));
}

static void
prepare_conversion(ValueInput *input, const char *sql, Oid type)
{
	Query *query =
		parse_analyze_fixedparams(user_sql_parse("conversion", sql), sql, &type, 1, NULL);

	input->source_type = type;
	input->conversion =
		ExecInitExpr(expression_planner(linitial_node(TargetEntry, query->targetList)->expr), NULL);
	input->context = CreateStandaloneExprContext();
	input->context->ecxt_param_list_info = makeParamList(1);
}

void
value_input_prepare(ValueInput *input, const LogLayout *layout, const SourceColumn *column,
					const FormData_pg_attribute *wanted)
{
	char *sql = conversion_sql(layout->reader, column, wanted);
	Oid function;

	*input =
		(ValueInput){log_layout_find(layout, column->original_name), .typmod = wanted->atttypmod};
	layout->fields[input->field].is_used |= !column_is_replaced(column);
	input->masked = column->mask ? column : NULL;
	getTypeInputInfo(wanted->atttypid, &function, &input->io_param);
	fmgr_info(function, &input->function);

	/* A column may have had another type when it was logged. */
	if (column->mask != NULL || (layout->fields[input->field].logged_type != column->type &&
								 layout->fields[input->field].generation == NULL))
		return;
	input->delimiters = delimiter_change_for(column, wanted->atttypid);
	if (sql != NULL)
		prepare_conversion(input, sql, column->base_type);
}

/* NULL unless its values are documents. */
RecentValue *
value_input_start_recent(const ValueInput *input)
{
	return input->function.fn_oid == F_JSONB_IN ? recent_values_create() : NULL;
}

static Datum
parse_text(ValueInput *input, char *text)
{
	return InputFunctionCall(&input->function, delimiter_change_apply(input->delimiters, text),
							 input->io_param, input->typmod);
}

/* Under the fixed text settings. It takes NULL too, since a domain may refuse that, and a mask
 * replace it.  recent may be NULL. */
Datum
value_input_read(ValueInput *input, RecentValue *recent, char *logged, bool *isnull)
{
	RecentValue *entry;

	if (input->masked == NULL || !column_is_replaced(input->masked))
		require_decoded(logged);
	if (input->masked != NULL)
		logged = mask_value(input->masked, logged);
	else if (logged != NULL && input->conversion != NULL)
	{
		input->context->ecxt_param_list_info->params[0] = (ParamExternData){
			value_from_text(logged, input->source_type), false, 0, input->source_type};
		logged = TextDatumGetCString(ExecEvalExpr(input->conversion, input->context, isnull));
	}
	*isnull = logged == NULL;
	entry = recent && logged ? recent_value_enter(recent, logged,
												  (int) strnlen(logged, LONGEST_RECENT_VALUE + 1))
							 : NULL;
	if (entry == NULL)
		return parse_text(input, logged);
	return entry->is_parsed ? entry->value : recent_value_keep(entry, parse_text(input, logged));
}
