"""Tables for traces on their way in: the buffer, sampling decisions, samples and traffic counts."""

from judgecore.store.ingest.recently_seen import shared_ids, unread_keys

__all__ = ["shared_ids", "unread_keys"]
