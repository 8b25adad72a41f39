"""One backward recursion and one dual, for levels, stopping and two players."""
