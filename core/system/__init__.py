"""The machine beneath us: its cores and GPUs, processes and threads, and writing files safely."""
