/* Payloads that are over the pool's limit, or that find its memory full, go through a sparse file in memory.
 * The parent and its workers share one open file, whose position is the first offset that was never used. */
#include "core.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

static off_t whole_pages(struct spill spill)
{
    return (off_t)roundup(spill.length, (uint64_t)getpagesize());
}

char *spill_create(int fd, struct spill *spill)
{
    off_t size = whole_pages(*spill), end = lseek(fd, size, SEEK_CUR);
    spill->offset = (uint64_t)(end - size);
    /* Unlike ftruncate, this never shortens the file under another writer. */
    if (end < 0 || TEMP_FAILURE_RETRY(fallocate(fd, 0, end - 1, 1)) < 0)
        return (char *)PyErr_SetFromErrno(PyExc_OSError);
    return spill_open(fd, *spill);
}

char *spill_open(int fd, struct spill spill)
{
    char *mapping =
        mmap(NULL, spill.length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, (off_t)spill.offset);
    return mapping == MAP_FAILED ? (char *)PyErr_SetFromErrno(PyExc_OSError) : mapping;
}

void spill_close(char *mapping, struct spill spill)
{
    munmap(mapping, spill.length);
}

void spill_discard(int fd, struct spill spill)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)spill.offset, whole_pages(spill));
}
