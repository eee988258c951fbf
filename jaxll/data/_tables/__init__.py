"""One pipeline for users' tables: bytes, a DataFrame, the columns' roles, a typed table."""
