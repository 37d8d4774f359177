/*
 * How far a run is, for its caller and for other connections.
 *
 * A run reports itself to the statistics system as a COPY, and uses the counters
 * that COPY leaves free.  That needs no shared memory of our own, and an abort
 * clears it.
 */
#include "postgres.h"

#include "commands/progress.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "run/progress.h"

#define FIELD_COUNT ((int) (sizeof(Progress) / sizeof(int64)))
#define FIRST_FIELD (PGSTAT_NUM_PROGRESS_PARAM - FIELD_COUNT)

StaticAssertDecl(FIRST_FIELD > PROGRESS_COPY_TYPE + 1, "progress fields overlap those of COPY");

void
progress_publish(const Progress *progress, Oid destination)
{
	int indexes[FIELD_COUNT];
	int64 values[FIELD_COUNT];

	/* An abort, or a command in a trigger, may have ended the report. */
	if (MyBEEntry->st_progress_command != PROGRESS_COMMAND_COPY)
		pgstat_progress_start_command(PROGRESS_COMMAND_COPY, destination);

	memcpy(values, progress, sizeof(values));
	for (int i = 0; i < FIELD_COUNT; i++)
		indexes[i] = FIRST_FIELD + i;
	pgstat_progress_update_multi_param(FIELD_COUNT, indexes, values);
	pgstat_progress_update_param(PROGRESS_COPY_COMMAND, PROGRESS_COPY_COMMAND_FROM);
	pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, progress->rows_read);
}

void
progress_withdraw(void)
{
	pgstat_progress_end_command();
}

/* In this database, whoever owns them. */
List *
progress_of_all_runs(void)
{
	int backends = pgstat_fetch_stat_numbackends();
	List *runs = NIL;

	for (int i = 1; i <= backends; i++)
	{
		const PgBackendStatus *status = &pgstat_get_local_beentry_by_index(i)->backendStatus;
		Progress *progress;

		if (status->st_progress_command != PROGRESS_COMMAND_COPY ||
			status->st_databaseid != MyDatabaseId)
			continue;

		progress = palloc(sizeof(Progress));
		memcpy(progress, &status->st_progress_param[FIRST_FIELD], sizeof(Progress));
		if (progress->pid == status->st_procpid)
			runs = lappend(runs, progress);
	}
	return runs;
}

Forecast
progress_forecast(const Progress *progress)
{
	double seconds = (double) Max(GetCurrentTimestamp() - progress->started_at, 1) / USECS_PER_SEC;
	double rate = (double) (progress->rows_read - progress->rows_resumed) / seconds;
	double total = (double) Max(progress->rows_estimated, progress->rows_read);
	Forecast forecast = {(int64) rate, -1, -1};

	if (progress->rows_estimated > 0)
		forecast.percent = (int) Min(100 * (double) progress->rows_read / total, 99);
	if (progress->rows_estimated > 0 && rate > 0)
		forecast.seconds_left =
			(int64) Min((total - (double) progress->rows_read) / rate, PG_INT32_MAX);
	return forecast;
}

void
progress_report_chunk(const Progress *progress, const char *stream, bool is_last)
{
	Forecast forecast = progress_forecast(progress);
	int seconds = is_last ? 0 : (int) Max(forecast.seconds_left, 0);

	ereport(NOTICE, (errmsg("stream \"%s\": chunk %lld done, %lld rows (%d%%), %lld rows/s, "
							"%d:%02d:%02d left",
							stream, (long long) progress->chunks, (long long) progress->rows_read,
							is_last ? 100 : Max(forecast.percent, 0),
							(long long) forecast.rows_per_second, seconds / SECS_PER_HOUR,
							seconds % SECS_PER_HOUR / SECS_PER_MINUTE, seconds % SECS_PER_MINUTE)));
}
