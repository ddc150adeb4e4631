"""The workspace folder, atomic files and object storage."""
