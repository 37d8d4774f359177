/*
 * A temporary file that holds finished files until they are published.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/wait_event.h"

#include "io/store/spool.h"

#define SPOOL_BUFFER_BYTES ((size_t) 256 * 1024)

struct Spool
{
	File file; /* 0 until the buffer is first written out */
	int64 written;
	StringInfoData buffer;
	MemoryContextCallback on_reset;
};

static void
close_spool(void *argument)
{
	const Spool *spool = argument;

	if (spool->file > 0)
		FileClose(spool->file);
}

/* It lasts as long as the current memory context, also through commits. */
Spool *
spool_create(void)
{
	Spool *spool = palloc0(sizeof(Spool));

	initStringInfo(&spool->buffer);
	spool->on_reset = (MemoryContextCallback){close_spool, spool};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &spool->on_reset);
	return spool;
}

static void
write_out(Spool *spool, const char *data, size_t length)
{
	if (spool->file == 0)
		spool->file = OpenTemporaryFile(true);
	errno = 0;
	if (FileWrite(spool->file, unconstify(char *, data), (int) length, spool->written,
				  WAIT_EVENT_BUFFILE_WRITE) != (int) length)
	{
		errno = errno ? errno : ENOSPC;
		ereport(ERROR,
				(errcode_for_file_access(),
				 errmsg("could not write to temporary file \"%s\": %m", FilePathName(spool->file)),
				 errhint("A run needs room there for the files of one chunk or partition.")));
	}
	spool->written += (int64) length;
}

static void
empty_buffer(Spool *spool)
{
	if (spool->buffer.len > 0)
		write_out(spool, spool->buffer.data, spool->buffer.len);
	resetStringInfo(&spool->buffer);
}

void
spool_write(Spool *spool, const char *data, size_t length)
{
	if (spool->buffer.len + length > SPOOL_BUFFER_BYTES)
		empty_buffer(spool);
	if (length > SPOOL_BUFFER_BYTES)
		write_out(spool, data, length);
	else
		appendBinaryStringInfo(&spool->buffer, data, (int) length);
}

int64
spool_size(const Spool *spool)
{
	return spool->written + spool->buffer.len;
}

void
spool_read(const SpooledFile *file, int64 offset, char *data, size_t length)
{
	Spool *spool = file->spool;

	if (spool->file == 0)
	{
		memcpy(data, spool->buffer.data + file->offset + offset, length);
		return;
	}
	empty_buffer(spool);
	errno = EIO;
	if (FileRead(spool->file, data, (int) length, file->offset + offset, WAIT_EVENT_BUFFILE_READ) !=
		(int) length)
		ereport(ERROR,
				(errcode_for_file_access(),
				 errmsg("could not read temporary file \"%s\": %m", FilePathName(spool->file))));
}

/* All that the other has. */
void
spool_append(Spool *spool, Spool *from)
{
	SpooledFile all = {from, 0, spool_size(from)};
	char *buffer = palloc(SPOOL_BUFFER_BYTES);

	for (int64 done = 0; done < all.bytes; done += SPOOL_BUFFER_BYTES)
	{
		size_t length = Min(all.bytes - done, SPOOL_BUFFER_BYTES);

		CHECK_FOR_INTERRUPTS();
		spool_read(&all, done, buffer, length);
		spool_write(spool, buffer, length);
	}
	pfree(buffer);
}

/* It raises no error. */
void
spool_truncate(Spool *spool, int64 size)
{
	Assert(size <= spool_size(spool));
	spool->buffer.len = (int) Max(size - spool->written, 0);
	spool->written = Min(spool->written, size);
}

SpooledFile
spool_as_file(Spool *spool)
{
	return (SpooledFile){spool, 0, spool_size(spool)};
}

SpooledFile
spool_bytes(Bytes content)
{
	Spool *spool = spool_create();

	spool_write(spool, content.data, content.length);
	return spool_as_file(spool);
}
