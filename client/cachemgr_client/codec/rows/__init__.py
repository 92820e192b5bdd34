"""Single records as bytes and as keys, for row tables."""

from cachemgr_client.codec.rows.codec import RowCodec

__all__ = ["RowCodec"]
