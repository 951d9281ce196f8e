"""Development tools that make datasets. They need Mitsuba 3."""
