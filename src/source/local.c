/*
 * The reader of this database: a cursor, in the same process.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/settings.h"
#include "source/convert.h"
#include "source/deparse.h"

typedef struct LocalReader LocalReader;

typedef struct RowReceiver
{
	DestReceiver base;
	LocalReader *reader;
	Batch *batch;
} RowReceiver;

struct LocalReader
{
	Reader base;

	const ScanLayout *layout;
	ColumnInput *inputs;
	Portal portal;

	MemoryContext position_memory;
	NullableDatum *position; /* of the last row */
	Snapshot snapshot;		 /* for all its queries, or NULL */
	MemoryContextCallback on_reset;
};

/* The reader that shares a snapshot, or NULL. */
static const LocalReader *sharer = NULL;

static int
push_reading_settings(const Reader *reader)
{
	int level = settings_push_fixed_text();

	settings_set("row_security", reader->row_security ? "on" : "off");
	settings_set("jit", "off");
	settings_set("standard_conforming_strings", "on");
	if (reader->uses_own_zone)
		settings_set("TimeZone", reader->time_zone);
	return level;
}

static List *
local_query(Reader *reader, QueryKind kind, const List *statements)
{
	int level = push_reading_settings(reader);
	List *results = NIL;

	if (kind == QUERY_CATALOG)
		settings_set("search_path", CATALOG_SEARCH_PATH);
	foreach_ptr (const char, sql, statements)
		results = lappend(results, reader->holds_snapshot
									   ? spi_query_as_of(((LocalReader *) reader)->snapshot, sql)
									   : spi_query(sql, 0, NULL));
	settings_pop(level);
	return results;
}

static List *
local_describe(Reader *reader, const char *sql)
{
	int level = push_reading_settings(reader);
	MemoryContext context = CurrentMemoryContext;
	const CachedPlanSource *statement;
	List *columns = NIL;

	spi_connect();
	statement = linitial(SPI_plan_get_plan_sources(SPI_prepare(sql, 0, NULL)));
	MemoryContextSwitchTo(context);
	foreach_ptr (const TargetEntry, entry, linitial_node(Query, statement->query_list)->targetList)
	{
		ResultColumn *column = palloc(sizeof(ResultColumn));

		*column =
			(ResultColumn){pstrdup(entry->resname), exprType((Node *) entry->expr),
						   exprTypmod((Node *) entry->expr), entry->resorigtbl, entry->resorigcol};
		columns = lappend(columns, column);
	}
	SPI_finish();
	settings_pop(level);
	return columns;
}

/* A value that must meet another length or domain goes through its input function. */
static bool
local_sends_directly(const SourceColumn *column, Oid type, int32 typmod)
{
	return (column->type == type || column->base_type == type) &&
		   (typmod == -1 || typmod == column->base_typmod);
}

static void
check_field_types(const LocalReader *reader)
{
	foreach_ptr (const ScanField, field, reader->layout->fields)
	{
		Form_pg_attribute actual =
			TupleDescAttr(reader->portal->tupDesc, foreach_current_index(field));

		if (actual->atttypid != (field->as_text ? TEXTOID : field->column->type))
			report_changed_type(field->column);
	}
}

static void
local_start_scan(Reader *base, const ScanLayout *layout, const char *sql)
{
	LocalReader *reader = (LocalReader *) base;
	SPIParseOpenOptions options = {.cursorOptions = CURSOR_OPT_NO_SCROLL,
								   .read_only = base->holds_snapshot};
	int level = push_reading_settings(base);
	MemoryContext context = CurrentMemoryContext;

	spi_connect();
	if (base->holds_snapshot)
		PushCopiedSnapshot(reader->snapshot);
	reader->portal = SPI_cursor_parse_open(NULL, sql, &options);
	if (base->holds_snapshot)
		PopActiveSnapshot();
	SPI_finish();
	MemoryContextSwitchTo(context);
	settings_pop(level);

	reader->layout = layout;
	reader->inputs = column_inputs_create(layout, false);
	reader->position = palloc(sizeof(NullableDatum) * list_length(layout->position_fields));
	reader->position_memory =
		AllocSetContextCreate(context, "incsync position", ALLOCSET_DEFAULT_SIZES);
	check_field_types(reader);
}

/* A copy that does not depend on the source's TOAST table, and stays compressed. */
static Datum
copy_value(Datum value, Form_pg_attribute attribute)
{
	if (attribute->attlen == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
		return PointerGetDatum(detoast_external_attr((struct varlena *) DatumGetPointer(value)));
	return datumCopy(value, attribute->attbyval, attribute->attlen);
}

static void
remember_position(LocalReader *reader, const TupleTableSlot *slot)
{
	MemoryContextReset(reader->position_memory);
	MemoryContextSwitchTo(reader->position_memory);
	foreach_int (place, reader->layout->position_fields)
	{
		NullableDatum *copy = &reader->position[foreach_current_index(place)];
		int field = place;

		copy->isnull = slot->tts_isnull[field];
		if (!copy->isnull)
			copy->value = copy_value(slot->tts_values[field],
									 TupleDescAttr(slot->tts_tupleDescriptor, field));
	}
}

static Datum
parse_value(ColumnInput *input, Datum printed, bool *isnull)
{
	char *string = *isnull ? NULL : TextDatumGetCString(printed);
	Datum value = column_input_from_text(input, string, isnull);

	if (string != NULL)
		pfree(string);
	return value;
}

static void
convert_row(const LocalReader *reader, const TupleTableSlot *slot, Batch *batch)
{
	Datum *values = batch_values(batch, batch->nrows);
	bool *nulls = batch_nulls(batch, batch->nrows);

	MemoryContextSwitchTo(batch->memory);
	for (int i = 0; i < batch->shape->nread; i++)
	{
		ColumnInput *input = &reader->inputs[i];
		int column = input->column;
		Form_pg_attribute attribute = TupleDescAttr(batch->shape->columns, column);
		Datum value = slot->tts_values[column];

		focus_enter_column(batch, input);
		nulls[column] = slot->tts_isnull[column];
		if (input->from_text && !input->takes_any_text)
			values[column] = parse_value(input, value, &nulls[column]);
		else
			values[column] = nulls[column] ? (Datum) 0 : copy_value(value, attribute);
		focus_leave_column(batch, input);

		if (!nulls[column])
			batch->bytes += datumGetSize(values[column], attribute->attbyval, attribute->attlen);
	}
	batch_finish_row(batch);
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *self)
{
	RowReceiver *receiver = (RowReceiver *) self;
	MemoryContext context = CurrentMemoryContext;

	slot_getallattrs(slot);
	remember_position(receiver->reader, slot);
	convert_row(receiver->reader, slot, receiver->batch);
	MemoryContextSwitchTo(context);
	return true;
}

static bool
local_read_batch(Reader *base, Batch *batch)
{
	LocalReader *reader = (LocalReader *) base;
	RowReceiver receiver = {row_receiver(receive_row), reader, batch};
	int level = push_reading_settings(base);
	bool more = true;

	/* One row at a time, since any row may be the one that fills the batch. */
	while (more && !batch_is_full(batch))
		more = PortalRunFetch(reader->portal, FETCH_FORWARD, 1, &receiver.base) > 0;
	if (!more)
		SPI_cursor_close(reader->portal);

	settings_pop(level);
	return more;
}

static List *
local_last_position(Reader *base)
{
	LocalReader *reader = (LocalReader *) base;
	List *position = NIL;

	foreach_int (place, reader->layout->position_fields)
	{
		const ScanField *field = list_nth(reader->layout->fields, place);
		NullableDatum last = reader->position[foreach_current_index(place)];
		Oid type = field->as_text ? TEXTOID : field->column->type;

		position = lappend(position, last.isnull ? NULL : value_to_fixed_text(last.value, type));
	}
	return position;
}

static void
stop_sharing(void *reader)
{
	if (sharer == reader)
		sharer = NULL;
}

/* The snapshot lasts only as long as the transaction or subtransaction, which must close the
 * reader. */
static void
local_share(Reader *base, bool with_snapshot)
{
	LocalReader *reader = (LocalReader *) base;

	if (!with_snapshot)
		return;
	CommandCounterIncrement();
	reader->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	reader->on_reset = (MemoryContextCallback){stop_sharing, reader};
	MemoryContextRegisterResetCallback(GetMemoryChunkContext(reader), &reader->on_reset);
	base->holds_snapshot = true;
	sharer = reader;
}

/* A scan closes its cursor at its end, and an abort does it otherwise. */
static void
local_close(Reader *base)
{
	if (sharer == (LocalReader *) base)
		UnregisterSnapshot(sharer->snapshot);
	stop_sharing(base);
}

static const ReaderMethods local_methods = {
	.query = local_query,
	.describe = local_describe,
	.sends_directly = local_sends_directly,
	.start_scan = local_start_scan,
	.read_batch = local_read_batch,
	.last_position = local_last_position,
	.share = local_share,
	.close = local_close,
};

Reader *
local_reader_open(void)
{
	LocalReader *reader = palloc0(sizeof(LocalReader));

	reader->base.methods = &local_methods;
	reader->base.encoding = GetDatabaseEncoding();
	reader->base.server_version = PG_VERSION_NUM;
	reader->base.time_zone = pstrdup(GetConfigOptionResetString("TimeZone"));
	return &reader->base;
}

/* For one that reads a stream's source, and not its destination. */
void
local_reader_join_snapshot(Reader *base)
{
	base->holds_snapshot = sharer != NULL;
	((LocalReader *) base)->snapshot = sharer ? sharer->snapshot : NULL;
}
