// Moving along the tokens.
#include "base/text.h"
#include "single/rules/translation.h"

#include <string.h>

static bool spells(const token *ahead, const char *text, size_t length)
{
    return ahead->kind != TOKEN_QUOTE && strlen(ahead->text) == length &&
           strncmp(ahead->text, text, length) == 0;
}

bool token_is(const token *ahead, const char *text)
{
    return spells(ahead, text, strlen(text));
}

bool accept_phrase(translation *self, const char *phrase)
{
    const token *ahead = self->next;
    for (const char *rest = phrase; *rest; ahead++) {
        const size_t length = strcspn(rest, " ");
        if (!spells(ahead, rest, length)) {
            return false;
        }
        rest += length + (rest[length] == ' ');
    }
    self->next = ahead;
    return true;
}

static void describe_at(int line, const char *wanted, const token *found)
{
    if (found->kind == TOKEN_END) {
        set_error_message("line %d: expected %s, but the text ends", line, wanted);
    } else {
        set_error_message("line %d: expected %s, but found `%s`", line, wanted, found->text);
    }
}

void describe_unexpected(const translation *self, const char *wanted)
{
    describe_at(self->next->line, wanted, self->next);
}

instep_status expect_mark(translation *self, const char *mark)
{
    if (accept_phrase(self, mark)) {
        return INSTEP_OK;
    }
    char wanted[8];
    FORMAT_TEXT(wanted, "`%s`", mark);
    // A mark is missed where the last token ends, and not on the line that comes next.
    describe_at(self->next[-1].line, wanted, self->next);
    return INSTEP_ERROR_ARGUMENT;
}
