"""The server that gathers alarms and hands out signed packs, and its clients."""
