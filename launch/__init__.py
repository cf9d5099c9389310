"""The command line, and the Ray actors that run a job."""
