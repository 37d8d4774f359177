/*
 * What follows from the method tables of a stream, and the defaults of the optional methods.
 */
#include "postgres.h"

#include "common/list.h"
#include "common/settings.h"
#include "run/methods.h"

const CaptureMethods *(*capture_of)(const Stream *stream) = NULL;
const DestinationMethods *(*destination_of)(const Stream *stream) = NULL;
void (*drop_member)(const Stream *member) = NULL;
void (*check_successor)(const Stream *member, List *columns) = NULL;

Keeping
stream_keeping(const Stream *stream)
{
	const DestinationMethods *destination = destination_of(stream);
	Keeping keeping = destination->keeping ? destination->keeping(stream) : KEEP_ROWS;

	return (keeping == KEEP_ROWS || keeping == KEEP_VERSIONS) && capture_of(stream)->reads_all_rows
			   ? KEEP_SNAPSHOTS
			   : keeping;
}

/* What it does that no transaction can roll back, so that it always runs in a worker; or NULL. */
const char *
stream_lasting_effect(const Stream *stream)
{
	const char *effect = destination_of(stream)->lasting_effect;

	return effect ? effect : capture_of(stream)->lasting_effect;
}

bool
stream_appends_events(const Stream *stream)
{
	return capture_of(stream)->delivers_events &&
		   option_is(&stream->options, OPT_WRITE_MODE, "append");
}

/* Whether a key has many rows in the destination, of which one is current. */
bool
stream_keeps_history(const Stream *stream)
{
	Keeping keeping = stream_keeping(stream);

	return keeping == KEEP_PERIODS || keeping == KEEP_VERSIONS;
}

/* Whether a stored row can be found by its key. */
bool
stream_finds_by_key(const Stream *stream)
{
	return stream_keeping(stream) == KEEP_LATEST || stream_keeps_history(stream);
}

/* As the owner. */
bool
destination_recover(const Stream *stream, Warning **warning)
{
	*warning = NULL;
	return destination_of(stream)->recover != NULL && !stream->is_group && !stream->is_unchecked &&
		   destination_of(stream)->recover(stream, warning);
}

/* Of streams with one owner and one server, those that have a table there. */
static List *
streams_at_server(const List *streams)
{
	List *found = NIL;

	foreach_ptr (Stream, stream, streams)
		if (destination_of(stream)->keep_positions != NULL && !stream->is_group &&
			!stream->is_unchecked)
			found = lappend(found, stream);
	return found;
}

void
destinations_keep_positions(const List *streams, PositionPart part)
{
	const List *kept = streams_at_server(streams);
	RoleSwitch caller;

	if (kept == NIL)
		return;
	caller = stream_act_as_owner(linitial(kept));
	destination_of(linitial(kept))->keep_positions(kept, part);
	role_leave(caller);
}

bool
destinations_note_references(const List *streams)
{
	const List *noted = streams_at_server(streams);
	RoleSwitch caller;
	bool has_changed;

	if (noted == NIL)
		return false;
	caller = stream_act_as_owner(linitial(noted));
	has_changed = destination_of(linitial(noted))->note_references(noted);
	role_leave(caller);
	return has_changed;
}

bool
destinations_know_of_cut_over(const List *streams)
{
	const List *asked = streams_at_server(streams);
	RoleSwitch caller;
	bool knows;

	if (asked == NIL)
		return false;
	caller = stream_act_as_owner(linitial(asked));
	knows = destination_of(linitial(asked))->knows_of_cut_over(asked);
	role_leave(caller);
	return knows;
}

/* An owner that is gone cannot connect. */
void
destinations_forget(const List *streams)
{
	const List *placed = streams_at_server(streams);
	const Stream *first = placed ? linitial(placed) : NULL;
	RoleSwitch caller;

	if (first == NULL || !role_exists(first->owner))
		return;
	caller = role_enter(first->owner, CATALOG_SEARCH_PATH);
	destination_of(first)->forget(placed);
	role_leave(caller);
}

Destination *
destination_open(const StreamPlan *plan, LOCKMODE lock)
{
	const DestinationMethods *methods = destination_of(plan->stream);
	Destination *destination = methods->open(plan, lock);

	destination->methods = methods;
	destination->plan = plan;
	return destination;
}

void
destination_close(Destination *destination)
{
	if (destination->methods->close != NULL)
		destination->methods->close(destination);
}

/* One that cannot tell has no row that a new one could meet. */
bool
destination_is_empty(const Destination *destination)
{
	return destination->methods->is_empty == NULL || destination->methods->is_empty(destination);
}

List *
destination_storage(const Destination *destination)
{
	return destination->methods->storage ? destination->methods->storage(destination) : NIL;
}
