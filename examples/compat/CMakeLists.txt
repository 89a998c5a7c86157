# One program per front end.
