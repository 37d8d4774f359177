/*
 * How much WAL each slot holds, as its source says now.
 *
 * A saved figure would not do: a slot grows most while its stream does not run.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "capture/log/gaps.h"
#include "capture/log/status.h"
#include "common/error.h"
#include "common/pause.h"

#define ANSWER_WITHIN_MS 2000

/* One for each source and owner. */
typedef struct Inquiry
{
	const Stream *stream;
	const char *slot;
	Reader *reader;
	const char *problem;
	SlotState state;
} Inquiry;

static void
ask_source(void *argument)
{
	Inquiry *inquiry = argument;
	RoleSwitch caller = stream_act_as_owner(inquiry->stream);

	if (inquiry->reader == NULL)
		inquiry->reader = reader_open(stream_option(inquiry->stream, OPT_SOURCE), false);
	inquiry->state = slot_read(inquiry->reader, inquiry->slot);
	role_leave(caller);
}

static void
ask_in_time(void *argument)
{
	if (!finish_within(ANSWER_WITHIN_MS, ask_source, argument))
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("the source did not answer within %d ms", ANSWER_WITHIN_MS)));
}

static Inquiry *
find_inquiry(const Stream *stream, List **inquiries)
{
	foreach_ptr (Inquiry, inquiry, *inquiries)
	{
		const Stream *other = inquiry->stream;

		if (other->owner == stream->owner &&
			same_text(stream_option(other, OPT_SOURCE), stream_option(stream, OPT_SOURCE)))
			return inquiry;
	}
	*inquiries = lappend(*inquiries, palloc(sizeof(Inquiry)));
	*(Inquiry *) llast(*inquiries) = (Inquiry){stream};
	return llast(*inquiries);
}

SlotReport
log_report_slot(const Stream *stream, List **inquiries)
{
	const SlotRecord *record = slot_record_load(stream);
	Inquiry *inquiry = find_inquiry(stream, inquiries);
	ErrorData *error = NULL;

	if (record == NULL || RecoveryInProgress())
		return (SlotReport){-1};
	if (!slot_record_is_at_home(record))
		return (SlotReport){
			-1,
			psprintf(
				"replication slot \"%s\" belongs to the database that this one was restored or copied from",
				record->slot)};

	if (inquiry->problem == NULL && !same_text(inquiry->slot, record->slot))
	{
		inquiry->slot = record->slot;
		error = catch_all_but_cancel(ask_in_time, inquiry);
	}

	if (error != NULL)
		inquiry->problem = psprintf("the WAL that its slot holds is not known: %s", error->message);
	if (inquiry->problem != NULL ||
		(!inquiry->state.exists && XLogRecPtrIsInvalid(record->position)))
		return (SlotReport){-1, inquiry->problem};
	return (SlotReport){
		inquiry->state.exists && !inquiry->state.is_lost ? inquiry->state.retained_bytes : -1,
		log_slot_warning(stream, record, &inquiry->state)};
}
