"""A moment as text, as a column of dates, and as a column named `at`."""

from datetime import UTC, datetime, timedelta

from diffbench.sdk.errors import BadInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse(text: str) -> datetime:
    try:
        return in_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not a date such as 2026-01-31T12:00:00Z") from None


def in_utc(moment: datetime) -> datetime:
    """One with no zone, as the database returns it, is in UTC already."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_text(moment: datetime) -> str:
    return in_utc(moment).isoformat(timespec="seconds")


def as_column(moment: datetime) -> datetime:
    return in_utc(moment).replace(tzinfo=None)


def as_microseconds(moment: datetime) -> int:
    return (in_utc(moment) - _EPOCH) // _MICROSECOND


def from_microseconds(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND
