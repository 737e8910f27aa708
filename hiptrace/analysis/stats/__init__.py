"""Where the time went: tables, busy time, memory and the summary."""
