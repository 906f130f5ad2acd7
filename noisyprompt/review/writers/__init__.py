"""Write corrected data: each format edits a copy of the user's file, and `conversion.py` changes the format."""
