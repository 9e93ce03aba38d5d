"""The stored format, declared once. The scripts get their names and constants from here; see constants.py."""
