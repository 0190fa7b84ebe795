"""Recognising that memory or disk ran out, under whatever error a library reports it."""

import errno

from urma.errors import causes

_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "_ALLOC_FAILED")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def lacking_memory(error: BaseException) -> str | None:
    """'GPU memory' or 'memory', if the lack of it is behind this error."""
    for cause in causes(error):
        if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM):
            return "memory"
        if isinstance(cause, RuntimeError) and any(words in str(cause) for words in _NO_MEMORY):
            return (
                "GPU memory" if any(name in str(cause) for name in ("CUDA", "CUBLAS", "CUDNN")) else "memory"
            )
    return None


def lacking_space(error: BaseException) -> str | None:
    """The system's words and the file, if a full disk or a quota is behind this error."""
    found = (cause for cause in causes(error) if isinstance(cause, OSError) and cause.errno in _NO_SPACE)
    return next((": ".join(filter(None, (cause.strerror, cause.filename))) for cause in found), None)
