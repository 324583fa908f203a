/*
 * encoding.c
 *	  Between a database's encoding and the segment's, which is UTF-8.
 *
 * One segment serves all databases, so a character that has no equivalent
 * must never be an error.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "extension.h"

/*
 * Converting needs room for four times the text.  A longer statement is passed
 * on whole as it is, since its end is stored too, and can only be told from a
 * literal by reading all that comes before.
 */
#define MAX_CONVERTED (1024 * 1024)

/* Returns NULL if the text is best left as it is. */
static StringInfo
convert(const char *text, int length, int from, int to)
{
	StringInfo	result;
	Oid			conversion;
	int			at = 0;

	if (from == to || GetDatabaseEncoding() == PG_SQL_ASCII || !IsTransactionState())
		return NULL;
	while (at < length && !IS_HIGHBIT_SET(text[at]))
		at++;
	if (at == length)
		return NULL;

	conversion = FindDefaultConversionProc(from, to);
	result = makeStringInfo();
	enlargeStringInfo(result, length * MAX_CONVERSION_GROWTH);
	for (at = 0; at < length;)
	{
		if (OidIsValid(conversion))
		{
			at += pg_do_encoding_conversion_buf(conversion, from, to, (unsigned char *) text + at, length - at,
												(unsigned char *) result->data + result->len,
												result->maxlen - result->len, true);
			result->len += strlen(result->data + result->len);
		}
		if (at < length)
		{
			appendStringInfoChar(result, IS_HIGHBIT_SET(text[at]) ? '?' : text[at]);
			at += pg_encoding_mblen(from, text + at);
		}
	}
	return result;
}

const char *
ws_to_utf8(const char *text, int *length)
{
	StringInfo	converted = *length <= MAX_CONVERTED ? convert(text, *length, GetDatabaseEncoding(), PG_UTF8) : NULL;

	if (converted == NULL)
		return text;
	*length = converted->len;
	return converted->data;
}

text *
ws_from_utf8(const char *utf8, int length)
{
	StringInfo	converted = convert(utf8, length, PG_UTF8, GetDatabaseEncoding());

	return converted != NULL ? cstring_to_text(converted->data) : cstring_to_text_with_len(utf8, length);
}
