"""Speed, measured side by side with the peers. Run it with `make bench`, on a machine that is doing nothing else."""
