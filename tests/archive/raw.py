"""Read and write a stored file in a given version, as it is, with no migration."""

from jaxll._archive.migrations import Format


def _unchanged(kind, version):
    return Format(kind, (lambda header, arrays: (header, arrays),) * (version - 1))


def read_archive(path, *, kind, version):
    return _unchanged(kind, version).read(path)


def write_archive(path, *, kind, version, header, arrays):
    _unchanged(kind, version).write(path, header, arrays)
