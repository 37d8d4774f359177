/*
 * Taking the keys of a storage from a file in the format of ~/.aws/credentials.
 */
#include "postgres.h"

#include "storage/fd.h"

#include "common/error.h"
#include "common/names.h"
#include "io/s3/storage.h"

#define LARGEST_FILE_BYTES (1024 * 1024)
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define PROFILE_PREFIX "profile "

static char *
read_credentials(const char *path)
{
	FILE *file = AllocateFile(path, PG_BINARY_R);
	char *text = palloc(LARGEST_FILE_BYTES + 1);
	size_t length = file ? fread(text, 1, LARGEST_FILE_BYTES + 1, file) : 0;

	if (file == NULL || ferror(file))
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not read credentials_file \"%s\": %m", path),
						errhint("The user that PostgreSQL runs as must be able to read it.")));
	(void) FreeFile(file);
	if (length > LARGEST_FILE_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("credentials_file \"%s\" is too large", path),
						errhint("The limit is 1 MB.")));
	text[length] = '\0';
	return text;
}

/* No key has a space, a quote or the start of a comment in it. */
static char *
bare_value(const char *text)
{
	text += strspn(text, " \t\"'");
	return pnstrdup(text, strcspn(text, " \t\"'#;"));
}

static bool
opens_profile(const char *line, const char *profile)
{
	const char *name = trim_spaces(pnstrdup(line + 1, strcspn(line + 1, "]")));

	if (strncmp(name, PROFILE_PREFIX, strlen(PROFILE_PREFIX)) == 0)
		name = trim_spaces(name + strlen(PROFILE_PREFIX));
	return strcmp(name, profile) == 0;
}

static void
take_setting(Storage *storage, const char *line)
{
	size_t length = strcspn(line, "=:");
	const char *name = trim_spaces(pnstrdup(line, length));
	char *value = line[length] != '\0' ? bare_value(line + length + 1) : "";

	if (value[0] == '\0')
		return;
	if (pg_strcasecmp(name, "aws_access_key_id") == 0)
		storage->access_key_id = value;
	else if (pg_strcasecmp(name, "aws_secret_access_key") == 0)
		storage->secret_access_key = value;
	else if (pg_strcasecmp(name, "aws_session_token") == 0)
		storage->session_token = value;
}

void
storage_refresh_keys(Storage *storage)
{
	const char *profile = storage->profile ? storage->profile : "default";
	bool is_in_profile = storage->profile == NULL;
	char *state = NULL;
	char *text;

	if (storage->credentials_file == NULL)
		return;
	text = read_credentials(storage->credentials_file);
	storage->access_key_id = storage->secret_access_key = storage->session_token = NULL;
	for (char *line = strtok_r(text + strspn(text, BYTE_ORDER_MARK), "\r\n", &state); line != NULL;
		 line = strtok_r(NULL, "\r\n", &state))
	{
		line += strspn(line, " \t");
		if (line[0] == '[')
			is_in_profile = opens_profile(line, profile);
		else if (is_in_profile)
			take_setting(storage, line);
	}
	pfree(text);

	/* It may just be being written. */
	if (storage->access_key_id == NULL || storage->secret_access_key == NULL)
		ereport_domain(
			ERROR, ERROR_TRANSIENT,
			(errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			 errmsg("credentials_file \"%s\" has no keys for profile \"%s\"",
					storage->credentials_file, profile),
			 errhint(
				 "It must be in UTF-8, with the lines aws_access_key_id = ... and aws_secret_access_key = ... under [%s].",
				 profile)));
}
