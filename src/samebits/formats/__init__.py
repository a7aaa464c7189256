"""Every stored schema, and how it is read and written."""
