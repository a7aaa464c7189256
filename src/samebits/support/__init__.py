"""Files, the cache, the console and locks. Nothing here knows what a kernel is."""
