"""The periods of an audit. The command line lists them, so this imports nothing."""

CALENDAR_PERIODS = ("day", "week", "month", "quarter", "year")
