/* Users' bytes on their way out: nothing reaches a terminal that it would act on, quoted words read back,
 * and JSON stays JSON. Jansson is the judge of UTF-8. */
#include "fuzz/fuzz.h"

#include "cli/text.h"

struct capture {
    FILE *file;
    char *text;
    size_t length;
};

static FILE *begin_capture(struct capture *capture)
{
    capture->file = open_memstream(&capture->text, &capture->length);
    REQUIRE(capture->file);
    return capture->file;
}

static void end_capture(struct capture *capture)
{
    REQUIRE(fclose(capture->file) == 0 && strlen(capture->text) == capture->length);
}

static bool is_utf8(const char *bytes, size_t length)
{
    json_t *string = json_stringn(bytes, length);
    json_decref(string);
    return string != NULL;
}

static void require_harmless(const struct capture *shown)
{
    REQUIRE(is_utf8(shown->text, shown->length));
    for (const unsigned char *at = (unsigned char *)shown->text; *at; at++) {
        bool is_control = *at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0);
        /* U+2028 to U+202E break lines or turn text round, and so do U+2066 to U+2069. */
        bool moves_text = *at == 0xe2 && ((at[1] == 0x80 && at[2] >= 0xa8 && at[2] <= 0xae) ||
                                          (at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9));
        REQUIRE(!is_control && !moves_text);
    }
}

/* The byte that stands at *text, inside bash's $'...'. */
static char read_escaped(const char **text)
{
    static const char names[] = "ntr\\'", meanings[] = "\n\t\r\\'";
    if (*(*text)++ != '\\')
        return (*text)[-1];
    char name = *(*text)++;
    REQUIRE(name && (name == 'x' || strchr(names, name)));
    if (name != 'x')
        return meanings[strchr(names, name) - names];
    REQUIRE(strspn(*text, "0123456789abcdef") >= 2);
    *text += 2;
    return (char)strtol((char[]){(*text)[-2], (*text)[-1], '\0'}, NULL, 16);
}

static void check_visible(struct bytes input)
{
    struct capture shown;
    print_visibly(begin_capture(&shown), input.at, input.length);
    end_capture(&shown);
    require_harmless(&shown);
    /* A backslash stands for itself, so only text without one can be read back. */
    if (!memchr(input.at, '\\', input.length)) {
        const char *text = shown.text;
        for (size_t i = 0; i < input.length; i++)
            REQUIRE(*text && read_escaped(&text) == input.at[i]);
        REQUIRE(*text == '\0');
    }
    free(shown.text);
}

/* Reads a word as bash would, and returns what follows it. */
static const char *require_word(const char *text, const char *word)
{
    if (*text == '\'' || strncmp(text, "$'", 2) == 0) {
        bool has_escapes = *text == '$';
        for (text += 1 + has_escapes; *text != '\''; word++)
            REQUIRE(*text && *word && (has_escapes ? read_escaped(&text) : *text++) == *word);
        REQUIRE(*word == '\0');
        return text + 1;
    }
    REQUIRE(*word);
    for (; *word; word++, text++) {
        bool is_letter = (*word | 0x20) >= 'a' && (*word | 0x20) <= 'z';
        REQUIRE(*text == *word && (is_letter || *word & 0x80 || strchr("0123456789%+,-./:=@_", *word)));
    }
    return text;
}

static void check_words(struct bytes input)
{
    struct buffer words = {0};
    struct capture shown;
    buffer_add(&words, input.at, input.length);
    buffer_add_string(&words, "");
    print_words(begin_capture(&shown), bytes_of(words));
    end_capture(&shown);
    require_harmless(&shown);

    const char *text = shown.text;
    for (size_t at = 0; at < words.length; at += strlen(words.at + at) + 1) {
        REQUIRE(at == 0 || *text++ == ' ');
        text = require_word(text, words.at + at);
    }
    REQUIRE(*text == '\0');
    free(shown.text);
    buffer_free(&words);
}

/* Each whole character is kept, and each other byte becomes U+FFFD. */
static void require_repaired(struct bytes input, const json_t *string)
{
    struct buffer expected = {0};
    buffer_reserve(&expected, 1);
    for (size_t at = 0, length; at < input.length; at += length ? length : 1) {
        for (length = 1; length && !is_utf8(input.at + at, length);)
            length = length < 4 && at + length < input.length ? length + 1 : 0;
        buffer_add(&expected, length ? input.at + at : "\xef\xbf\xbd", length ? length : 3);
    }
    REQUIRE(json_is_string(string) && json_string_length(string) == expected.length);
    REQUIRE(memcmp(json_string_value(string), expected.at, expected.length) == 0);
    buffer_free(&expected);
}

static void check_json(struct bytes input)
{
    struct capture shown;
    print_json(begin_capture(&shown), json_pack("[o]", json_text(input.at, input.length)));
    end_capture(&shown);
    for (const unsigned char *at = (unsigned char *)shown.text; *at; at++)
        REQUIRE(*at >= ' ');
    json_t *read = json_loadb(shown.text, shown.length, JSON_ALLOW_NUL, NULL);
    require_repaired(input, json_array_get(read, 0));
    json_decref(read);
    free(shown.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {(const char *)data, size};
    check_visible(input);
    check_words(input);
    check_json(input);
    return 0;
}
