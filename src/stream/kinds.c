/*
 * The one place that picks the capture and the destination of a stream.
 */
#include "postgres.h"

#include "capture/log/capture.h"
#include "dynamic/run.h"
#include "stream/define.h"
#include "stream/kinds.h"
#include "stream/rediscover.h"

/* The first that accepts a stream is its destination.  A new one needs only its line here. */
/* clang-format off */
#define EACH_DESTINATION(each) \
	each(remote_destination) \
	each(iceberg_destination) \
	each(partitions_destination) \
	each(added_files_destination) \
	each(table_destination)
/* clang-format on */

#define DECLARE(methods) extern const DestinationMethods methods;
#define POINT_AT(methods) &(methods),

EACH_DESTINATION(DECLARE)

static const DestinationMethods *const destinations[] = {EACH_DESTINATION(POINT_AT)};

static const CaptureMethods *
pick_capture(const Stream *stream)
{
	const char *mode = stream_option(stream, OPT_MODE);

	if (strcmp(mode, "log") == 0)
		return &log_capture;
	if (strcmp(mode, DYNAMIC_MODE) == 0)
		return &dynamic_capture;
	return strcmp(mode, "full") == 0 ? &full_capture : &cursor_capture;
}

static const DestinationMethods *
pick_destination(const Stream *stream)
{
	for (int i = 0; i < lengthof(destinations) - 1; i++)
		if (destinations[i]->accepts(stream))
			return destinations[i];
	return destinations[lengthof(destinations) - 1];
}

void
stream_kinds_init(void)
{
	capture_of = pick_capture;
	destination_of = pick_destination;
	drop_member = remove_stream;
	check_successor = rehearse_successor;
}

bool
stream_is_dynamic(const Stream *stream)
{
	return capture_of(stream) == &dynamic_capture;
}

bool
stream_follows_log(const Stream *stream)
{
	return capture_of(stream) == &log_capture;
}

bool
stream_writes_table(const Stream *stream)
{
	return destination_of(stream) == &table_destination ||
		   destination_of(stream) == &remote_destination;
}

/* For a call that is about a cursor or a transform. */
StreamPlan *
stream_open_plan(const Stream *stream)
{
	if (stream_is_dynamic(stream))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("stream \"%s\" is a dynamic table, which has no cursor or transform",
						stream_name(stream)),
				 errhint("Change its query with incsync_alter_stream, or run it with overwrite.")));
	return plan_open(stream);
}
