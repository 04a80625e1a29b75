"""The click tool: a session that knows nothing of HTTP, a thin server, and a static page."""
