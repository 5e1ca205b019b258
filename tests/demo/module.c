/* The demo's handlers: one that works, and one with a bug. Runs in workers. */
#include <tpool.h>

#include <string.h>
#include <zlib.h>

/* Deflates straight into the reply, then shortens that to what was used. */
static int deflate_input(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    void *out;
    uLongf packed_len = compressBound(len);
    int rc = tp_reply_buffer(task, packed_len, &out);
    if (rc == 0)
        rc = compress(out, &packed_len, in, len);
    return rc == 0 ? tp_reply_buffer(task, packed_len, &out) : rc;
}

/* A record is a length, then that many bytes. The bug is that the length is believed, so a damaged record
 * sends zlib off the end of the input. */
static int checksum_record(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    size_t claimed_len;
    if (len < sizeof claimed_len)
        return 1;
    memcpy(&claimed_len, in, sizeof claimed_len);
    uLong sum = crc32_z(0, (const Bytef *)in + sizeof claimed_len, claimed_len);
    return tp_reply(task, &sum, sizeof sum);
}

int tp_module_init(tp_module *module)
{
    int rc = tp_register(module, "deflate", deflate_input, NULL);
    return rc < 0 ? rc : tp_register(module, "checksum-record", checksum_record, NULL);
}
