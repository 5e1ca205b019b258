#include "map/results.h"

#include "cli/report.h"
#include "map/halt.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <resolv.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* How every line that map writes begins. */
#define RECORD_START "{\"id\": "

struct results {
    const struct map_options *options;
    json_t *command, *handler;
    const char *path;
    int fd;
    bool is_own_file; /* a regular file, and not also stdout or stderr */
    bool has_failed;
    struct buffer waiting;
    void *earlier_oks; /* a tsearch tree */
};

struct earlier_ok {
    struct bytes input;
    uint64_t count;
};

static int compare_inputs(const void *left, const void *right)
{
    struct bytes a = ((const struct earlier_ok *)left)->input, b = ((const struct earlier_ok *)right)->input;
    return a.length != b.length ? (a.length > b.length) - (a.length < b.length)
           : a.length           ? memcmp(a.at, b.at, a.length)
                                : 0;
}

static void note_earlier_ok(struct results *results, struct bytes input)
{
    struct earlier_ok *fresh = must(malloc(sizeof *fresh + input.length));
    *fresh = (struct earlier_ok){{(char *)(fresh + 1), input.length}, 0};
    if (input.length)
        memcpy(fresh + 1, input.at, input.length);
    struct earlier_ok *kept =
        *(struct earlier_ok **)must(tsearch(fresh, &results->earlier_oks, compare_inputs));
    kept->count++;
    if (kept != fresh)
        free(fresh);
} /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */

enum { HASH_TEXT_BYTES = 17, BLOCK_NAME_BYTES = 80 };

/* FNV-1a, of 64 bits. It is to notice a changed input, and is no defence against a forged one. */
static const char *hash_text(struct bytes block, char text[HASH_TEXT_BYTES])
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < block.length; i++)
        hash = (hash ^ (unsigned char)block.at[i]) * 0x100000001b3U;
    snprintf(text, HASH_TEXT_BYTES, "%016" PRIx64, hash);
    return text;
}

/* What stands for a block among the earlier oks. Valid until the next call. */
static struct bytes block_name(uint64_t offset, uint64_t length, const char *hash)
{
    static char name[BLOCK_NAME_BYTES];
    snprintf(name, sizeof name, "%" PRIu64 " %" PRIu64 " %.20s", offset, length, hash);
    return (struct bytes){name, strlen(name)};
}

bool take_earlier_ok(struct results *results, const struct item *item)
{
    char hash[HASH_TEXT_BYTES];
    struct bytes input = item->text;
    if (results->options->block_bytes && results->earlier_oks)
        input = block_name(item->offset, input.length, hash_text(input, hash));
    struct earlier_ok **found =
        tfind(&(struct earlier_ok){.input = input}, &results->earlier_oks, compare_inputs);
    if (!found || (*found)->count == 0)
        return false;
    (*found)->count--;
    return true;
}

static bool decode_base64(const char *text, struct buffer *bytes)
{
    size_t room = strlen(text) + 1;
    int length = b64_pton(text, (unsigned char *)buffer_reserve(bytes, room), room);
    bytes->length += (size_t)MAX(length, 0);
    return length >= 0;
}

static json_t *json_base64(struct bytes bytes)
{
    size_t room = 4 * howmany(bytes.length, 3) + 1;
    char *text = must(malloc(room));
    b64_ntop((const unsigned char *)bytes.at, bytes.length, text, room);
    json_t *string = json_string(text);
    free(text);
    return string;
}

enum line_kind { LINE_VALID, LINE_CUT, LINE_FOREIGN };

/* As a user would type it. It lasts until exit. */
static const char *describe_command(json_t *command, json_t *handler)
{
    struct buffer words = {0};
    char *text = NULL;
    size_t length, i;
    json_t *word;
    if (json_is_string(handler)) {
        buffer_add_string(&words, "--handler");
        buffer_add_string(&words, json_string_value(handler));
    }
    json_array_foreach (command, i, word)
        buffer_add_string(&words, json_is_string(word) ? json_string_value(word) : "");
    FILE *out = must(open_memstream(&text, &length));
    print_words(out, bytes_of(words));
    fclose(out);
    buffer_free(&words);
    return text;
}

static void require_same_command(const struct results *results, json_t *record)
{
    json_t *command = json_object_get(record, "command"), *handler = json_object_get(record, "handler");
    if (!json_is_array(command) || results->options->forces ||
        (json_equal(command, results->command) &&
         (results->handler ? json_equal(handler, results->handler) : !handler)))
        return;
    complain("%s holds the results of another command", results->path);
    fprintf(stderr, "       it was: %s\n       now:    %s\n", describe_command(command, handler),
            describe_command(results->command, results->handler));
    suggest("to skip what was ok all the same, add --force; to run everything, leave out --resume");
    die(STATUS_MISUSE, "nothing has been run");
}

static enum line_kind read_record(struct results *results, json_t *record)
{
    const char *state, *encoded = NULL, *hash;
    json_int_t offset, length;
    struct bytes input;
    struct buffer decoded = {0};
    bool is_block = json_unpack(record, "{ss sI sI ss}", "state", &state, "offset", &offset, "length", &length,
                                "hash", &hash) == 0;
    bool is_valid = is_block || (json_unpack(record, "{ss ss% s?s}", "state", &state, "input", &input.at,
                                             &input.length, "input_base64", &encoded) == 0 &&
                                 (!encoded || decode_base64(encoded, &decoded)));
    if (is_valid)
        require_same_command(results, record);
    if (is_valid && strcmp(state, state_name(TP_OK)) == 0 && is_block == (results->options->block_bytes != 0))
        note_earlier_ok(results, is_block  ? block_name((uint64_t)offset, (uint64_t)length, hash)
                                 : encoded ? bytes_of(decoded)
                                           : input);
    buffer_free(&decoded);
    json_decref(record);
    return is_valid ? LINE_VALID : LINE_FOREIGN;
}

/* Whether a line that is no JSON is the beginning of a record and nothing else, so that dropping it loses
 * nothing. A power cut can leave NULs in place of the rest. */
static bool is_cut_record(const char *line, size_t length, const json_error_t *error)
{
    const size_t longest_character = 4;
    size_t kept = strcspn(line, "\r\n");
    for (size_t i = kept; i < length; i++)
        if (line[i] && line[i] != '\r' && line[i] != '\n')
            return false;
    return memcmp(line, RECORD_START, MIN(kept, strlen(RECORD_START))) == 0 &&
           (size_t)error->position + longest_character >= kept;
}

/* The line ends in a NUL. An editor may have added a byte-order mark or blank lines. */
static enum line_kind read_line(struct results *results, const char *line, size_t length)
{
    json_error_t error;
    size_t margin = strspn(line, "\xef\xbb\xbf \t\r\n");
    if (margin == length)
        return LINE_VALID;
    json_t *record = json_loadb(line + margin, length - margin, JSON_ALLOW_NUL, &error);
    if (record)
        return read_record(results, record);
    return is_cut_record(line + margin, length - margin, &error) ? LINE_CUT : LINE_FOREIGN;
}

/* If the file is open for writing, it is left ready for the next line. A record cut short only means that its input runs again. */
static void read_earlier_results(struct results *results)
{
    FILE *file = fopen(results->path, "re");
    char *line = NULL;
    size_t room = 0;
    off_t valid_bytes = 0, bytes = 0;
    bool lacks_newline = false;
    uint64_t number = 1;
    for (ssize_t length; file && (length = getline(&line, &room, file)) > 0; number++) {
        enum line_kind kind = read_line(results, line, (size_t)length);
        if (kind == LINE_FOREIGN) {
            suggest("it has not been changed; give --results another file");
            die(STATUS_MISUSE, "%s is not a results file of tpctl map: line %" PRIu64 " is not a result",
                results->path, number);
        }
        bytes += length;
        if (kind == LINE_VALID) {
            valid_bytes = bytes;
            lacks_newline = line[length - 1] != '\n';
        }
    }
    if (!file || !feof(file) || (results->fd >= 0 && valid_bytes < bytes && ftruncate(results->fd, valid_bytes) < 0))
        die(STATUS_FAILED, "cannot resume from %s: %m", results->path);
    if (lacks_newline)
        buffer_add(&results->waiting, "\n", 1);
    free(line);
    fclose(file);
}

static bool is_open_as(int fd, const struct stat *file)
{
    struct stat other;
    return fstat(fd, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static bool has_acl(int fd)
{
    return fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
}

/* Always a new file, since an old one may be open elsewhere, or a link. It is private, unless the original's
 * mode would mean the same readers for it. */
static int create_backup(const char *path, int original, const struct stat *about)
{
    unlink(path);
    int backup = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (backup >= 0 && fchown(backup, about->st_uid, about->st_gid) == 0 && !has_acl(original) &&
        !has_acl(backup))
        fchmod(backup, about->st_mode & 0666);
    return backup;
}

/* Copies the file to FILE~ and empties it, in case --resume was forgotten. A rename would lose the file's
 * lock, links and mode. */
static void start_afresh(const struct results *results, const struct stat *file)
{
    char backup[PATH_MAX + 1];
    snprintf(backup, sizeof backup, "%s~", results->path);
    int from = open(results->path, O_RDONLY | O_CLOEXEC);
    int to = from < 0 ? -1 : create_backup(backup, from, file);
    ssize_t copied = -1;
    while (to >= 0 && (copied = sendfile(to, from, NULL, INT_MAX)) > 0)
        continue;
    if (copied < 0 || close(to) < 0 || ftruncate(results->fd, 0) < 0)
        die(STATUS_FAILED, "cannot keep what %s holds as %s: %m", results->path, backup);
    close(from);
    complain("what %s held is now in %s; --resume would have gone on from it", results->path, backup);
}

static struct results *new_results(const struct map_options *options)
{
    struct results *results = must(malloc(sizeof *results));
    *results = (struct results){.options = options,
                                .command = json_array(),
                                .handler = options->handler ? json_c_string(options->handler) : NULL,
                                .path = options->results_path,
                                .fd = -1};
    for (char *const *word = options->words; word && *word; word++)
        json_array_append_new(results->command, json_c_string(*word));
    return results;
}

struct results *peek_results(const struct map_options *options)
{
    struct results *results = new_results(options);
    if (access(results->path, F_OK) == 0)
        read_earlier_results(results);
    return results;
}

struct results *open_results(const struct map_options *options)
{
    struct results *results = new_results(options);
    const char *path = results->path;
    bool resumes = options->resumes;
    struct stat file;
    /* A second descriptor for /dev/stdout would have its own offset, and overwrite the first. */
    int shared = stat(path, &file) < 0              ? -1
                 : is_open_as(STDOUT_FILENO, &file) ? STDOUT_FILENO
                 : is_open_as(STDERR_FILENO, &file) ? STDERR_FILENO
                                                    : -1;
    results->fd = shared >= 0 ? dup(shared) : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (results->fd < 0 || fstat(results->fd, &file) < 0)
        die(STATUS_FAILED, "cannot open %s for the results: %m", path);
    results->is_own_file = shared < 0 && S_ISREG(file.st_mode);
    if (!results->is_own_file) {
        if (resumes)
            die(STATUS_MISUSE, "--resume needs a regular file that holds only results, which %s is not",
                path);
        return results;
    }
    if (is_open_as(STDIN_FILENO, &file))
        die(STATUS_MISUSE, "%s is the list of inputs: give --results another file", path);
    if (flock(results->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        die(STATUS_FAILED, "another tpctl map is writing its results to %s", path);
    if (resumes)
        read_earlier_results(results);
    else if (file.st_size > 0)
        start_afresh(results, &file);
    flush_results(results);
    return results;
}

static int add_json_bytes(const char *bytes, size_t length, void *buffer)
{
    buffer_add(buffer, bytes, length);
    return 0;
}

static void set_item(const struct results *results, json_t *object, const struct item *item)
{
    char hash[HASH_TEXT_BYTES];
    json_object_set_new(object, "id", json_integer((json_int_t)item->line));
    if (results->options->block_bytes) {
        json_object_update_new(object, must(json_pack("{sn sI sI ss}", "input", "offset", (json_int_t)item->offset,
                                                      "length", (json_int_t)item->text.length, "hash",
                                                      hash_text(item->text, hash))));
        return;
    }
    json_t *text = json_stringn(item->text.at, item->text.length);
    json_object_set_new(object, "input", text ? text : json_text(item->text.at, item->text.length));
    if (text)
        json_object_del(object, "input_base64");
    else
        json_object_set_new(object, "input_base64", json_base64(item->text));
}

void add_results(struct results *results, const struct input *input, const struct outcome *outcome)
{
    json_t *object = record_json(&outcome->record);
    struct bytes tail = outcome->stderr_tail;
    json_object_set(object, "command", results->command);
    if (results->handler)
        json_object_set(object, "handler", results->handler);
    if (outcome->record.state != TP_OK)
        json_object_set_new(object, "stderr_tail", json_text(tail.length ? tail.at : "", tail.length));
    if (results->options->batch_size)
        json_object_set_new(object, "batch", json_integer((json_int_t)input->line));
    for (size_t i = 0; i < input->item_count; i++) {
        set_item(results, object, &input->items[i]);
        json_dump_callback(object, add_json_bytes, &results->waiting,
                           results->is_own_file ? 0 : JSON_ENSURE_ASCII);
        buffer_add(&results->waiting, "\n", 1);
        /* In every result of a batch, its words would take room by the square of its size. */
        json_array_clear(json_object_get(object, "argv"));
    }
    json_decref(object);
}

static void remove_partial_line(const struct results *results, size_t written)
{
    const char *last_end = memrchr(results->waiting.at, '\n', written);
    size_t excess = written - (last_end ? (size_t)(last_end + 1 - results->waiting.at) : 0);
    if (excess && ftruncate(results->fd, lseek(results->fd, 0, SEEK_END) - (off_t)excess) < 0)
        complain("the last line of %s is cut short: %m", results->path);
}

void flush_results(struct results *results)
{
    size_t written = results->has_failed ? 0 : write_unless_overdue(results->fd, bytes_of(results->waiting));
    if (written < results->waiting.length && !results->has_failed) {
        results->has_failed = true;
        if (errno == EPIPE)
            halt_for_closed_output();
        else
            complain("cannot write the results to %s: %m", results->path);
        halt_with_status(STATUS_FAILED);
        if (results->is_own_file)
            remove_partial_line(results, written);
    }
    drop_unflushed_results(results);
}

void drop_unflushed_results(struct results *results)
{
    results->waiting.length = 0;
}

void close_results(struct results *results)
{
    if (close(results->fd) < 0 && !results->has_failed) {
        complain("cannot write the results to %s: %m", results->path);
        halt_with_status(STATUS_FAILED);
    }
    json_decref(results->command);
    json_decref(results->handler);
    tdestroy(results->earlier_oks, free);
    buffer_free(&results->waiting);
    free(results);
}
