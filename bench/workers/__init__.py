"""One program per library. Each turns a case into routes: the ways in which that library can compute it."""
