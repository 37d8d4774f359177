/*
 * Finding a type that holds the values of two others.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "source/widen.h"

#define NO_TYPMOD (-1)

typedef struct Digits
{
	int whole;
	int fractional; /* negative in a type that rounds to tens */
} Digits;

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static bool
is_number(Oid type)
{
	return type_is_integer(type) || is_float(type) || type == NUMERICOID;
}

static bool
has_fixed_digits(LocalType number)
{
	return type_is_integer(number.type) ||
		   (number.type == NUMERICOID && number.typmod != NO_TYPMOD);
}

/* A numeric's typmod has the precision in its upper half, and the scale in 11 signed bits. */
static Digits
digits_of(LocalType number)
{
	int bits = number.typmod - VARHDRSZ;
	int scale = ((bits & 0x7FF) ^ 0x400) - 0x400;

	if (type_is_integer(number.type))
		return (Digits){number.type == INT2OID ? 5 : number.type == INT4OID ? 10 : 19, 0};
	return (Digits){(bits >> 16) - scale, scale};
}

static LocalType
number_holding_both(LocalType a, LocalType b)
{
	int scale;
	int precision;

	if ((type_is_integer(a.type) && type_is_integer(b.type)) ||
		(is_float(a.type) && is_float(b.type)))
		return get_typlen(a.type) >= get_typlen(b.type) ? a : b;
	if (!has_fixed_digits(a) || !has_fixed_digits(b))
		return (LocalType){NUMERICOID, NO_TYPMOD};

	scale = Max(digits_of(a).fractional, digits_of(b).fractional);
	precision = Max(digits_of(a).whole, digits_of(b).whole) + scale;
	return (LocalType){NUMERICOID, precision > NUMERIC_MAX_PRECISION
									   ? NO_TYPMOD
									   : (precision << 16 | (scale & 0x7FF)) + VARHDRSZ};
}

/* In these, a larger typmod allows all that a smaller one does. */
static bool
typmod_is_a_limit(Oid type)
{
	return type == VARCHAROID || type == BPCHAROID || type == VARBITOID || type == TIMEOID ||
		   type == TIMETZOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static int
time_rank(Oid type)
{
	return type == DATEOID ? 1 : type == TIMESTAMPOID ? 2 : type == TIMESTAMPTZOID ? 3 : 0;
}

static LocalType
scalar_holding_both(LocalType stored, LocalType incoming)
{
	if (stored.type == TEXTOID || (stored.type == VARCHAROID && stored.typmod == NO_TYPMOD))
		return stored;
	if (is_number(stored.type) && is_number(incoming.type))
		return number_holding_both(stored, incoming);

	if (stored.type == incoming.type && stored.typmod == incoming.typmod)
		return stored;
	if (stored.type == incoming.type && typmod_is_a_limit(stored.type) &&
		Min(stored.typmod, incoming.typmod) != NO_TYPMOD)
		return (LocalType){stored.type, Max(stored.typmod, incoming.typmod)};
	if (stored.type == incoming.type)
		return (LocalType){stored.type == BITOID ? VARBITOID : stored.type, NO_TYPMOD};

	if (time_rank(stored.type) > 0 && time_rank(incoming.type) > time_rank(stored.type))
		return (LocalType){incoming.type, NO_TYPMOD};
	if (TypeCategory(stored.type) == TYPCATEGORY_STRING ||
		TypeCategory(incoming.type) == TYPCATEGORY_STRING)
		return (LocalType){TEXTOID, NO_TYPMOD};
	return stored;
}

/*
 * stored itself if it does already, or if there is no such type.  A domain is someone's
 * choice, and stays.
 */
LocalType
type_holding_both(LocalType stored, LocalType incoming)
{
	LocalType element;

	incoming.type = getBaseTypeAndTypmod(incoming.type, &incoming.typmod);
	if (get_typtype(stored.type) == TYPTYPE_DOMAIN)
		return stored;
	if (!type_is_array(stored.type) || !type_is_array(incoming.type))
		return scalar_holding_both(stored, incoming);

	element = scalar_holding_both((LocalType){get_element_type(stored.type), stored.typmod},
								  (LocalType){get_element_type(incoming.type), incoming.typmod});
	return (LocalType){get_array_type(element.type), element.typmod};
}
