"""The battle page: playing a bot in the browser, and reviewing a finished battle."""
