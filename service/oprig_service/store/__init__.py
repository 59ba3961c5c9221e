"""The service keeps rows in SQL, and blobs in files."""
