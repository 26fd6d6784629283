"""What is kept on disk: its format, and reading and writing it safely."""
