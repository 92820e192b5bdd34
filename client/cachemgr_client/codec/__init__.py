"""Records as bytes, the same between a job's tasks and in the cache; and stable hashes of keys."""

from cachemgr_client.codec.blobs import Blob, Codec, Writer
from cachemgr_client.codec.errors import Unreadable, Unsendable

__all__ = ["Blob", "Codec", "Unreadable", "Unsendable", "Writer"]
