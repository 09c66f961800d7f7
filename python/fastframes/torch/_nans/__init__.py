"""`find_nans`: follows each NaN from the operation that made it to where it escapes."""
