/*
 * The table incsync.schedules, and all else that decides when a stream is due.
 */
#ifndef INCSYNC_CATALOG_SCHEDULES_H
#define INCSYNC_CATALOG_SCHEDULES_H

#include "datatype/timestamp.h"

#include "catalog/streams.h"

/* Times that are not set are DT_NOBEGIN.  incsync.checkpoints describes most fields. */
typedef struct StreamHealth
{
	int32 id;
	char *name;
	Oid owner;
	char *source;
	char *source_table;
	bool is_group;
	int32 group_id;
	int tables_left_out;

	/* A member without a schedule has that of its group. */
	char *schedule;
	char *schedule_options;
	TimestampTz schedule_changed_at;
	bool is_paused;
	bool is_held;

	char *last_status;
	TimestampTz last_started_at;
	TimestampTz last_finished_at;
	TimestampTz last_scheduled_at;
	TimestampTz last_deleted_at;
	TimestampTz fresh_as_of;
	TimestampTz retry_at;
	TimestampTz rediscover_at;
	int64 failures;
	int64 successes;
	int64 upstream_seen;
	bool has_pass;
	bool in_first_copy; /* or reads all rows for another reason */
	bool overwriting;
	bool awaits_parents;
	bool deletes_pending;
	bool wants_run;
	bool table_missing;

	bool has_own_schedule;
	bool is_consistent;
	bool is_in_step;
	bool has_gaps;			 /* gapless is false */
	bool keeps_deleted_rows; /* though it is consistent */
	TimestampTz consistent_at;
	int64 rejected_rows; /* not set for a group */

	/* Of option verify_schedule. incsync.verifications describes the rest. */
	char *verify_schedule;
	TimestampTz verify_scheduled_at;
	TimestampTz verify_active_at;
	TimestampTz verified_at;
	char *verify_problem;
} StreamHealth;

extern List *health_of_all_streams(void);
extern StreamHealth *stream_health_find(int32 stream_id);
extern StreamHealth *stream_health(int32 stream_id);

extern bool schedule_load(const Stream *stream, Options *options);
extern void schedule_save(const Stream *stream, const Options *options);
extern bool schedule_delete(const Stream *stream);
extern void schedule_set_paused(const Stream *stream, bool is_paused, bool through_group);
extern void schedule_release(const Stream *stream);
extern void schedule_request_run(const Stream *stream);
extern void schedule_request_siblings(const Stream *member);
extern void schedule_next_rediscovery(const Stream *stream);
extern void schedule_request_rediscovery(const Stream *group);

#endif
