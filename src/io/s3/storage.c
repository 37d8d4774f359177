/*
 * Storages: S3 services as foreign servers, with their keys in user mappings.
 */
#include "postgres.h"

#include <arpa/inet.h>

#include "common/string.h"
#include "fmgr.h"

#include "common/pattern.h"
#include "io/libpq/conninfo.h"
#include "io/libpq/service.h"
#include "io/s3/storage.h"

#define DEFAULT_REGION "us-east-1"
#define KMS_ENCRYPTION "aws:kms"
#define HTTP_PORT 80
#define HTTPS_PORT 443
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

PG_FUNCTION_INFO_V1(incsync_storage_validator);

static const char *const option_names[] = {"endpoint",
										   "region",
										   "bucket",
										   "url_style",
										   "ca_file",
										   "access_key_id",
										   "secret_access_key",
										   "session_token",
										   "credentials_file",
										   "profile",
										   "server_side_encryption",
										   "kms_key_id",
										   NULL};

static bool
is_credential(const char *name)
{
	return strcmp(name, "access_key_id") == 0 || strcmp(name, "secret_access_key") == 0 ||
		   strcmp(name, "session_token") == 0;
}

static void
parse_endpoint(Storage *storage, const char *endpoint)
{
	const char *host = strstr(endpoint, "://") ? strstr(endpoint, "://") + strlen("://") : endpoint;
	size_t length = host[0] == '[' ? strspn(host + 1, "0123456789abcdefABCDEF:.") + 2
								   : strspn(host, NAME_CHARACTERS);
	bool has_host = length > 0 && (host[0] != '[' || host[length - 1] == ']');
	char *rest = unconstify(char *, has_host ? host + length : host);
	long port = *rest == ':' ? strtol(rest + 1, &rest, 10) : 0;

	storage->uses_tls =
		host == endpoint || pg_strncasecmp(endpoint, "https://", host - endpoint) == 0;
	if (!has_host || rest[strspn(rest, "/")] != '\0' || port < 0 || port > PG_UINT16_MAX ||
		(!storage->uses_tls && pg_strncasecmp(endpoint, "http://", host - endpoint) != 0))
		report_invalid_option(
			&storage_kind, "endpoint",
			"Give https://host or https://host:port, without a user or a path. With http, anyone on the way can read the data.");
	storage->host = pnstrdup(host, length);
	storage->port = (int) port;
}

static bool
means_bucket_in_host(const char *style)
{
	if (pg_strcasecmp(style, "path") == 0)
		return false;
	if (pg_strcasecmp(style, "vhost") != 0 &&
		pg_strncasecmp(style, "virtual", strlen("virtual")) != 0)
		report_invalid_option(&storage_kind, "url_style", "Give path or vhost.");
	return true;
}

static const char *
encryption_as_typed(const char *typed)
{
	static const char *const names[] = {"AES256", KMS_ENCRYPTION, KMS_ENCRYPTION ":dsse"};

	for (int i = 0; i < lengthof(names); i++)
		if (pg_strcasecmp(typed, names[i]) == 0)
			return names[i];
	report_invalid_option(&storage_kind, "server_side_encryption",
						  "Give AES256, aws:kms or aws:kms:dsse.");
	return NULL;
}

static void
check_value(const char *name, const char *value)
{
	if (strcmp(name, "endpoint") == 0)
		parse_endpoint(&(Storage){0}, value);
	else if (strcmp(name, "url_style") == 0)
		(void) means_bucket_in_host(value);
	else if (strcmp(name, "bucket") == 0 && !is_bucket_name(value))
		report_invalid_option(&storage_kind, name,
							  "Give the bucket's name alone, without s3:// or a path.");
	else if (strcmp(name, "region") == 0 &&
			 (value[strspn(value, NAME_CHARACTERS)] != '\0' || strlen(value) >= NAMEDATALEN))
		report_invalid_option(&storage_kind, name, "Give a name such as " DEFAULT_REGION ".");
	else if (strcmp(name, "server_side_encryption") == 0)
		(void) encryption_as_typed(value);
	else if (strcmp(name, "credentials_file") == 0 && !is_absolute_path(value))
		report_invalid_option(&storage_kind, name, "Give an absolute path.");
}

const ServerKind storage_kind = {
	"storage",	   STORAGE_WRAPPER, "{\"access_key_id\": \"...\", \"secret_access_key\": \"...\"}",
	is_credential, option_names,	check_value};

Datum
incsync_storage_validator(PG_FUNCTION_ARGS)
{
	service_check_options(&storage_kind, PG_GETARG_DATUM(0), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}

const char *
storage_bucket(const ForeignServer *server)
{
	return find_option_value(server->options, "bucket");
}

static void
load_endpoint(Storage *storage, const List *options)
{
	const char *endpoint = find_option_value(options, "endpoint");
	const char *region = find_option_value(options, "region");

	storage->region = region ? region : DEFAULT_REGION;
	parse_endpoint(storage, endpoint ? endpoint : psprintf("s3.%s.amazonaws.com", storage->region));
}

/* With the current user's keys. */
Storage *
storage_load(const char *name)
{
	const ForeignServer *server = server_get(&storage_kind, name);
	List *options = server_connection_options(&storage_kind, server);
	const char *endpoint = find_option_value(options, "endpoint");
	const char *style = find_option_value(options, "url_style");
	const char *encryption = find_option_value(options, "server_side_encryption");
	Storage *storage = palloc(sizeof(Storage));

	*storage =
		(Storage){server->servername,
				  .bucket = storage_bucket(server),
				  .has_bucket_in_host = style ? means_bucket_in_host(style) : endpoint == NULL,
				  .ca_file = find_option_value(options, "ca_file"),
				  .access_key_id = find_option_value(options, "access_key_id"),
				  .secret_access_key = find_option_value(options, "secret_access_key"),
				  .session_token = find_option_value(options, "session_token"),
				  .kms_key_id = find_option_value(options, "kms_key_id")};
	storage->encryption = encryption			? encryption_as_typed(encryption)
						  : storage->kms_key_id ? KMS_ENCRYPTION
												: NULL;
	load_endpoint(storage, options);
	if (storage->access_key_id == NULL)
	{
		storage->credentials_file = find_option_value(options, "credentials_file");
		storage->profile = find_option_value(options, "profile");
	}
	if (storage->credentials_file == NULL &&
		(storage->access_key_id == NULL || storage->secret_access_key == NULL))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			 errmsg("storage \"%s\" needs an access_key_id and a secret_access_key", storage->name),
			 errdetail("incsync uses no credentials from the environment or from the machine."),
			 errhint(
				 "Give them as options of incsync_create_storage or incsync_alter_storage, or as a superuser a credentials_file.")));
	return storage;
}

static char *
canonical_host(const char *typed)
{
	char *host = folded_name(typed);
	size_t length = strlen(host);
	char printed[INET6_ADDRSTRLEN];
	struct in6_addr address;

	if (host[0] == '[' && inet_pton(AF_INET6, pnstrdup(host + 1, length - 2), &address) == 1 &&
		inet_ntop(AF_INET6, &address, printed, sizeof(printed)) != NULL)
		return psprintf("[%s]", printed);
	return host[length - 1] == '.' ? pnstrdup(host, length - 1) : host;
}

/* A bucket's name means the same in all regions of a partition.  NULL if the host is not AWS's S3.
 */
static char *
aws_partition(const char *host)
{
	char *labels = psprintf(".%s", host);

	if (strstr(labels, ".s3.") == NULL && strstr(labels, ".s3-") == NULL)
		return NULL;
	if (pg_str_endswith(host, ".amazonaws.com.cn"))
		return "aws-cn";
	if (!pg_str_endswith(host, ".amazonaws.com"))
		return NULL;
	return strstr(host, "us-gov-") ? "aws-us-gov" : "aws";
}

/*
 * A text that is the same for storages that have the same buckets, as far as their endpoints tell.
 * It takes no privilege.  NULL if there is no such storage.
 */
char *
storage_service(const char *name)
{
	const ForeignServer *server = GetForeignServerByName(name, true);
	Storage storage = {0};
	char *host;

	if (server == NULL || server->fdwid != get_foreign_data_wrapper_oid(STORAGE_WRAPPER, false))
		return NULL;
	load_endpoint(&storage, server->options);
	host = canonical_host(storage.host);
	if (aws_partition(host) != NULL)
		return aws_partition(host);

	/* The default ports of both schemes lead to one service. */
	return psprintf("%s:%d", host,
					storage.port == (storage.uses_tls ? HTTPS_PORT : HTTP_PORT) ? 0 : storage.port);
}

/* The one that the current user may use for it. */
char *
storage_for_bucket(const char *bucket)
{
	List *names = NIL;

	foreach_ptr (const ForeignServer, server, servers_usable(&storage_kind))
		if (storage_bucket(server) == NULL || strcmp(storage_bucket(server), bucket) == 0)
			names = lappend(names, server->servername);
	if (list_length(names) != 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a destination in bucket \"%s\" needs option storage", bucket),
						names ? errhint("Name one of: %s.", join_strings(names, ", "))
							  : errhint("Create one with incsync_create_storage.")));
	return linitial(names);
}
