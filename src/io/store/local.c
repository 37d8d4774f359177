/*
 * Files on the server's own disks.
 */
#include "postgres.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "catalog/pg_authid.h"
#include "common/string.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/acl.h"

#include "common/role.h"
#include "io/store/store.h"

/* As COPY makes them, so that other programs can read them. */
#define FILE_MODE 0644
#define FOLDER_MODE 0755
#define COPY_BYTES ((int64) 256 * 1024)

static void report_failure(const char *action, const char *path) __attribute__((noreturn));

static void
report_failure(const char *action, const char *path)
{
	ereport(
		ERROR,
		(errcode_for_file_access(), errmsg("could not %s \"%s\": %m", action, path),
		 errhint(
			 "The path is on the database server, and is written by the user that PostgreSQL runs as.")));
}

static char *
path_of(const Store *store, const char *folder, const char *name)
{
	return psprintf("%s%s%s", store->location->root, folder, name);
}

/* No reader takes it for data. */
static char *
unfinished_path_of(const Store *store, const char *folder, const char *name)
{
	return psprintf("%s%s.%s.tmp", store->location->root, folder, name);
}

static char *
parent_of(const char *path)
{
	char *parent = pstrdup(path);

	get_parent_directory(parent);
	return parent;
}

/* Its visible files, or else its visible folders.  A link counts as a file. */
static List *
read_folder(const char *path, const char *prefix, bool wants_folders)
{
	DIR *folder = AllocateDir(path);
	const struct dirent *entry;
	List *found = NIL;

	if (folder == NULL && errno == ENOENT)
		return NIL;
	if (folder == NULL)
		report_failure("open folder", path);
	while ((entry = ReadDir(folder, path)) != NULL)
	{
		struct stat status;
		ListedFile *file;

		CHECK_FOR_INTERRUPTS();
		if ((is_hidden_name(entry->d_name) && !is_hidden_name(prefix)) ||
			strncmp(entry->d_name, prefix, strlen(prefix)) != 0 ||
			fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
			(S_ISDIR(status.st_mode) != 0) != wants_folders)
			continue;
		file = palloc(sizeof(ListedFile));
		*file = (ListedFile){pstrdup(entry->d_name), status.st_size};
		found = lappend(found, file);
	}
	FreeDir(folder);
	return found;
}

static List *
local_list(Store *store, const char *folder, const char *prefix)
{
	return read_folder(path_of(store, folder, ""), prefix, false);
}

static List *
add_files_below(Store *store, const char *folder, List *found, int most)
{
	check_stack_depth();
	foreach_ptr (ListedFile, file, local_list(store, folder, ""))
	{
		file->name = psprintf("%s%s", folder, file->name);
		found = lappend(found, file);
	}
	foreach_ptr (const ListedFile, file, read_folder(path_of(store, folder, ""), "", true))
		if (list_length(found) < most && strcmp(file->name, "lost+found") != 0)
			found = add_files_below(store, psprintf("%s%s/", folder, file->name), found, most);
	return found;
}

static List *
local_list_tree(Store *store, int most)
{
	return add_files_below(store, "", NIL, most);
}

/* PostgreSQL's own function would take the server down if this fails. */
static void
sync_folder(const char *path)
{
	int descriptor = OpenTransientFile(path, O_RDONLY);

	if (descriptor < 0 || (pg_fsync(descriptor) != 0 && errno != EINVAL && errno != EBADF))
		report_failure("sync folder", path);
	(void) CloseTransientFile(descriptor);
}

static void
make_folder(const char *path)
{
	if (access(path, F_OK) == 0)
		return;
	if (errno == ENOENT)
		make_folder(parent_of(path));
	if (mkdir(path, FOLDER_MODE) == 0)
		(void) chmod(path, FOLDER_MODE);
	else if (errno != EEXIST)
		report_failure("create folder", path);
	sync_folder(parent_of(path));
}

static void
unlink_if_exists(const char *path)
{
	if (unlink(path) != 0 && errno != ENOENT)
		report_failure("remove file", path);
}

static void
copy_out(const SpooledFile *file, int descriptor, const char *path)
{
	char *buffer = palloc(Min(file->bytes, COPY_BYTES));

	for (int64 done = 0; done < file->bytes; done += COPY_BYTES)
	{
		int64 length = Min(file->bytes - done, COPY_BYTES);

		CHECK_FOR_INTERRUPTS();
		spool_read(file, done, buffer, length);
		errno = ENOSPC;
		if (write(descriptor, buffer, length) != length)
			report_failure("write file", path);
	}
	pfree(buffer);
}

static void
write_new_file(const char *path, const SpooledFile *file)
{
	int descriptor =
		OpenTransientFilePerm(path, O_WRONLY | O_CREAT | O_EXCL | PG_BINARY, FILE_MODE);

	if (descriptor < 0)
		report_failure("create file", path);
	(void) fchmod(descriptor, FILE_MODE);
	copy_out(file, descriptor, path);
	if (pg_fsync(descriptor) != 0 || CloseTransientFile(descriptor) != 0)
		report_failure("write file", path);
}

/* Unlike rename, link fails if the name is taken. */
static bool
move_into_place(const char *unfinished, const char *path, bool may_replace)
{
	bool is_moved = (may_replace ? rename(unfinished, path) : link(unfinished, path)) == 0;

	if (!is_moved && (may_replace || errno != EEXIST))
		report_failure("rename file", unfinished);
	if (!may_replace)
		unlink_if_exists(unfinished);
	return is_moved;
}

static bool
put_file(const char *unfinished, const char *path, const SpooledFile *file, bool may_replace)
{
	volatile bool is_put = false;

	make_folder(parent_of(unfinished));
	unlink_if_exists(unfinished);
	PG_TRY();
	{
		write_new_file(unfinished, file);
		is_put = move_into_place(unfinished, path, may_replace);
	}
	PG_CATCH();
	{
		(void) unlink(unfinished);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return is_put;
}

static void
local_put(Store *store, const char *folder, const char *name, const SpooledFile *file)
{
	(void) put_file(unfinished_path_of(store, folder, name), path_of(store, folder, name), file,
					true);
}

static bool
local_put_new(Store *store, const char *folder, const char *name, Bytes content)
{
	SpooledFile file = spool_bytes(content);

	return put_file(
		unfinished_path_of(store, folder, psprintf("%s.%s", name, random_hex(sizeof(uint64)))),
		path_of(store, folder, name), &file, false);
}

static bool
local_get(Store *store, const char *folder, const char *name, Spool *spool)
{
	char *path = path_of(store, folder, name);
	int descriptor = OpenTransientFile(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
	char *buffer;
	ssize_t length;

	if (descriptor < 0 && errno == ENOENT)
		return false;
	if (descriptor < 0)
		report_failure("open file", path);
	buffer = palloc(COPY_BYTES);
	while ((length = read(descriptor, buffer, COPY_BYTES)) != 0)
	{
		if (length < 0)
			report_failure("read file", path);
		spool_write(spool, buffer, length);
		CHECK_FOR_INTERRUPTS();
	}
	pfree(buffer);
	(void) CloseTransientFile(descriptor);
	return true;
}

static void
local_discard_unfinished(Store *store, const char *folder, const char *name)
{
	foreach_ptr (const ListedFile, file,
				 read_folder(path_of(store, folder, ""), psprintf(".%s", name), false))
		if (pg_str_endswith(file->name, ".tmp"))
			unlink_if_exists(path_of(store, folder, file->name));
}

static void
local_remove(Store *store, const char *folder, const char *name)
{
	unlink_if_exists(path_of(store, folder, name));
}

static void
local_settle(Store *store, const char *folder)
{
	char *path = parent_of(path_of(store, folder, "."));

	while (strlen(path) > strlen(store->location->root) && (rmdir(path) == 0 || errno == ENOENT))
		path = parent_of(path);
	if (access(path, F_OK) == 0)
		sync_folder(path);
}

static char *
real_path_of(const char *path)
{
	char resolved[PATH_MAX];

	if (realpath(path, resolved) == NULL)
		report_failure("find folder", path);
	return pstrdup(resolved);
}

/* By the part of it that exists. */
static void
check_root(const char *root)
{
	char *path = pstrdup(root);

	while (access(path, F_OK) != 0 && errno == ENOENT)
		path = parent_of(path);
	if (path_is_prefix_of_path(real_path_of(DataDir), real_path_of(path)))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("folder \"%s\" is inside the data directory", root),
						errhint("Name a folder outside it.")));
	if (access(path, W_OK | X_OK) != 0)
		report_failure("write to folder", path);
}

Store *
local_store_open(const Location *location)
{
	Store *store = palloc(sizeof(Store));

	if (!has_privs_of_role(GetUserId(), ROLE_PG_WRITE_SERVER_FILES))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to write files on the server"),
						errhint("As a superuser, run: GRANT pg_write_server_files TO %s;",
								role_sql_name(GetUserId()))));
	check_root(location->root);
	*store = (Store){local_list,	local_list_tree, local_put,
					 local_put_new, local_get,		 local_discard_unfinished,
					 local_remove,	local_settle,	 location};
	return store;
}
