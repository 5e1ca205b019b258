/* Reading ELF symbol tables. Runs in a client that asks for a crash report. The file may be anything, and may
 * be being replaced, so it is read and not mapped. */
#include "os/symbols.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { SYMBOLS_AT_ONCE = 256 };

static bool read_section(int fd, const ElfW(Ehdr) * file, size_t number, ElfW(Shdr) * section)
{
    return number < file->e_shnum &&
           pread(fd, section, sizeof *section, (off_t)(file->e_shoff + number * sizeof *section)) ==
               sizeof *section;
}

/* Where the function's name is in the table's strings, or 0. */
static size_t search_table(int fd, const ElfW(Shdr) * table, uint64_t offset)
{
    ElfW(Sym) symbols[SYMBOLS_AT_ONCE];
    for (uint64_t at = 0; at < table->sh_size; at += sizeof symbols) {
        ssize_t bytes =
            pread(fd, symbols, MIN(sizeof symbols, table->sh_size - at), (off_t)(table->sh_offset + at));
        if (bytes <= 0)
            break;
        for (size_t i = 0; i < (size_t)bytes / sizeof *symbols; i++)
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                offset - symbols[i].st_value < symbols[i].st_size)
                return symbols[i].st_name;
    }
    return 0;
}

static bool search_file(int fd, uint64_t offset, char *name, size_t room)
{
    ElfW(Ehdr) file;
    ElfW(Shdr) table, strings;
    if (pread(fd, &file, sizeof file, 0) != sizeof file || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t number = 0; read_section(fd, &file, number, &table); number++) {
        size_t at =
            table.sh_type == SHT_SYMTAB || table.sh_type == SHT_DYNSYM ? search_table(fd, &table, offset) : 0;
        if (at && read_section(fd, &file, table.sh_link, &strings)) {
            ssize_t length = pread(fd, name, room - 1, (off_t)(strings.sh_offset + at));
            name[MAX(length, 0)] = '\0';
            return *name != '\0';
        }
    }
    return false;
}

bool tp_find_function(const char *path, uint64_t offset, char *name, size_t room)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool is_found = fd >= 0 && search_file(fd, offset, name, room);
    if (fd >= 0)
        close(fd);
    for (char *at = name; is_found && *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    return is_found;
}
