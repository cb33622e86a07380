"""The report on a run: its verdict, tables and pictures, from the result alone."""
