"""What people see in a browser: the job list and the reports."""
